"""`compare`: two classifiers, or one and a reader, on the same cells."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from cytoray.data.cells import find_cells
from cytoray.data.dataset import Reading, survey
from cytoray.data.manifest import SUFFIXES
from cytoray.data.samples import Dataset
from cytoray.data.tables import fold
from cytoray.errors import UserError, suggest
from cytoray.evaluation.classification import LEVELS, Classification, Level
from cytoray.evaluation.intervals import mcnemar, paired_differences
from cytoray.evaluation.screening import mean
from cytoray.methods.classification import Classifier
from cytoray.workflows.models import load
from cytoray.workflows.progress import Display
from cytoray.workflows.scoring import score_unseen

Verdicts = dict[Level, dict[int, bool]]
"""At each level, whether the answer was right, by the cell's position."""


def compare(
    first: str,
    second: str | Path,
    data: str | Path,
    *,
    labels: str | Path | None = None,
    format: str | None = None,
    hierarchy: str | None = None,
    group_by: str | None = None,
    mpp: float | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """McNemar's test and the difference in accuracy, at each level at which both answer, on groups that neither saw.

    `second` is a model, or a reader's table with `image`, `label` and, for cells within images, `x0` to `y1`.
    """
    is_reader = str(second).lower().endswith(SUFFIXES)
    uris = [first] if is_reader else [first, str(second)]
    models = [load(uri) for uri in uris]
    for uri, model in zip(uris, models, strict=True):
        if not isinstance(model.kind, Classifier):
            raise UserError(f"{uri} is no cell classifier. Use: cytoray evaluate {first} {data} --against {second}")
    with Display(quiet) as display, contextlib.ExitStack() as stack:
        display.doing("Reading the data")
        surveyed = survey(str(data), Reading(format, hierarchy, group_by, mpp))
        dataset, judged = score_unseen(models, surveyed, mpp, labels, stack, display)
    verdicts = [_of_model(each) for each in judged if isinstance(each, Classification)]
    verdicts += [_of_reader(str(second), dataset)] if is_reader else []
    levels = {}
    for level in LEVELS:
        if cells := sorted(verdicts[0].get(level, {}).keys() & verdicts[1].get(level, {}).keys()):
            right = [np.array([each[level][cell] for cell in cells]) for each in verdicts]
            levels[level] = _test(right[0], right[1], [dataset.samples[cell].group for cell in cells])
    if not levels:
        raise UserError(
            f"{first} and {second} answer for no cell that the model has not seen. Check the images' names."
        )
    caveat = "McNemar's test takes cells as independent. Where a group has many, go by the interval."
    names = {"first": first, "second": str(second)}
    return {"format": 1, **names, "synthetic": dataset.synthetic, "levels": levels, "notes": [*dataset.notes, caveat]}


def _of_model(judged: Classification) -> Verdicts:
    return {
        level: {
            int(row): answer == truth
            for row, answer, truth in zip(judged.rows, answers, judged.truth[level], strict=True)
            if truth >= 0
        }
        for level, answers in judged.answers.items()
    }


def _of_reader(table: str, dataset: Dataset) -> Verdicts:
    """A reader may answer at any level. Rows for cells that the model has seen are passed over."""
    paths = [entry.grades for entry in dataset.hierarchy.classes]
    verdicts: Verdicts = {level: {} for level in LEVELS}
    for row, cells in find_cells(dataset.samples, table, ["label"]):
        entry = dataset.hierarchy.find(answer := row.text("label"))
        # What the answer says at each level: the one name that all the classes it may mean have there.
        meant = [path for path in paths if fold(answer) in map(fold, path) or (entry and entry.name == path[0])]
        if not meant:
            raise UserError(f"{row.place}: {answer!r} is no class. {suggest(answer, dict.fromkeys(sum(paths, ())))}")
        for cell in cells:
            for level, said, true in zip(LEVELS, zip(*meant, strict=True), dataset.samples[cell].grades, strict=True):
                if len(set(said)) == 1:
                    verdicts[level][cell] = said[0] == true
    unanswered = len(dataset.samples) - len(verdicts["binary"])
    dataset.notes += [f"The reader's table has no row for {unanswered:,} of the unseen cells."] * bool(unanswered)
    # Else a reader who says only normal or abnormal would be scored at the finest level on just the normal cells.
    return {level: each for level, each in verdicts.items() if len(each) == len(verdicts["binary"])}


def _test(first: np.ndarray, second: np.ndarray, groups: list[str]) -> dict[str, Any]:
    def accuracy(right: np.ndarray) -> Any:
        return lambda weights: {"accuracy": mean(right, np.ones(len(right)) if weights is None else weights)}

    counts = {"only_first": int((first & ~second).sum()), "only_second": int((second & ~first).sum())}
    difference = paired_differences(accuracy(first), accuracy(second), groups)["accuracy"]
    return {
        "cells": len(groups),
        "groups": len(set(groups)),
        **difference,
        **counts,
        "mcnemar_p": mcnemar(first, second),
    }
