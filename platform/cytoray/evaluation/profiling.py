"""How many annotated nuclei are found, and how well they are classified. One that is missed was called normal."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from cytoray.data.cells import cells_of
from cytoray.data.hierarchy import NORMAL
from cytoray.data.patches import marks_nucleus, nuclei_of
from cytoray.data.samples import Cell, Sample
from cytoray.evaluation.classification import CellScores, Classification, Taxonomy
from cytoray.evaluation.detection import Detections
from cytoray.evaluation.intervals import mcnemar, paired_differences, with_intervals
from cytoray.evaluation.screening import mean

VARIANTS = ("without_crf", "without_rule")
"""The measures that hold the probabilities of the model without one of its parts."""
NEAR_MICRONS = 2.5


class Profiling:
    """The measure `nucleus` of what was found is the box of its nucleus."""

    def __init__(self, samples: Sequence[Sample], taxonomy: Taxonomy, found: Sequence[Detections], balance: float):
        self.samples, self.taxonomy, self.found, self.balance = samples, taxonomy, found, balance
        grades = {
            name: path
            for name, *path in zip(taxonomy.finest, taxonomy.finest, taxonomy.middle, taxonomy.binary, strict=True)
        }
        starts = np.cumsum([0, *(len(each.boxes) for each in found)])
        self.cell_samples: list[Sample] = []
        matched, fields, strays = [], [], []
        for field, (sample, nuclei) in enumerate(zip(samples, found, strict=True)):
            pairs, stray = match_nuclei(
                sample, nuclei.measures["nucleus"], [grades.get(c.label, [NORMAL])[-1] != NORMAL for c in sample.cells]
            )
            strays.append(stray)
            for cell, nucleus in zip(cells_of(dataclasses.replace(sample, label=None)), pairs, strict=True):
                if cell.label in grades:
                    self.cell_samples.append(dataclasses.replace(cell, grades=tuple(grades[cell.label])))
                    matched.append(starts[field] + nucleus if nucleus >= 0 else -1)
                    fields.append(field)
        self.matched, self.fields = np.array(matched, int), np.array(fields, int)
        self.cells = self._classified([each.probabilities for each in found])
        self._stray_scores = np.concatenate(
            [self.abnormality(each)[rows] for each, rows in zip(found, strays, strict=True)]
        )
        self._stray_fields = np.repeat(np.arange(len(samples)), [rows.sum() for rows in strays])

    def _classified(self, probabilities: Sequence[np.ndarray]) -> Classification:
        """The annotated cells, by these probabilities of each image's nuclei."""
        missed = np.eye(len(self.taxonomy.finest))[self.taxonomy.binary.index(NORMAL)]
        rows = np.vstack([*probabilities, missed])[self.matched]
        return Classification(self.cell_samples, self.taxonomy, [CellScores(row, row) for row in rows], self.balance)

    def only(self, samples: Sequence[Sample]) -> "Profiling":
        found = {sample.name: nuclei for sample, nuclei in zip(self.samples, self.found, strict=True)}
        return Profiling(samples, self.taxonomy, [found[sample.name] for sample in samples], self.balance)

    def hits(self, threshold: float) -> np.ndarray:
        return self.cells.hits(threshold)

    def overall(self, threshold: float, weights: np.ndarray | None = None) -> dict[str, float]:
        weights = np.ones(len(self.samples)) if weights is None else weights
        values = self.cells.overall(threshold, weights[self.fields]) | self._finding(threshold, weights)
        return values | {"score": (values["ap_abnormal"] + values["balanced_accuracy"]) / 2}

    def summary(self, threshold: float) -> dict[str, Any]:
        summary, is_found = self.cells.summary(threshold), self.matched >= 0
        shares = {"nuclei_found": is_found, "abnormal_found": is_found[self.cells.abnormal]}

        def measure(weights: np.ndarray) -> dict[str, float]:
            values = self.overall(threshold, weights)
            return {name: values[name] for name in (*shares, "ap_abnormal", "false_per_image", "score")}

        finding = with_intervals(measure, [sample.group for sample in self.samples], shares)
        summary |= finding | {"intervals": summary["intervals"] | finding["intervals"]}
        return summary | {
            "nuclei": sum(len(each.boxes) for each in self.found),
            "ablations": self._ablations(threshold),
        }

    def _ablations(self, threshold: float) -> dict[str, Any]:
        """The whole model first, and second the one that lacks a part."""
        groups, ablations = [cell.group for cell in self.cell_samples], {}
        for name in VARIANTS:
            pair = self.cells, self._classified([each.measures[name] for each in self.found])
            first, second = (lambda weights, each=each: each.overall(threshold, weights) for each in pair)
            right = (each.answers["finest"] == each.truth["finest"] for each in pair)
            ablations[name] = paired_differences(first, second, groups) | {"mcnemar_p": mcnemar(*right)}
        return ablations

    def _finding(self, threshold: float, weights: np.ndarray) -> dict[str, float]:
        """A false alarm is a flagged nucleus that is annotated as normal, or not at all."""
        counted, abnormal, is_found = weights[self.fields], self.cells.abnormal, self.matched >= 0
        scores, true, order = self._ranked
        each = np.concatenate([counted[is_found], weights[self._stray_fields]])[order]
        precision = (each * true).cumsum() / each.cumsum().clip(1e-9)
        total = counted[abnormal].sum()
        return {
            "nuclei_found": mean(is_found, counted),
            "abnormal_found": mean(is_found[abnormal], counted[abnormal]),
            "ap_abnormal": float(precision @ (each * true) / total) if total else np.nan,
            "false_per_image": float(each @ (~true & (scores >= threshold)) / weights.sum()),
        }

    @cached_property
    def _ranked(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        assert self.cells.abnormality is not None
        is_found = self.matched >= 0
        scores = np.concatenate([self.cells.abnormality[is_found], self._stray_scores])
        true = np.concatenate([self.cells.abnormal[is_found], np.zeros(len(self._stray_scores), bool)])
        order = np.lexsort((true, -scores))
        return scores[order], true[order], order

    def abnormality(self, nuclei: Detections) -> np.ndarray:
        return nuclei.probabilities @ self.taxonomy.levels["binary"][:, 1]


def match_nuclei(sample: Sample, boxes: np.ndarray, abnormal: Sequence[bool]) -> tuple[np.ndarray, np.ndarray]:
    """For each annotated cell its nucleus among the boxes, or -1, and which boxes belong to no cell.

    They pair off one to one, by distance. A mark must lie in the nucleus's box or within 2.5 µm of it, and a cell
    that is outlined or boxed must hold the nucleus's centre. The other nuclei in an abnormal one are no false alarm.
    """
    centres, mpp = boxes.reshape(-1, 2, 2).mean(1), sample.mpp or 0.25
    shape = len(sample.cells), len(boxes)
    fits = np.array([_fits(cell, boxes, centres, mpp) for cell in sample.cells], bool).reshape(shape)
    distances = np.reshape([np.hypot(*(centres - nuclei_of(cell)[0]).T) for cell in sample.cells], shape)
    cells, nuclei = linear_sum_assignment(np.where(fits, distances, 1e9))
    pairs = np.full(len(sample.cells), -1)
    pairs[cells] = np.where(fits[cells, nuclei], nuclei, -1)
    holds = [own and not marks_nucleus(cell, mpp) for own, cell in zip(abnormal, sample.cells, strict=True)]
    stray = ~np.isin(np.arange(len(boxes)), pairs) & ~fits[np.array(holds, bool)].any(0)
    core = sample.tile.core if sample.tile else (0, 0, np.inf, np.inf)
    return pairs, stray & ((centres >= core[:2]) & (centres < core[2:])).all(1)


def _fits(cell: Cell, boxes: np.ndarray, centres: np.ndarray, mpp: float) -> np.ndarray:
    if marks_nucleus(cell, mpp):
        mark, near = nuclei_of(cell)[0], NEAR_MICRONS / mpp
        return ((boxes[:, :2] - near <= mark) & (mark <= boxes[:, 2:] + near)).all(1)
    return ((cell.box[:2] <= centres) & (centres <= cell.box[2:])).all(1)
