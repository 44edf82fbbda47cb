"""`report.html`: one file that needs no connection."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader

from cytoray.evaluation.classification import Classification
from cytoray.evaluation.detection import Evaluation
from cytoray.evaluation.profiling import Profiling
from cytoray.evaluation.screening import Screening
from cytoray.methods.kind import Judged
from cytoray.reports import classification, figures, pictures, screening, wording
from cytoray.training.task import Progress


def report_files(
    title: str, metrics: Mapping[str, Any], split: str, evaluation: Judged, history: Sequence[Progress] = ()
) -> dict[str, bytes]:
    """The page, and each figure in it. `evaluation` is of the images that `metrics[split]` sums up."""
    threshold, synthetic = metrics["threshold"], metrics["synthetic"]
    prefix = "SYNTHETIC DATA. " * synthetic
    caption = f"{prefix}{split.capitalize()}: {wording.cases(metrics[split])}"
    curves = {"loss": "Training", "val_loss": "Validation"}
    if isinstance(evaluation, Screening):
        template, pictured = "screening.html", "heat-map"
        charts = screening.charts(evaluation, threshold, caption)
        shown = screening.heat_maps(evaluation, threshold, synthetic)
    elif isinstance(evaluation, Classification):
        template, pictured = "classification.html", "error"
        charts = classification.charts(evaluation, threshold, caption)
        shown = classification.worst_errors(evaluation, synthetic)
    elif isinstance(evaluation, Profiling):
        template, pictured = "profiling.html", "nuclei"
        charts = classification.charts(evaluation.cells, threshold, caption, embed=False)
        shown = pictures.nuclei_found(evaluation, threshold, synthetic)
    else:
        assert isinstance(evaluation, Evaluation)
        template, pictured, curves = "detection.html", "detections", {"loss": "Sum of all losses"}
        charts = {
            "precision_recall": figures.precision_recall(evaluation, caption),
            "froc": figures.froc(evaluation, threshold, caption),
            "confusion": figures.confusion(evaluation.confusion(threshold), evaluation.classes, caption),
        }
        shown = {
            evaluation.samples[image].name: pictures.draw_findings(evaluation, image, threshold, synthetic)
            for image in pictures.choose_images(evaluation, threshold)
        }
    history = [step for step in history if step.steps > 1]
    if history:
        charts["loss"] = figures.curves(history, curves, "Loss", prefix)
    if weights := {
        name: name.removeprefix("weight_") for step in history for name in step.metrics if "weight_" in name
    }:
        charts["level_weights"] = figures.curves(history, weights, "WSGL's weights", prefix)
    if any("val_ap" in progress.metrics for progress in history):
        scores = {f"val_{metric}": wording.METRIC_NAMES[metric] for metric in ("ap", "ap50", "ap50_any")}
        charts["validation"] = figures.curves(history, scores, "Validation during training", prefix)
    return {
        "report.html": render(template, title=title, metrics=metrics, split=split, charts=charts, pictures=shown),
        **{f"figures/{name}.png": chart for name, chart in charts.items()},
        **{f"figures/{pictured}-{number}.jpg": picture for number, picture in enumerate(shown.values(), start=1)},
    }


def render(template: str, **values: Any) -> bytes:
    environment = Environment(loader=PackageLoader("cytoray.reports", "."), autoescape=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["metric_name"] = wording.metric_name
    return environment.get_template(template).render(wording=wording, **values).encode()
