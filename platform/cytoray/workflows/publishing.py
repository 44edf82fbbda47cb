"""What follows training: the figures, the report, the registered model and its challenge to the champion."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cytoray.data.groups import identities_of
from cytoray.data.samples import Dataset
from cytoray.errors import UserError
from cytoray.evaluation.grading import Grading
from cytoray.methods import get_method
from cytoray.methods.job import Job, Trained
from cytoray.methods.trained import Card, TrainedModel
from cytoray.reports import wording
from cytoray.reports.model_card import Links, model_card, purpose
from cytoray.tracking import registry, server
from cytoray.tracking.runs import Run
from cytoray.training.stages import START, pack_weights, read_weights
from cytoray.workflows.champion import challenge
from cytoray.workflows.grading import fit_grades
from cytoray.workflows.models import load
from cytoray.workflows.output import write_files
from cytoray.workflows.progress import Display
from cytoray.workflows.recording import headline_metrics, measure, record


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
    metrics, test, tables = measure(job, dataset, trained, run, facts)
    trained_on, validated_on = (
        identities_of(each for data in (dataset, dataset.masks) if data for each in data.part(split))
        for split in ("train", "val")
    )
    trained_on |= set(dataset.parent[1] if dataset.parent else ())
    card = Card(
        method.name, plan.classes, plan.network, plan.tiling, dataset.mpp, trained.precision, metrics["threshold"],
        dataset.synthetic, tuple(sorted(trained_on)), tuple(sorted(validated_on)),
        Grading(job.recipe.grading_settings().confidence),
    )  # fmt: skip
    weights = {name: value for name, value in read_weights(*trained.weights).items() if not name.startswith(START)}
    model = TrainedModel(card, pack_weights(weights))
    if dataset.slides:
        settings, root = job.recipe.grading_settings(), job.root.rpartition("/")[0]
        model.card, metrics["grades"] = fit_grades(model, dataset.slides, settings, root, display)
        metrics["notes"] += wording.grade_notes(metrics["grades"]["val"])
    version = _register(run, name, model, metrics, dataset)
    metrics["model"] = f"models:/{name}/{version}"
    write_files(folder, record(job, dataset, trained, run, metrics, test, tables))
    with registry.in_turn(run.client, name, version):
        champion, verdict = _contest(run, name, version, model.card, dataset, trained.found["val"])
    run.log_tags({"model": metrics["model"], "champion": verdict})
    return TrainingResult(metrics["model"], champion, verdict, metrics, folder, server.shown_uri())


def _register(run: Run, name: str, model: TrainedModel, metrics: dict[str, Any], dataset: Dataset) -> int:
    card, main = model.card, headline_metrics(get_method(model.card.method))[0]
    # A model travels further than its data, so the names of files, which may be patients', stay behind.
    notes = [note.partition(": ")[0] if note in dataset.notes else note for note in metrics["notes"]]
    links = Links(run.link(), run.link("report.html"), registry.link(metrics["encoder"] or ""))
    description = model_card(card, metrics, links, [note for note in notes if not note.startswith(wording.REUSED)])
    tags = {key: str(metrics[key]) for key in ("method", "recipe", "synthetic")}
    tags |= {"validation": f"{wording.metric_name(main)} {wording.with_interval(metrics['val'], main)}"}
    tags |= {"val_cases": wording.cases(metrics["val"])} | (
        {"encoder": metrics["encoder"]} if metrics["encoder"] else {}
    )
    return registry.register(run, name, model.write, model.kind.columns, purpose(card), description, tags)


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
