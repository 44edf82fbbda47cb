"""What follows training: the figures, the report, the registered model and its challenge to the champion."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cytoray import storage
from cytoray.data.groups import identities_of
from cytoray.data.samples import Dataset
from cytoray.errors import UserError
from cytoray.evaluation.grading import Grading
from cytoray.methods import get_method
from cytoray.methods.job import Job, Trained
from cytoray.methods.trained import WEIGHTS, Card, TrainedModel
from cytoray.reports import wording
from cytoray.reports.page import report_files
from cytoray.reports.review import review_files
from cytoray.tracking import registry, server
from cytoray.tracking.runs import Run
from cytoray.training.loop import Outcome
from cytoray.training.stages import START, pack_weights, read_weights
from cytoray.workflows.champion import challenge
from cytoray.workflows.choose_recipe import recipe_file
from cytoray.workflows.grading import fit_grades
from cytoray.workflows.models import load
from cytoray.workflows.output import write_files
from cytoray.workflows.progress import Display


@dataclass(frozen=True)
class TrainingResult:
    model: str
    """The new version's URI."""
    champion: bool
    verdict: str
    """Why `champion` moved or stayed."""
    metrics: dict[str, Any]
    """As in `metrics.json`."""
    out: str
    registry: str


def publish(
    job: Job,
    dataset: Dataset,
    trained: Trained,
    run: Run,
    name: str,
    folder: str,
    facts: dict[str, Any],
    display: Display,
) -> TrainingResult:
    method, plan = get_method(job.method), job.plan
    val, test = job.judge(trained, "val"), job.judge(trained, "test")
    threshold, caveats = job.kind.operating_point(val, job.recipe.operating)
    analysis, tables = method.analyse(job.recipe, job.judge(trained, "val", "test")) if method.analyse else ({}, {})
    metrics: dict[str, Any] = {
        "format": 1,
        "method": method.name,
        "run": run.id,
        "synthetic": dataset.synthetic,
        "threshold": threshold,
        "test": test.summary(threshold),
        "val": val.summary(threshold),
        "seed": job.seed,
        "precision": trained.precision,
        "seconds_per_image": trained.seconds_per_image,
        **facts,
        **plan.facts,
        **analysis,
        **trained.assessed,
        "encoder": dataset.parent and dataset.parent[0],
        "stages": [
            {"name": stage.name, "key": stage.key, "reused": stage.reused, **_figures(stage.outcome)}
            for stage in trained.stages
        ],
        "data": dataset.describe(),
        "notes": [*dataset.notes, *(method.remarks(trained.stages) if method.remarks else ()), *caveats],
    }
    metrics["notes"] += wording.few_groups(metrics["test"])
    if reused := [stage.name for stage in trained.stages if stage.reused]:
        metrics["notes"].append(f"{wording.REUSED}: {', '.join(reused)}.")
    metrics["notes"] += [
        f"Stage {stage.name} carried on from step {stage.outcome.resumed_at:,}."
        for stage in trained.stages
        if stage.outcome.resumed_at and not stage.reused
    ]
    trained_on, validated_on = (
        identities_of(each for data in (dataset, dataset.masks) if data for each in data.part(split))
        for split in ("train", "val")
    )
    trained_on |= set(dataset.parent[1] if dataset.parent else ())
    card = Card(
        method.name, plan.classes, plan.network, plan.tiling, dataset.mpp, trained.precision, threshold,
        dataset.synthetic, tuple(sorted(trained_on)), tuple(sorted(validated_on)),
        Grading(job.recipe.grading_settings().confidence),
    )  # fmt: skip
    with tempfile.TemporaryDirectory() as packed:
        weights = {name: value for name, value in read_weights(*trained.weights).items() if not name.startswith(START)}
        storage.write_bytes(f"{packed}/{WEIGHTS}", pack_weights(weights))
        card.write(packed)
        if dataset.slides:
            settings, root = job.recipe.grading_settings(), job.root.rpartition("/")[0]
            card, metrics["grades"] = fit_grades(TrainedModel(packed), dataset.slides, settings, root, display)
            metrics["notes"] += wording.grade_notes(metrics["grades"]["val"])
            card.write(packed)
        version = _register(run, name, card, packed, metrics)
    metrics["model"] = f"models:/{name}/{version}"
    history = [entry for stage in trained.stages for entry in stage.outcome.history]
    files = report_files(method.title, metrics, "test", test, history)
    files |= {**plan.files, **tables, "metrics.json": storage.to_json(metrics), "recipe.yaml": recipe_file(job.recipe)}
    if method.audit and (audit := method.audit(plan.network, trained.stages, dataset)):
        files |= review_files(dataset, dataset.part("train"), audit)
    write_files(folder, files)
    _log(run, metrics, files)
    with registry.in_turn(run.client, name, version):
        champion, verdict = _contest(run, name, version, card, dataset, trained.found["val"])
    run.log_tags({"model": metrics["model"], "champion": verdict})
    return TrainingResult(metrics["model"], champion, verdict, metrics, folder, server.shown_uri())


def _figures(outcome: Outcome) -> dict[str, Any]:
    return {name: value for name, value in vars(outcome).items() if name != "history"}


def _register(run: Run, name: str, card: Card, folder: str, metrics: dict[str, Any]) -> int:
    scale = f"{card.mpp:g} µm per pixel" if card.mpp else "a scale that they did not state"
    method = get_method(card.method)
    kind, main = method.kind.of(card.network), next(name for name in method.objectives if name in wording.METRIC_NAMES)
    description = [
        f"{method.title}, recipe {metrics['recipe']}. {wording.RESEARCH_USE}",
        f"Knows {', '.join(card.classes)}, and flags {kind.flags} at scores from {card.threshold:.3f}.",
        f"Its images were at {scale}.",
        *wording.training_lines(metrics),
    ]
    tags = {key: str(metrics[key]) for key in ("method", "recipe", "synthetic")}
    tags |= {"validation": f"{wording.metric_name(main)} {wording.with_interval(metrics['val'], main)}"}
    tags |= {"val_cases": wording.cases(metrics["val"])} | (
        {"encoder": metrics["encoder"]} if metrics["encoder"] else {}
    )
    return registry.register(run, name, Path(folder), kind.columns, "\n".join(description), tags)


def _log(run: Run, metrics: dict[str, Any], files: dict[str, bytes]) -> None:
    run.log_files(files)
    values = {
        f"{split}_{key}": metrics[split][key] for split in ("val", "test") for key in wording.metrics_in(metrics[split])
    }
    for stage in metrics["stages"]:
        run.log_tags({f"stage.{stage['name']}": stage["key"] + " (reused)" * stage["reused"]})
        values |= {f"{stage['name']}/total_{key}": count for key, count in stage["tallies"].items() if "/" not in key}
    run.log_metrics(values | {"threshold": metrics["threshold"]})


def _contest(run: Run, name: str, version: int, card: Card, dataset: Dataset, found: Sequence[Any]) -> tuple[bool, str]:
    holder = registry.champion(run.client, name)
    wins, reason = True, "it is the first"
    if holder == version:
        reason = "it already was"
    elif holder is not None:
        try:
            wins, reason = challenge(load(f"models:/{name}/{holder}"), card, dataset, found)
        except UserError as error:
            wins, reason = False, f"it could not be scored ({error})"
    if wins:
        registry.promote(name, version)
        return True, f"Version {version} is now models:/{name}@champion: {reason}."
    return False, f"Version {holder} stays champion: {reason}. To override: cytoray models promote {name} {version}"
