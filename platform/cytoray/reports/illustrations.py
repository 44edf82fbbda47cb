"""The part of `report.html` that depends on the kind of model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import singledispatch

from cytoray.evaluation.classification import Classification
from cytoray.evaluation.detection import Evaluation
from cytoray.evaluation.profiling import Profiling
from cytoray.evaluation.screening import Screening
from cytoray.reports import classification, figures, pictures, screening


@dataclass(frozen=True)
class Illustrations:
    template: str = "report.html"
    charts: Mapping[str, bytes] = field(default_factory=dict)
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    """By their captions."""
    picture_stem: str = "picture"
    """Of their files' names."""
    losses: Mapping[str, str] = field(default_factory=lambda: {"loss": "Training", "val_loss": "Validation"})
    """The curves of the chart of losses, with their legends."""


@singledispatch
def illustrate(judged: object, threshold: float, caption: str, synthetic: bool) -> Illustrations:
    """A kind without any of its own gets the tables and training curves alone."""
    return Illustrations()


@illustrate.register
def _tiles(judged: Screening, threshold: float, caption: str, synthetic: bool) -> Illustrations:
    charts = screening.charts(judged, threshold, caption)
    return Illustrations("screening.html", charts, screening.heat_maps(judged, threshold, synthetic), "heat-map")


@illustrate.register
def _cells(judged: Classification, threshold: float, caption: str, synthetic: bool) -> Illustrations:
    charts = classification.charts(judged, threshold, caption)
    return Illustrations("classification.html", charts, classification.worst_errors(judged, synthetic), "error")


@illustrate.register
def _nuclei(judged: Profiling, threshold: float, caption: str, synthetic: bool) -> Illustrations:
    charts = classification.charts(judged.cells, threshold, caption, embed=False)
    return Illustrations("profiling.html", charts, pictures.nuclei_found(judged, threshold, synthetic), "nuclei")


@illustrate.register
def _detections(judged: Evaluation, threshold: float, caption: str, synthetic: bool) -> Illustrations:
    charts = {
        "precision_recall": figures.precision_recall(judged, caption),
        "froc": figures.froc(judged, threshold, caption),
        "confusion": figures.confusion(judged.confusion(threshold), judged.classes, caption),
    }
    shown = {
        judged.samples[image].name: pictures.draw_findings(judged, image, threshold, synthetic)
        for image in pictures.choose_images(judged, threshold)
    }
    return Illustrations("detection.html", charts, shown, "detections", {"loss": "Sum of all losses"})
