"""Models that find cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, get_type_hints

import numpy as np

from cytoray.data.coverage import keep_marked, thin_empty_tiles
from cytoray.data.tiling import Tiling
from cytoray.evaluation.detection import LOWEST_SCORE, Detections, Evaluation
from cytoray.evaluation.findings import Findings, entropy
from cytoray.evaluation.predictions import Prediction, predictions
from cytoray.evaluation.windows import merge_tiles
from cytoray.methods.kind import Locating, Objective, Outputs
from cytoray.recipes import Amount, Share


@dataclass(frozen=True)
class OperatingPoint:
    """How the score at which a cell is flagged is chosen, on validation data."""

    sensitivity: Share = 0.9
    most_false_per_image: Amount = 10


class Detection(Locating[Detections]):
    """Boxes around cells, each with the probabilities of its classes."""

    columns, flags = get_type_hints(Prediction), "cells"
    objectives: ClassVar = {
        "score": Objective(meaning="the mean of AP and of AP50 for any class"),
        **dict.fromkeys(("ap", "ap50", "ar", "ap50_any"), Objective()),
        **dict.fromkeys(("sensitivity", "precision"), Objective(only_after="score")),
        "false_per_image": Objective(-1, only_after="score"),
    }
    outputs: ClassVar = {
        "boxes": "Per cell: x0, y0, x1, y1 in the tile's pixels. They may reach past its edge. Duplicates within a "
        "tile are suppressed; a cell that two tiles share is in both.",
        "probabilities": "Per cell, of each of `classes`. Their sum is its score, and it is flagged if that is at "
        f"least `threshold`. Rows of zeros are no cells, and cytoray drops scores below {LOWEST_SCORE}.",
    }
    select, arrange = staticmethod(keep_marked), staticmethod(thin_empty_tiles)
    merge, rows, judge = staticmethod(merge_tiles), staticmethod(predictions), staticmethod(Evaluation.of)

    def on_host(self, outputs: Outputs) -> list[Detections]:
        boxes, probabilities = (values.float().cpu().numpy() for values in outputs)
        likely = probabilities.sum(-1) >= LOWEST_SCORE
        return [Detections(boxes[tile][rows], probabilities[tile][rows]) for tile, rows in enumerate(likely)]

    def operating_point(self, validation: Evaluation, wanted: OperatingPoint) -> tuple[float, list[str]]:
        threshold = validation.threshold_for(wanted.sensitivity, wanted.most_false_per_image)
        reached = validation.hits(threshold).mean()
        shortfall = (
            f"The operating point flags {reached:.0%} of the validation cells, short of the {wanted.sensitivity:.0%} "
            f"asked for within {wanted.most_false_per_image:g} false alarms per image."
        )
        return threshold, [shortfall] * bool(reached < wanted.sensitivity)

    def spots(self, found: Detections, tiling: Tiling) -> Detections:
        return found

    def findings(self, joined: Detections, classes: Sequence[str], threshold: float) -> Findings:
        each, scores = joined.probabilities, joined.probabilities.sum(1)
        doubt = entropy(np.column_stack([each, 1 - scores]))
        return Findings(tuple(classes), joined.boxes, each.argmax(1), scores, scores >= threshold, doubt, each)


DETECTION = Detection()
