"""How good a detector's findings are, by class and for any abnormal cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from cytoray.data.samples import Sample
from cytoray.evaluation.intervals import bootstrap, if_defined, widened
from cytoray.evaluation.matching import LabelledBoxes, Ranking, annotated, answerable, match

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
COCO_MOST = 100
LOWEST_SCORE = 0.005


@dataclass(frozen=True)
class Detections:
    """The cells found on one image: `boxes` (n, 4), and `probabilities` (n, classes), which leave out background."""

    boxes: np.ndarray
    probabilities: np.ndarray
    measures: Mapping[str, np.ndarray] = field(default_factory=dict)
    """What else a method knows of them, each with n rows."""

    def __getitem__(self, rows: np.ndarray) -> "Detections":
        measures = {name: values[rows] for name, values in self.measures.items()}
        return Detections(self.boxes[rows], self.probabilities[rows], measures)

    def ranked(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Cell, rank, class and score of each class that a cell may be, likeliest first.

        A score is the probability of that class or a less likely one, so the first is that of any class.
        """
        order = np.argsort(-self.probabilities, axis=1, kind="stable")
        scores = np.take_along_axis(self.probabilities, order, 1)[:, ::-1].cumsum(1)[:, ::-1]
        cells, ranks = np.nonzero(scores >= LOWEST_SCORE)
        return cells, ranks, order[cells, ranks], scores[cells, ranks]

    def as_cells(self) -> LabelledBoxes:
        """Each cell once, under its likeliest class."""
        cells, ranks, labels, scores = self.ranked()
        return LabelledBoxes(self.boxes[cells], labels, scores)[ranks == 0]

    def as_labels(self) -> LabelledBoxes:
        """Each cell once per class that it may be, as COCO expects."""
        cells, _, labels, scores = self.ranked()
        return LabelledBoxes(self.boxes[cells], labels, scores)


def match_flagged(cells: LabelledBoxes, truth: LabelledBoxes, threshold: float) -> tuple[LabelledBoxes, np.ndarray]:
    """One image's flagged cells, best first, and the annotated cell that each matches, or -1."""
    flagged = cells[cells.scores >= threshold]
    flagged = flagged[np.argsort(-flagged.scores, kind="stable")]
    return flagged, match(flagged.boxes, truth.boxes, IOU_THRESHOLDS[:1])[0]


def selection_score(headline: dict[str, float]) -> float:
    """What weights and champions are chosen by. AP alone swings with a few cells of a rare class."""
    return (headline["ap"] + headline["ap50_any"]) / 2


