"""Models that give one cell a class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cytoray.data.cells import cut_cells, keep_labelled_cells
from cytoray.data.samples import NORMAL, Sample
from cytoray.data.tiling import Tiling
from cytoray.errors import UserError
from cytoray.evaluation.classification import CellScores, Classification, Taxonomy
from cytoray.evaluation.screening import choose_threshold
from cytoray.methods import methods_of
from cytoray.methods.kind import Kind, Objective, Outputs
from cytoray.recipes import Share, restore


@dataclass(frozen=True)
class OperatingPoint:
    sensitivity: Share = 0.95
    """The share of the abnormal validation cells that are flagged."""


class Classifier(Kind[CellScores]):
    """One class for an image of one cell."""

    flags = "images"
    objectives: ClassVar = {
        "score": Objective(meaning="the mean of accuracy and balanced accuracy"),
        **dict.fromkeys(("accuracy", "balanced_accuracy", "auc", "binary_accuracy"), Objective()),
        **dict.fromkeys(("specificity", "sensitivity"), Objective(only_after="score")),
        "calibration_error": Objective(-1, only_after="score"),
    }
    outputs: ClassVar = {
        "probabilities": "Of each of `classes`, calibrated. The cell is flagged if those of `abnormal_classes` add up "
        "to at least `threshold`. Its label is the class with the highest product with `label_weights`.",
        "features": "What the encoders make of the cell.",
    }
    select, arrange = staticmethod(keep_labelled_cells), staticmethod(cut_cells)
    taxonomy: Taxonomy
    balance: float

    def of(self, network: dict[str, Any]) -> "Classifier":
        kind = Classifier()
        kind.taxonomy, kind.balance = restore(Taxonomy, network["taxonomy"]), network["predict"]["balance"]
        names = [f"p_{name}" for name in kind.taxonomy.names(kind.taxonomy.level)]
        abnormal = ["abnormal"] * ("binary" in kind.taxonomy.levels)
        kind.columns = {"label": str, "score": float, "flagged": bool, **dict.fromkeys([*abnormal, *names], float)}
        return kind

    def on_host(self, outputs: Outputs) -> list[CellScores]:
        probabilities, features = (values.float().cpu().numpy() for values in outputs)
        return list(map(CellScores, probabilities, features.astype(np.float16)))

    def merge(self, found: Sequence[CellScores], tiling: Tiling, size: tuple[int, int]) -> CellScores:
        return found[0]

    def judge(self, samples: Sequence[Sample], classes: Sequence[str], found: Sequence[CellScores]) -> Classification:
        judged = Classification(samples, self.taxonomy, found, self.balance)
        if not len(judged.rows):
            raise UserError(f"No cell is of the model's classes, {', '.join(classes)}. Map the names with --hierarchy.")
        return judged

    def operating_point(self, validation: Classification, wanted: OperatingPoint) -> tuple[float, list[str]]:
        """Never above 0.5, or a cell that is more likely abnormal than not would pass."""
        if validation.abnormality is None:
            return 0.5, self.caveats()
        if not validation.abnormal.any():
            return 0.5, ["Validation has no abnormal cell, so the threshold is 0.5, and not set for any sensitivity."]
        return min(0.5, choose_threshold(validation.abnormality, validation.abnormal, wanted.sensitivity, 0)), []

    def caveats(self) -> list[str]:
        side = self.taxonomy.binary[0]
        caveat = f"Each class of this model counts as {side}, so it flags {'no' if side == NORMAL else 'every'} cell."
        return [] if "binary" in self.taxonomy.levels else [caveat]

    def rows(self, found: CellScores, classes: Sequence[str], threshold: float) -> list[tuple[Any, ...]]:
        taxonomy, probabilities = self.taxonomy, found.probabilities.astype(float)
        answer, abnormal = (
            taxonomy.answers(probabilities, taxonomy.level, self.balance),
            taxonomy.abnormality(probabilities),
        )
        shown = np.append([] if abnormal is None else abnormal, probabilities).round(6).tolist()
        flagged = taxonomy.binary[0] != NORMAL if abnormal is None else bool(abnormal >= threshold)
        return [(taxonomy.names(taxonomy.level)[answer], round(float(probabilities[answer]), 6), flagged, *shown)]


def only_for_classifiers(kind: Kind[Any], **options: object) -> None:
    for name, value in options.items():
        if value is not None and not isinstance(kind, Classifier):
            classifiers = " and ".join(methods_of(Classifier))
            raise UserError(f"--{name} is for the cell classifiers, {classifiers}. Leave it out.")


CLASSIFIER = Classifier()
