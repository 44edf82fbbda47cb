"""How well scores tell abnormal tiles from normal ones, and how well heat maps find the lesion."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from cytoray.data.samples import ABNORMAL, NORMAL, Sample
from cytoray.evaluation.intervals import with_intervals
from cytoray.evaluation.matching import overlaps

MOST_LESION = 0.05
"""A normal tile has less of its area than this in lesions' boxes, and the centre of none."""
_HOT = 0.7


@dataclass(frozen=True)
class TileScores:
    """One row per tile of an image. `places` are boxes in the image's pixels, and may reach past it."""

    scores: np.ndarray
    heat: np.ndarray
    features: np.ndarray
    occupied: np.ndarray
    """Whether it holds anything but glass."""
    darkest: np.ndarray
    """Its darkest nucleus: a score that needs no model, and that a model should beat."""
    places: np.ndarray

    @property
    def worst(self) -> int:
        """Empty glass counts only if there is nothing else."""
        return int(np.lexsort((self.scores, self.occupied))[-1])

    def box(self, tile: int) -> np.ndarray:
        """Around the hottest spot, as far as it stays in the top 30 % of the map's range."""
        heat = ndimage.zoom(self.heat[tile].astype(np.float32), 4, order=1, mode="nearest", grid_mode=True)
        spots = ndimage.label(heat - heat.min() >= _HOT * np.ptp(heat))[0]
        rows, columns = ndimage.find_objects(spots)[spots.flat[heat.argmax()] - 1]
        corner, extent = self.places[tile, :2], self.places[tile, 2:] - self.places[tile, :2]
        return (
            np.array([[columns.start, rows.start], [columns.stop, rows.stop]]) * extent / heat.shape[::-1] + corner
        ).ravel()


class ImageScore(NamedTuple):
    """A row of `predictions.csv`. The box is the most suspicious spot of the most suspicious tile."""

    label: str
    score: float
    x0: float
    y0: float
    x1: float
    y1: float
    flagged: bool


class Units(NamedTuple):
    """What is counted: tiles, or whole images where only those have labels."""

    image: np.ndarray
    tile: np.ndarray
    score: np.ndarray
    abnormal: np.ndarray
    """It holds one of the lesions that are screened for."""
    lesion: np.ndarray
    """It holds any."""


def auc(scores: np.ndarray, abnormal: np.ndarray, weights: np.ndarray) -> float:
    """The chance that an abnormal case scores above a normal one, with ties as half. NaN without both."""
    return auc_of_ranks(ranks_of(scores), abnormal, weights)


def ranks_of(scores: np.ndarray) -> np.ndarray:
    return np.unique(scores, return_inverse=True)[1]


def auc_of_ranks(ranks: np.ndarray, abnormal: np.ndarray, weights: np.ndarray) -> float:
    """For many weightings of the same scores, which are then sorted once."""
    sick, healthy = (np.bincount(ranks, weights * side) for side in (abnormal, ~abnormal))
    pairs = sick.sum() * healthy.sum()
    return float(sick @ (healthy.cumsum() - healthy / 2) / pairs) if pairs else np.nan


