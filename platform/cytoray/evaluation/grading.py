"""From a slide's findings to its grade, and how often that grade is right."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cytoray.data.hierarchy import ABNORMAL, Hierarchy, load_hierarchy, says_only_abnormal
from cytoray.data.tables import fold
from cytoray.evaluation.findings import Findings
from cytoray.evaluation.intervals import with_intervals
from cytoray.evaluation.screening import auc, choose_threshold, mean
from cytoray.recipes import Share, Whole

LIQUID_BASED, CONVENTIONAL = 5000, 8000
"""The fewest squamous cells that the Bethesda system takes as adequate."""
NEGATIVE = "NILM"
_BETHESDA = {"ASC-US+": "ASC-US", "LSIL+": "LSIL", "HSIL+": "ASC-H", "SCC": "SCC"}


@dataclass(frozen=True)
class GradingSettings:
    sensitivity: Share = 1
    """The share of the slides at or above each cut-off that must reach it."""
    confidence: Share = 0.5
    """A cell counts towards a cut-off if it is at least this likely to be at or above it."""
    min_cells: Whole | None = None
    """The fewest squamous cells of an adequate slide. If null, Bethesda's."""


@dataclass(frozen=True)
class Grading:
    """The evidence from which a slide is at or above each cut-off. A cut-off that was not fitted has none."""

    confidence: float = 0.5
    thresholds: dict[str, float] = field(default_factory=dict)
    slides: int = 0
    """So many fitted them."""

    def grade(self, evidence: Mapping[str, float]) -> str | None:
        """The highest cut-off reached. Negative needs the lowest one fitted, and no cell at one that is not.

        A few high-grade cells would pass under a threshold that was fitted to many low-grade ones.
        """
        if reached := [name for name in evidence if evidence[name] >= self.thresholds.get(name, np.inf)]:
            return reached[-1]
        covered = {*self.thresholds, *["SCC"] * ("HSIL+" in self.thresholds)}
        is_open = any(value >= 1 for name, value in evidence.items() if name not in covered)
        return NEGATIVE if next(iter(evidence), None) in self.thresholds and not is_open else None


@dataclass(frozen=True)
class CutOffs:
    """From the lowest to the highest, each with the place in `order` at which it starts."""

    starts: dict[str, int]
    order: tuple[tuple[str, ...], ...]
    """The spellings of each class, from the least to the most severe."""

    @classmethod
    def of(cls, abnormal: Sequence[str]) -> "CutOffs":
        """Bethesda's if the model's abnormal classes are. Else each of them is one."""
        bethesda = load_hierarchy("bethesda")
        if all(map(bethesda.find, abnormal)):
            names = [entry.name for entry in bethesda.classes]
            order = tuple((entry.name, *entry.spellings) for entry in bethesda.classes)
            highest = max(names.index(bethesda[name].name) for name in abnormal)
            if starts := {cut: names.index(name) for cut, name in _BETHESDA.items() if names.index(name) <= highest}:
                return cls(starts, order)
        starts = {name + "+" * (name != abnormal[-1]): place for place, name in enumerate(abnormal)}
        return cls(starts, tuple((name,) for name in abnormal))

    def place(self, label: str) -> int | None:
        return next((place for place, names in enumerate(self.order) if fold(label) in map(fold, names)), None)

    def members(self, classes: Sequence[str]) -> np.ndarray:
        """(classes, cut-offs): whether the class is at or above the cut-off."""
        places = [-1 if (place := self.place(name)) is None else place for name in classes]
        return np.greater_equal.outer(places, list(self.starts.values()))

    def truth(self, label: str, hierarchy: Hierarchy) -> np.ndarray:
        """Per cut-off, 1 if a slide of this label is at or above it, 0 if not, and NaN if the label does not tell."""
        entry = hierarchy.find(label)
        if self.place(label) is not None or (entry and entry.normal):
            return self.members([label])[0].astype(float)
        is_lesion = list(self.starts) == [ABNORMAL] or says_only_abnormal(label)
        return np.array([1.0 if is_lesion else np.nan, *[np.nan] * (len(self.starts) - 1)])

    def evidence(self, findings: Findings, confidence: float) -> dict[str, float]:
        """The number of cells at or above each cut-off, and after the point how sure the surest is.

        A one-class model has no such cells, and its evidence is its highest score.
        """
        if findings.probabilities is None:
            return dict.fromkeys(self.starts, float(findings.scores.max()) if len(findings) else 0.0)
        above = findings.probabilities @ self.members(findings.classes)
        values = (above >= confidence).sum(0) + above.max(0, initial=0).clip(0, 0.999)
        return dict(zip(self.starts, values.round(4).tolist(), strict=True))


def fit_thresholds(
    names: Sequence[str], evidence: np.ndarray, truth: np.ndarray, sensitivity: float
) -> dict[str, float]:
    """Both arrays are (slides, cut-offs). A cut-off needs slides on both sides.

    Each threshold lies half way from the weakest slide that must reach it down to the next weaker one, which
    costs no specificity and leaves room for a positive slide that is weaker than any seen. Counts span
    orders of magnitude, so the way is measured in their ratio, by arsinh.
    """
    thresholds = {}
    for name, values, known in zip(names, evidence.T, truth.T, strict=True):
        if (known == 1).any() and (known == 0).any():
            weakest = choose_threshold(values, known == 1, sensitivity, 0)
            below = values[(known == 0) & (values < weakest)]
            thresholds[name] = float(np.sinh(np.arcsinh([weakest, below.max()]).mean())) if len(below) else weakest
    return thresholds


def judge_grades(
    names: Sequence[str], evidence: np.ndarray, truth: np.ndarray, groups: Sequence[str], grading: Grading
) -> dict[str, dict[str, Any]]:
    """Per cut-off. A slide whose grade is above it has reached it, and one without a grade is wrong on either side."""
    grades = [grading.grade(dict(zip(names, row, strict=True))) for row in evidence]
    places = np.array([np.nan if grade is None else [NEGATIVE, *names].index(grade) - 1 for grade in grades])

    def at(column: int) -> dict[str, Any]:
        positive, negative = truth[:, column] == 1, truth[:, column] == 0
        right = np.where(positive, places >= column, places < column)
        sides = {"sensitivity": positive, "specificity": negative} if names[column] in grading.thresholds else {}

        def measure(weights: np.ndarray) -> dict[str, float]:
            rates = {name: mean(right, weights * side) for name, side in sides.items()}
            return rates | {"auc": auc(evidence[:, column], positive, weights * (positive | negative))}

        shares = {name: right[side] for name, side in sides.items()}
        counts = {"positive": int(positive.sum()), "negative": int(negative.sum())}
        return counts | {"threshold": grading.thresholds.get(names[column])} | with_intervals(measure, groups, shares)

    return {name: at(column) for column, name in enumerate(names)}
