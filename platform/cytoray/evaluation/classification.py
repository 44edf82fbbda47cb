"""How often a classifier is right about a cell, at each level of the hierarchy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from cytoray.data.hierarchy import Hierarchy
from cytoray.data.samples import NORMAL, Sample
from cytoray.data.tables import fold
from cytoray.evaluation.intervals import bootstrap, if_defined, widened
from cytoray.evaluation.screening import auc_of_ranks, mean, ranks_of

Level = Literal["finest", "middle", "binary"]
LEVELS: tuple[Level, ...] = ("finest", "middle", "binary")
_BINS = 10


@dataclass(frozen=True)
class Taxonomy:
    """Each class of the data, under its name at each level, and the level at which a model answers."""

    finest: tuple[str, ...]
    middle: tuple[str, ...]
    binary: tuple[str, ...]
    level: Level
    counts: tuple[int, ...]
    """Of training cells."""

    @classmethod
    def of(cls, hierarchy: Hierarchy, counts: dict[str, int], level: Level) -> "Taxonomy":
        finest, middle, binary = zip(*(hierarchy[name].grades for name in counts), strict=True)
        return cls(finest, middle, binary, level, tuple(counts.values()))

    def names(self, level: Level) -> list[str]:
        names = list(dict.fromkeys(getattr(self, level)))
        return sorted(names, reverse=True) if level == "binary" else names

    def index(self, level: Level) -> np.ndarray:
        """For each class of the data, the number of its name at that level."""
        return np.array([self.names(level).index(name) for name in getattr(self, level)])

    @cached_property
    def levels(self) -> dict[Level, np.ndarray]:
        """The model's level and the coarser ones that differ from it, each with which outputs add up to which name."""
        members = {}
        for level in LEVELS[LEVELS.index(self.level) :]:
            matrix = np.zeros((len(self.names(self.level)), len(self.names(level))))
            matrix[self.index(self.level), self.index(level)] = 1
            repeats = level == "middle" != self.level and matrix.shape[1] in (len(matrix), len(self.names("binary")))
            if matrix.shape[1] > 1 and not repeats:
                members[level] = matrix
        return members

    def answers(self, probabilities: np.ndarray, level: Level, balance: float) -> np.ndarray:
        """The likeliest name after dividing by its frequency to the power `balance`, which favours rare classes."""
        frequency = np.bincount(self.index(level), self.counts) ** (0 if level == "binary" else balance)
        return (probabilities @ self.levels[level] / frequency).argmax(-1)

    def abnormality(self, probabilities: np.ndarray) -> np.ndarray | None:
        """None if the classes are all normal, or none is."""
        return probabilities @ self.levels["binary"][:, 1] if "binary" in self.levels else None


class CellScores(NamedTuple):
    probabilities: np.ndarray
    features: np.ndarray