class Evaluation:
    """Findings beside annotations. `labels` may give a cell several classes; `cells` holds each once."""

    def __init__(
        self,
        samples: Sequence[Sample],
        classes: Sequence[str],
        labels: Sequence[LabelledBoxes],
        cells: Sequence[LabelledBoxes],
    ) -> None:
        self.samples, self.classes = samples, classes
        self.labels, self.cells = (list(map(answerable, found, samples)) for found in (labels, cells))
        self.truth = [annotated(sample, classes) for sample in samples]

    @classmethod
    def of(cls, samples: Sequence[Sample], classes: Sequence[str], found: Sequence[Detections]) -> "Evaluation":
        return cls(samples, classes, [image.as_labels() for image in found], [image.as_cells() for image in found])

    def only(self, samples: Sequence[Sample]) -> "Evaluation":
        names = {sample.name for sample in samples}
        rows = [row for row, sample in enumerate(self.samples) if sample.name in names]
        labels, cells = ([found[row] for row in rows] for found in (self.labels, self.cells))
        return Evaluation([self.samples[row] for row in rows], self.classes, labels, cells)

    @cached_property
    def by_class(self) -> list[Ranking]:
        return [
            Ranking.of(
                [findings[findings.labels == label] for findings in self.labels],
                [truth[truth.labels == label] for truth in self.truth],
                IOU_THRESHOLDS,
                COCO_MOST,
            )
            for label in range(len(self.classes))
        ]

    @cached_property
    def any_class(self) -> Ranking:
        return Ranking.of(self.cells, self.truth, IOU_THRESHOLDS[:1], max(map(len, self.cells)))

    def headline(self, weights: np.ndarray | None = None) -> dict[str, float]:
        """COCO's AP, AP50 and AR over the classes that have cells, and AP50 with the classes merged."""
        return self._values(np.ones(len(self.samples)) if weights is None else weights)[0]

    def _values(self, weights: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
        per_class = np.full((len(self.classes), 3), np.nan)
        for row, ranking in zip(per_class, self.by_class, strict=True):
            if cells := ranking.cells @ weights:
                precision = ranking.average_precision(weights)
                row[:] = (
                    precision.mean(),
                    precision[0],
                    ((ranking.matches >= 0) @ weights[ranking.images]).mean() / cells,
                )
        present = per_class[~np.isnan(per_class[:, 0])]
        ap, ap50, ar = present.mean(0).tolist() if len(present) else [np.nan] * 3
        return {
            "ap": ap,
            "ap50": ap50,
            "ar": ar,
            "ap50_any": float(self.any_class.average_precision(weights)[0]),
        }, per_class

    def threshold_for(self, sensitivity: float, most_false_per_image: float) -> float:
        """The highest score at which that share of the cells is flagged, or as many as the false alarms allow."""
        ranking = self.any_class
        hits = ranking.matches[0] >= 0
        affordable = np.cumsum(~hits) <= most_false_per_image * len(self.samples)
        found = np.cumsum(hits & affordable)
        if not found.any():
            return 0.5
        return float(ranking.scores[np.argmax(found >= min(sensitivity * ranking.cells.sum(), found[-1]))])

    def hits(self, threshold: float) -> np.ndarray:
        """For each annotated cell, image by image, whether a flagged finding matches it."""
        ranking = self.any_class
        taken = (ranking.matches[0] >= 0) & (ranking.scores >= threshold)
        hits = np.zeros(ranking.cells.sum(), bool)
        hits[(np.cumsum(ranking.cells) - ranking.cells)[ranking.images[taken]] + ranking.matches[0, taken]] = True
        return hits

    def confusion(self, threshold: float) -> np.ndarray:
        """Annotated class (rows) by flagged class (columns). The last row is false alarms, the last column misses."""
        matrix = np.zeros((len(self.classes) + 1,) * 2, int)
        for cells, truth in zip(self.cells, self.truth, strict=True):
            flagged, matches = match_flagged(cells, truth, threshold)
            np.add.at(matrix, (np.append(truth.labels, -1)[matches], flagged.labels), 1)
            np.add.at(matrix[:, -1], np.delete(truth.labels, matches[matches >= 0]), 1)
        return matrix

    def _flagging(self, threshold: float, weights: np.ndarray) -> dict[str, float]:
        ranking = self.any_class
        flagged = weights[ranking.images] * (ranking.scores >= threshold)
        true, cells = flagged @ (ranking.matches[0] >= 0), ranking.cells @ weights
        return {
            "sensitivity": true / cells if cells else np.nan,
            "precision": true / flagged.sum() if flagged.any() else np.nan,
            "false_per_image": (flagged.sum() - true) / weights.sum(),
        }

    def overall(self, threshold: float, weights: np.ndarray | None = None) -> dict[str, float]:
        """Every figure that is not by class."""
        weights = np.ones(len(self.samples)) if weights is None else weights
        headline = self.headline(weights)
        flagging = {name: float(value) for name, value in self._flagging(threshold, weights).items()}
        return {"score": selection_score(headline), **headline, **flagging}

    def summary(self, threshold: float) -> dict[str, Any]:
        """Everything that `metrics.json` holds about one set of images. An undefined value is None."""

        def statistics(weights: np.ndarray) -> dict[Any, float]:
            headline, per_class = self._values(weights)
            names = [(label, metric) for label in self.classes for metric in ("ap", "ap50", "ar")]
            return {**headline, **self._flagging(threshold, weights), **dict(zip(names, per_class.flat, strict=True))}

        groups = [sample.group for sample in self.samples]
        values = statistics(np.ones(len(groups)))
        intervals = bootstrap(lambda weights: np.array(list(statistics(weights).values())), groups)
        matrix = self.confusion(threshold)
        summary: dict[str, Any] = {
            "images": len(groups),
            "groups": len(set(groups)),
            "cells": int(matrix[:-1].sum()),
            **{"tp": int(matrix[:-1, :-1].sum()), "fp": int(matrix[-1].sum()), "fn": int(matrix[:, -1].sum())},
            "intervals": {},
            "classes": {
                label: {
                    "cells": int(matrix[row].sum()),
                    "groups": len({groups[image] for image in np.flatnonzero(self.by_class[row].cells)}),
                    "flagged": int(matrix[row, :-1].sum()),
                    "tp": int(matrix[row, row]),
                    "fp": int(matrix[:, row].sum() - matrix[row, row]),
                    "fn": int(matrix[row].sum() - matrix[row, row]),
                    "intervals": {},
                }
                for row, label in enumerate(self.classes)
            },
            "confusion": matrix.tolist(),
        }
        for (key, value), interval in zip(values.items(), intervals, strict=True):
            section, metric = (summary["classes"][key[0]], key[1]) if isinstance(key, tuple) else (summary, key)
            section[metric] = None if np.isnan(value) else float(value)
            # Cells from a single group say nothing about the spread between groups.
            section["intervals"][metric] = None if section["groups"] < 2 else if_defined(interval)
        for metric, others in (("sensitivity", "fn"), ("precision", "fp")):
            counts = summary["tp"], summary["tp"] + summary[others]
            summary["intervals"][metric] = widened(summary["intervals"][metric], *counts)
        return summary
