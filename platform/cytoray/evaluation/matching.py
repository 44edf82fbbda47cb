"""Pairing detections with annotated cells, by COCO's rule."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cytoray.data.samples import Sample


@dataclass(frozen=True)
class LabelledBoxes:
    """On one image. `boxes` is (n, 4); `labels` index a list of classes."""

    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "LabelledBoxes":
        return LabelledBoxes(self.boxes[rows], self.labels[rows], self.scores[rows])

    def __len__(self) -> int:
        return len(self.boxes)


def annotated(sample: Sample, classes: Sequence[str]) -> LabelledBoxes:
    """The sample's cells of the given classes."""
    labels = np.array([classes.index(cell.label) if cell.label in classes else -1 for cell in sample.cells], int)
    return LabelledBoxes(sample.boxes(), labels, np.ones(len(labels)))[labels >= 0]


def answerable(found: LabelledBoxes, sample: Sample) -> LabelledBoxes:
    """Of a slide's tile, what is not a neighbour's to report. A cell on a seam counts once, wherever it is found."""
    if sample.tile is None or not len(found):
        return found
    centres = found.boxes.reshape(-1, 2, 2).mean(1)
    in_core = ((centres >= sample.tile.core[:2]) & (centres <= sample.tile.core[2:])).all(1)
    own, theirs = (
        overlaps(found.boxes, np.reshape(boxes, (-1, 4))).max(1, initial=0)
        for boxes in (sample.boxes(), sample.tile.neighbours)
    )
    return found[np.where(np.maximum(own, theirs) >= 0.5, own >= theirs, in_core)]


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union of boxes (n, 4) and (m, 4), as (n, m)."""
    first, second = first.astype(float)[:, None], second.astype(float)[None]
    shared = (
        (np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])).clip(0).prod(-1)
    )
    areas = (first[..., 2:] - first[..., :2]).prod(-1) + (second[..., 2:] - second[..., :2]).prod(-1)
    return shared / np.maximum(areas - shared, 1e-12)


def match(found: np.ndarray, truth: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """For boxes in falling order of score, the annotated box that each takes, or -1. Shape (thresholds, found)."""
    matches = np.full((len(thresholds), len(found)), -1)
    if not len(truth):
        return matches
    iou = overlaps(found, truth)
    free = np.ones((len(thresholds), len(truth)), bool)
    for row in np.flatnonzero(iou.max(1) >= thresholds.min()):
        available = iou[row] * free
        best = len(truth) - 1 - available[:, ::-1].argmax(1)  # The last of equals, as in pycocotools.
        hit = available.max(1) >= thresholds
        matches[hit, row] = best[hit]
        free[hit, best[hit]] = False
    return matches


@dataclass(frozen=True)
class Ranking:
    """All detections of one class, best first, each a hit or not at every IoU threshold."""

    scores: np.ndarray
    images: np.ndarray
    matches: np.ndarray
    """(thresholds, detections): the index of the matched cell within its image, or -1."""
    cells: np.ndarray
    """Annotated cells per image."""

    @classmethod
    def of(
        cls, found: Sequence[LabelledBoxes], truth: Sequence[LabelledBoxes], thresholds: np.ndarray, most: int
    ) -> "Ranking":
        best = [findings[np.argsort(-findings.scores, kind="stable")[:most]] for findings in found]
        scores = np.concatenate([findings.scores for findings in best])
        images = np.repeat(np.arange(len(best)), [len(findings) for findings in best])
        matches = np.hstack([match(a.boxes, b.boxes, thresholds) for a, b in zip(best, truth, strict=True)])
        order = np.argsort(-scores, kind="stable")
        return cls(scores[order], images[order], matches[:, order], np.array([len(cells) for cells in truth]))

    def curve(self, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Recall and precision after each detection, (thresholds, detections). `weights` repeat images."""
        weights = np.ones(len(self.cells)) if weights is None else weights
        counted = weights[self.images]
        hits = np.cumsum((self.matches >= 0) * counted, axis=1)
        return hits / max(self.cells @ weights, 1), hits / np.maximum(np.cumsum(counted), 1e-12)

    def average_precision(self, weights: np.ndarray | None = None) -> np.ndarray:
        """COCO's 101-point AP at each threshold. NaN if the images hold no such cell."""
        if not (self.cells.sum() if weights is None else self.cells @ weights):
            return np.full(len(self.matches), np.nan)
        recall, precision = self.curve(weights)
        envelope = np.maximum.accumulate(np.pad(precision, ((0, 0), (0, 1)))[:, ::-1], axis=1)[:, ::-1]
        levels = np.linspace(0, 1, 101)
        return np.array(
            [best[np.searchsorted(reached, levels)].mean() for reached, best in zip(recall, envelope, strict=True)]
        )
