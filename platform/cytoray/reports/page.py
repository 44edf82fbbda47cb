"""`report.html`: one file that needs no connection."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader

from cytoray.methods.kind import Judged
from cytoray.reports import figures, wording
from cytoray.reports.illustrations import illustrate
from cytoray.training.task import Progress


def report_files(
    title: str, metrics: Mapping[str, Any], split: str, evaluation: Judged, history: Sequence[Progress] = ()
) -> dict[str, bytes]:
    """The page, and each figure in it. `evaluation` is of the images that `metrics[split]` sums up."""
    threshold, synthetic = metrics["threshold"], metrics["synthetic"]
    prefix = "SYNTHETIC DATA. " * synthetic
    caption = f"{prefix}{split.capitalize()}: {wording.cases(metrics[split])}"
    own = illustrate(evaluation, threshold, caption, synthetic)
    charts, shown = dict(own.charts), own.pictures
    history = [step for step in history if step.steps > 1]
    if history:
        charts["loss"] = figures.curves(history, own.losses, "Loss", prefix)
    if weights := {
        name: name.removeprefix("weight_") for step in history for name in step.metrics if "weight_" in name
    }:
        charts["level_weights"] = figures.curves(history, weights, "WSGL's weights", prefix)
    if sum("val_ap" in progress.metrics for progress in history) > 1:
        scores = {f"val_{metric}": wording.METRIC_NAMES[metric] for metric in ("ap", "ap50", "ap50_any")}
        charts["validation"] = figures.curves(history, scores, "Validation during training", prefix)
    return {
        "report.html": render(own.template, title=title, metrics=metrics, split=split, charts=charts, pictures=shown),
        **{f"figures/{name}.png": chart for name, chart in charts.items()},
        **{
            f"figures/{own.picture_stem}-{number}.jpg": picture
            for number, picture in enumerate(shown.values(), start=1)
        },
    }


def render(template: str, **values: Any) -> bytes:
    environment = Environment(loader=PackageLoader("cytoray.reports", "."), autoescape=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["metric_name"] = wording.metric_name
    return environment.get_template(template).render(wording=wording, **values).encode()