class Classification:
    """Probabilities beside labels. A cell counts at each level at which the model has a name for it."""

    def __init__(self, samples: Sequence[Sample], taxonomy: Taxonomy, found: Sequence[CellScores], balance: float):
        self.samples, self.taxonomy, self.found, self.balance = samples, taxonomy, found, balance
        truth = {level: _positions(samples, taxonomy.names(level)) for level in LEVELS}
        known = np.flatnonzero(np.max([truth[level] for level in taxonomy.levels], 0) >= 0).tolist()
        self.rows: np.ndarray = np.array(known, int)
        self.labels = np.array([samples[row].cells[0].label for row in known], str)
        self.classes = list(dict.fromkeys([*taxonomy.finest, *self.labels.tolist()]))
        outputs = len(taxonomy.names(taxonomy.level))
        self.probabilities = np.array([found[row].probabilities for row in known]).reshape(-1, outputs)
        self.truth = {level: each[known] for level, each in truth.items()}
        self.answers = {level: taxonomy.answers(self.probabilities, level, balance) for level in taxonomy.levels}
        self.abnormality, self.abnormal = taxonomy.abnormality(self.probabilities), self.truth["binary"] == 1

    def only(self, samples: Sequence[Sample]) -> "Classification":
        found = {sample.name: scores for sample, scores in zip(self.samples, self.found, strict=True)}
        return Classification(samples, self.taxonomy, [found[sample.name] for sample in samples], self.balance)

    def hits(self, threshold: float) -> np.ndarray:
        return np.zeros(0, bool) if self.abnormality is None else self.abnormality[self.abnormal] >= threshold

    def confusion(self, level: Level, weights: np.ndarray | None = None) -> np.ndarray:
        """Label (rows) by answer (columns)."""
        count, known = len(self.taxonomy.names(level)), self.truth[level] >= 0
        pairs = (self.truth[level] * count + self.answers[level])[known]
        return np.bincount(pairs, None if weights is None else weights[known], count**2).reshape(count, count)

    def at_level(self, level: Level, weights: np.ndarray) -> dict[str, float]:
        """With more than two classes, the last three are means over those with cells, each against the rest."""
        matrix, truth = self.confusion(level, weights), self.truth[level]
        own, right, present = matrix.sum(1), matrix.diagonal(), np.flatnonzero(matrix.sum(1))
        with np.errstate(invalid="ignore", divide="ignore"):
            recall, passed = right / own, 1 - (matrix.sum(0) - right) / (own.sum() - own)
            accuracy = right.sum() / own.sum()
        scored = [1] if level == "binary" else present.tolist()
        counted = weights * (truth >= 0)
        areas = np.array([auc_of_ranks(self._ranks[level][name], truth == name, counted) for name in scored])
        means = {
            "balanced_accuracy": recall[present],
            "sensitivity": recall[scored],
            "specificity": passed[scored],
            "auc": areas,
        }
        return {"accuracy": float(accuracy), **{name: mean(each, np.ones(len(each))) for name, each in means.items()}}

    @cached_property
    def _ranks(self) -> dict[Level, list[np.ndarray]]:
        """Of the cells, by the probability of each name."""
        levels = self.taxonomy.levels.items()
        return {level: list(map(ranks_of, (self.probabilities @ members).T)) for level, members in levels}

    def calibration(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Per tenth of the highest probability: the cells, and their summed confidence and correctness."""
        confidence, right = self.probabilities.max(1), self.probabilities.argmax(1) == self.truth[self.taxonomy.level]
        weights = weights * (self.truth[self.taxonomy.level] >= 0)
        bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
        cells, claimed, true = (np.bincount(bins, weights * each, _BINS) for each in (1, confidence, right))
        return cells, claimed, true

    def overall(self, threshold: float, weights: np.ndarray | None = None) -> dict[str, float]:
        """At the model's own level. Sensitivity and what follows it are of flagging abnormal cells."""
        counted = np.ones(len(self.rows)) if weights is None else weights[self.rows]
        own, (cells, claimed, true) = self.at_level(self.taxonomy.level, counted), self.calibration(counted)
        values = {"score": (own["accuracy"] + own["balanced_accuracy"]) / 2}
        values |= {name: own[name] for name in ("accuracy", "balanced_accuracy", "auc")}
        values["calibration_error"] = float(np.abs(claimed - true).sum() / cells.sum()) if cells.sum() else np.nan
        if self.abnormality is None:
            return values
        flagged, abnormal = self.abnormality >= threshold, self.abnormal
        either = flagged | abnormal
        return values | {
            "binary_accuracy": mean(self.answers["binary"] == self.truth["binary"], counted),
            "sensitivity": mean(flagged[abnormal], counted[abnormal]),
            "specificity": mean(~flagged[~abnormal], counted[~abnormal]),
            "precision": mean(abnormal[flagged], counted[flagged]),
            "f1": mean((flagged & abnormal)[either], (counted * (1 + (flagged & abnormal)))[either]),
        }

    def summary(self, threshold: float) -> dict[str, Any]:
        """Everything that `metrics.json` holds about one set of cells. An undefined value is None."""
        taxonomy, groups = self.taxonomy, [sample.group for sample in self.samples]
        right = self.answers[taxonomy.level] == self.truth[taxonomy.level]
        known = self.truth[taxonomy.level] >= 0
        flagged = (
            np.full(len(right), taxonomy.binary[0] != NORMAL)
            if self.abnormality is None
            else self.abnormality >= threshold
        )
        pictures = {self.samples[row].picture for row in self.rows}
        summary: dict[str, Any] = {"cells": len(right), "images": len(pictures), "groups": self._groups(self.rows)}
        levels = {
            level: {"classes": taxonomy.names(level), "confusion": self.confusion(level).tolist()}
            for level in taxonomy.levels
        }
        members = {name: self.labels == name for name in self.classes}
        classes: dict[str, Any] = {
            name: {"cells": int(own.sum()), "groups": self._groups(self.rows[own]), "flagged": int(flagged[own].sum())}
            for name, own in members.items()
        }

        def measure(weights: np.ndarray) -> list[dict[str, float]]:
            counted = weights[self.rows]
            by_class = ({"accuracy": mean(right[own & known], counted[own & known])} for own in members.values())
            return [self.overall(threshold, weights), *(self.at_level(level, counted) for level in levels), *by_class]

        ends = iter(
            bootstrap(lambda weights: np.array([v for each in measure(weights) for v in each.values()]), groups)
        )
        for section, values in zip(
            [summary, *levels.values(), *classes.values()], measure(np.ones(len(groups))), strict=True
        ):
            section |= {name: None if np.isnan(value) else value for name, value in values.items()}
            spread = section.get("groups", 2) > 1  # One group says nothing about the spread between groups.
            section["intervals"] = {
                name: if_defined(each) if spread else None for name, each in zip(values, ends, strict=False)
            }
        exact = [(summary, "accuracy", right[known]), (summary, "sensitivity", flagged[self.abnormal])]
        exact += [(summary, "specificity", ~flagged[~self.abnormal]), (summary, "precision", self.abnormal[flagged])]
        for level, section in levels.items():
            exact.append((section, "accuracy", (self.answers[level] == self.truth[level])[self.truth[level] >= 0]))
        if "binary" in levels:
            sound = self.answers["binary"] == self.truth["binary"]
            exact += [(summary, "binary_accuracy", sound), (levels["binary"], "sensitivity", sound[self.abnormal])]
            exact.append((levels["binary"], "specificity", sound[~self.abnormal]))
        for section, metric, hits in [
            *exact,
            *((classes[name], "accuracy", right[own]) for name, own in members.items()),
        ]:
            if metric in section["intervals"]:
                section["intervals"][metric] = widened(section["intervals"][metric], hits.sum(), len(hits))
        # Resampling adds noise, which this measure takes for error.
        if resampled := summary["intervals"]["calibration_error"]:
            resampled[0] = min(resampled[0], summary["calibration_error"])
        return summary | {"levels": levels, "classes": classes}

    def _groups(self, rows: np.ndarray) -> int:
        return len({self.samples[row].group for row in rows})


def _positions(samples: Sequence[Sample], names: list[str]) -> np.ndarray:
    """Of each cell's class among the names, else of the nearest group that it belongs to, else -1."""
    numbers = {fold(name): number for number, name in enumerate(names)}

    @cache
    def position(grades: tuple[str, ...]) -> int:
        return next((numbers[fold(grade)] for grade in grades if fold(grade) in numbers), -1)

    return np.array([position(sample.grades) for sample in samples], int)
