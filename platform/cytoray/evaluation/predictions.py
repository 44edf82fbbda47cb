"""The rows of `predictions.csv`."""

from collections.abc import Sequence
from typing import NamedTuple

from cytoray.evaluation.detection import Detections


class Prediction(NamedTuple):
    """One class that a cell may be. A cell's rows share `cell`, and its likeliest class has `rank` 1."""

    label: str
    score: float
    """On rank 1, the probability that the cell is of any detected class. Each further rank has what is left."""
    x0: float
    y0: float
    x1: float
    y1: float
    flagged: bool
    """Rank 1 and a score that passes the operating point, so that no cell is flagged twice."""
    cell: int
    rank: int
    probability: float
    """Of this class alone."""


def predictions(found: Detections, classes: Sequence[str], threshold: float) -> list[Prediction]:
    cells, ranks, labels, scores = found.ranked()
    rows = zip(
        [classes[label] for label in labels],
        scores.astype(float).round(6).tolist(),
        *found.boxes[cells].astype(float).round(2).T.tolist(),
        ((ranks == 0) & (scores >= threshold)).tolist(),
        (cells + 1).tolist(),
        (ranks + 1).tolist(),
        found.probabilities[cells, labels].astype(float).round(6).tolist(),
        strict=True,
    )
    return [Prediction._make(row) for row in rows]
