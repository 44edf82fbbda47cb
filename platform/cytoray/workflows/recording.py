"""A trained job's figures and report, and their place in its MLflow run."""

from typing import Any

from cytoray import storage
from cytoray.data.samples import Dataset
from cytoray.methods import get_method
from cytoray.methods.base import Method
from cytoray.methods.job import Job, Trained
from cytoray.methods.kind import Judged
from cytoray.reports import markdown, wording
from cytoray.reports.page import report_files
from cytoray.reports.review import review_files
from cytoray.tracking.runs import Run
from cytoray.training.loop import Outcome
from cytoray.workflows.choose_recipe import recipe_file


def headline_metrics(method: Method) -> list[str]:
    """Those that tell a good model from a poor one, the main one first."""
    return [name for name, each in method.objectives.items() if name in wording.METRIC_NAMES and not each.only_after]


def measure(
    job: Job, dataset: Dataset, trained: Trained, run: Run, facts: dict[str, Any]
) -> tuple[dict[str, Any], Judged, dict[str, bytes]]:
    """What `metrics.json` holds, the results on test, and the method's own tables."""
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
    return metrics, test, tables


def record(
    job: Job,
    dataset: Dataset,
    trained: Trained,
    run: Run,
    metrics: dict[str, Any],
    test: Judged,
    tables: dict[str, bytes],
) -> dict[str, bytes]:
    """Logs the figures, the data and the files, and returns the files."""
    method, plan = get_method(job.method), job.plan
    history = [entry for stage in trained.stages for entry in stage.outcome.history]
    files = report_files(method.title, metrics, "test", test, history)
    files |= {**plan.files, **tables, "metrics.json": storage.to_json(metrics), "recipe.yaml": recipe_file(job.recipe)}
    if method.audit and (audit := method.audit(plan.network, trained.stages, dataset)):
        files |= review_files(dataset, dataset.part("train"), audit)
    _log(run, metrics, files)
    run.log_data(dataset)
    run.describe(_summary(method, metrics, run))
    return files


def _summary(method: Method, metrics: dict[str, Any], run: Run) -> str:
    main, test = headline_metrics(method)[0], metrics["test"]
    return (
        f"**{wording.SYNTHETIC}**\n\n"
        * metrics["synthetic"]
        + f"{method.title}, recipe {markdown.text(metrics['recipe'])}. {wording.metric_name(main)} on test is "
        f"{wording.with_interval(test, main)}, from {wording.cases(test)}. [Report]({run.link('report.html')})"
    )


def _figures(outcome: Outcome) -> dict[str, Any]:
    return {name: value for name, value in vars(outcome).items() if name != "history"}


def _log(run: Run, metrics: dict[str, Any], files: dict[str, bytes]) -> None:
    run.log_files(files)
    values = {
        f"{split}_{key}": metrics[split][key] for split in ("val", "test") for key in wording.metrics_in(metrics[split])
    }
    for stage in metrics["stages"]:
        run.log_tags({f"stage.{stage['name']}": stage["key"] + " (reused)" * stage["reused"]})
        values |= {f"{stage['name']}/total_{key}": count for key, count in stage["tallies"].items() if "/" not in key}
    run.log_metrics(values | {"threshold": metrics["threshold"]})