def flagging(flagged: np.ndarray, abnormal: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    right = flagged == abnormal
    among = {"accuracy": np.ones_like(right), "sensitivity": abnormal, "specificity": ~abnormal}
    return {name: mean(right[rows], weights[rows]) for name, rows in among.items()}


def mean(values: np.ndarray, weights: np.ndarray) -> float:
    return float(values @ weights / total) if (total := weights.sum()) else np.nan


def choose_threshold(scores: np.ndarray, abnormal: np.ndarray, sensitivity: float | None, specificity: float) -> float:
    """For that sensitivity, if it is asked for and there are abnormal cases. Else for that specificity."""
    if sensitivity is not None and abnormal.any():
        falling = np.sort(scores[abnormal])[::-1]
        return float(falling[max(1, int(np.ceil(sensitivity * len(falling) - 1e-9))) - 1])
    rising = np.sort(scores[~abnormal])
    # One more than there are, since the next normal tile is as likely as any of these to score highest.
    passed = min(len(rising), max(1, int(np.ceil(specificity * (len(rising) + 1) - 1e-9))))
    return float(np.nextafter(np.float32(rising[passed - 1]), np.float32(np.inf)))


class Screening:
    """Scores beside annotations. Every cell of a sample is a lesion, and `classes` are those screened for."""

    def __init__(self, samples: Sequence[Sample], classes: Sequence[str], found: Sequence[TileScores]) -> None:
        self.samples, self.classes, self.found = samples, classes, found
        rows = [
            (image, tile, scored.scores[tile], abnormal, lesion)
            for image, (sample, scored) in enumerate(zip(samples, found, strict=True))
            for tile, abnormal, lesion in self._units(sample, scored)
        ]
        columns = np.array(rows, float).reshape(-1, 5).T
        self.all = Units(
            *(column.astype(kind) for column, kind in zip(columns, (int, int, float, bool, bool), strict=True))
        )
        self.units = Units(*(column[self.all.abnormal | ~self.all.lesion] for column in self.all))

    def is_target(self, label: str | None) -> bool:
        return label not in (None, NORMAL) and (label in (*self.classes, ABNORMAL) or ABNORMAL in self.classes)

    def lesions_in(self, image: int, tile: int) -> np.ndarray:
        """The boxes of the tile's lesions that are screened for, as far as they are in it."""
        sample, place = self.samples[image], self.found[image].places[tile]
        targets = np.array([self.is_target(cell.label) for cell in sample.cells], bool)
        boxes = sample.boxes(clipped=False)[targets]
        return boxes[_centred(boxes, place[None])[0]].clip(np.tile(place[:2], 2), np.tile(place[2:], 2))

    @cached_property
    def ious(self) -> np.ndarray:
        """Per unit, of the heat map's box with the lesion that it fits best. NaN if no lesion is boxed."""
        ious = np.full(len(self.units.image), np.nan)
        for row in np.flatnonzero(self.units.abnormal):
            image, tile = self.units.image[row], self.units.tile[row]
            if len(lesions := self.lesions_in(image, tile)):
                ious[row] = overlaps(self.found[image].box(tile)[None], lesions).max()
        return ious

    @cached_property
    def darkest(self) -> np.ndarray:
        units = zip(self.units.image, self.units.tile, strict=True)
        return np.array(
            [
                self.found[image].darkest[slice(None) if _is_one_unit(self.samples[image]) else tile].max()
                for image, tile in units
            ]
        )

    def only(self, samples: Sequence[Sample]) -> "Screening":
        found = {sample.name: scored for sample, scored in zip(self.samples, self.found, strict=True)}
        return Screening(samples, self.classes, [found[sample.name] for sample in samples])

    def hits(self, threshold: float) -> np.ndarray:
        return self.units.score[self.units.abnormal] >= threshold

    def overall(self, threshold: float, weights: np.ndarray | None = None) -> dict[str, float]:
        weights = np.ones(len(self.samples)) if weights is None else weights
        units, counted, boxed = self.units, weights[self.units.image], ~np.isnan(self.ious)
        areas = {
            "auc": auc(units.score, units.abnormal, counted),
            "auc_any": auc(self.all.score, self.all.lesion, weights[self.all.image]),
        }
        areas["auc_darkness"] = auc(self.darkest, units.abnormal, counted)
        iou = mean(self.ious[boxed], counted[boxed])
        return {
            "score": areas["auc"],
            **areas,
            **flagging(units.score >= threshold, units.abnormal, counted),
            "iou": iou,
        }

    def summary(self, threshold: float) -> dict[str, Any]:
        """Everything that `metrics.json` holds about one set of images. An undefined value is None."""
        units, groups = self.units, [sample.group for sample in self.samples]
        flagged = units.score >= threshold
        counts = {
            name: int((rows & side).sum())
            for name, rows, side in (
                ("tp", flagged, units.abnormal), ("fn", ~flagged, units.abnormal),
                ("fp", flagged, ~units.abnormal), ("tn", ~flagged, ~units.abnormal),
            )
        }  # fmt: skip
        shares = {"sensitivity": flagged[units.abnormal], "specificity": ~flagged[~units.abnormal]}
        figures = with_intervals(partial(self.overall, threshold), groups, shares)
        abnormal_groups = len({groups[image] for image in units.image[units.abnormal]})
        if abnormal_groups < 2:  # Lesions from a single group say nothing about the spread between groups.
            figures["intervals"] |= dict.fromkeys(("score", "auc", "auc_darkness", "sensitivity", "iou"))
        return {
            **{"images": len(groups), "groups": len(set(groups)), "abnormal_groups": abnormal_groups},
            **{"abnormal": int(units.abnormal.sum()), "normal": int((~units.abnormal).sum()), **counts},
            **figures,
        }

    def _units(self, sample: Sample, scored: TileScores) -> list[tuple[int, bool, bool]]:
        """Empty glass is too easy to count as normal."""
        if _is_one_unit(sample):
            return [(scored.worst, self.is_target(sample.label), sample.label != NORMAL)]
        if sample.coverage == "unmarked":
            return []
        own = sample.boxes(clipped=False)
        boxes = np.vstack([own, np.reshape(sample.tile.neighbours if sample.tile else (), (-1, 4))])
        places, centred = scored.places, _centred(boxes, scored.places)
        shared = np.minimum(places[:, None, 2:], boxes[:, 2:]) - np.maximum(places[:, None, :2], boxes[:, :2])
        share = shared.clip(0).prod(2).sum(1) / (places[:, 2:] - places[:, :2]).prod(1)
        normal = scored.occupied & (share < MOST_LESION) & ~centred.any(1)
        lesion = centred[:, : len(own)].any(1)
        abnormal = (centred[:, : len(own)] & np.array([self.is_target(cell.label) for cell in sample.cells], bool)).any(
            1
        )
        return [(int(tile), abnormal[tile], lesion[tile]) for tile in np.flatnonzero(normal | lesion)]


def _is_one_unit(sample: Sample) -> bool:
    return bool(sample.label) and not sample.cells and not sample.scan


def _centred(boxes: np.ndarray, places: np.ndarray) -> np.ndarray:
    """(places, boxes)."""
    centres = boxes.reshape(-1, 2, 2).mean(1)
    return ((centres >= places[:, None, :2]) & (centres <= places[:, None, 2:])).all(2)
