"""`--folds`: grouped cross-validation of a classifier's recipe, within the training and validation groups."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cytoray.data.cells import group_folds
from cytoray.data.groups import without_groups
from cytoray.data.samples import Dataset
from cytoray.errors import UserError
from cytoray.evaluation.intervals import bootstrap, if_defined
from cytoray.methods.kind import Judged

_VALIDATION_SHARE = 7


def fold_datasets(dataset: Dataset, count: int) -> Iterator[Dataset]:
    """Each fold is the test split of one data set, which takes its validation groups from the other folds."""
    rest = [sample for sample in dataset.samples if sample.split != "test"]
    cells = without_groups(rest, set(dataset.parent[1] if dataset.parent else ()))
    if not 2 <= count <= (groups := len({sample.group for sample in cells})) // 2:
        raise UserError(
            f"--folds must be from 2 to half of the {groups} groups that can be scored outside the test split."
        )
    folds = group_folds(cells, count)
    for fold in range(count):
        splits = np.where(folds == fold, "test", "train")
        others = np.flatnonzero(folds != fold)
        inner = group_folds([cells[row] for row in others], _VALIDATION_SHARE)
        splits[others[inner == inner.max()]] = "val"  # The last is never the only one with a rare class.
        # What the starting encoder saw always trains, and the test split is in none.
        sides = {cell.name: "train" for cell in rest} | dict(
            zip([cell.name for cell in cells], splits.tolist(), strict=True)
        )
        samples = [dataclasses.replace(cell, split=sides.get(cell.name)) for cell in dataset.samples]  # type: ignore[arg-type]
        part = dataclasses.replace(dataset, samples=samples, notes=[])
        if lacking := [name for name in dataset.class_counts() if name not in part.class_counts("train")]:
            raise UserError(f"--folds: {lacking[0]} is in too few groups for each fold to train on it. Add data.")
        yield part


def pooled(results: Sequence[tuple[Judged, float]]) -> dict[str, Any]:
    """The mean over the folds, each at its own threshold, with intervals from resampling all their groups."""
    samples = [sample for judged, _ in results for sample in judged.samples]
    ends = np.cumsum([len(judged.samples) for judged, _ in results])[:-1]

    def per_fold(weights: np.ndarray) -> np.ma.MaskedArray:
        parts = zip(results, np.split(weights, ends), strict=True)
        return np.ma.masked_invalid(
            [list(judged.overall(threshold, own).values()) for (judged, threshold), own in parts]
        )

    names, values = list(results[0][0].overall(results[0][1])), per_fold(np.ones(len(samples)))
    intervals = bootstrap(lambda weights: per_fold(weights).mean(0).filled(np.nan), [each.group for each in samples])
    return {
        "cells": len(samples),
        "images": len({sample.picture for sample in samples}),
        "groups": len({sample.group for sample in samples}),
        **dict(zip(names, values.mean(0).tolist(), strict=True)),
        "intervals": {name: if_defined(each) for name, each in zip(names, intervals, strict=True)},
        "folds": [dict(zip(names, row, strict=True)) for row in values.tolist()],
    }
