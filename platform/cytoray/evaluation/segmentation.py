"""How well pixels are told apart as background, cytoplasm and nucleus."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cytoray.data.pixel_labels import CLASSES
from cytoray.evaluation.intervals import with_intervals
from cytoray.evaluation.screening import mean


def confusions(allowed: np.ndarray, found: np.ndarray) -> np.ndarray:
    """(images, 3, 3): label by answer, over the pixels whose label allows one class. Both are (images, ...)."""
    classes = range(len(CLASSES))
    counts = [[((allowed == 1 << a) & (found == b)).reshape(len(found), -1).sum(1) for b in classes] for a in classes]
    return np.moveaxis(np.array(counts), 2, 0)


def scores(matrices: Sequence[np.ndarray], weights: np.ndarray | None = None) -> dict[str, float]:
    """Dice is the mean over the images that show the class. The rest are equations 4 to 6, over all their pixels."""
    each = np.array(matrices, float)
    counted = np.ones(len(each)) if weights is None else weights
    total = np.tensordot(counted, each, 1)
    right, labelled, answered = total.diagonal(), total.sum(1), total.sum(0)
    values = {}
    with np.errstate(invalid="ignore", divide="ignore"):
        for index in (2, 1):
            shown = each[each[:, index].sum(1) > 0]
            dice = 2 * shown[:, index, index] / (shown[:, index].sum(1) + shown[:, :, index].sum(1))
            values[f"dice_{CLASSES[index]}"] = mean(dice, counted[each[:, index].sum(1) > 0])
            values[f"pooled_dice_{CLASSES[index]}"] = 2 * right[index] / (labelled + answered)[index]
        values["pixel_accuracy"] = right.sum() / total.sum()
        values["mean_pixel_accuracy"] = (right / labelled).mean()
        values["mean_iou"] = (right / (labelled + answered - right)).mean()
    return {name: float(value) for name, value in values.items()}


def summary(groups: Sequence[str], matrices: Sequence[np.ndarray]) -> dict[str, Any]:
    counts = {"images": len(groups), "groups": len(set(groups))}
    return counts | with_intervals(lambda weights: scores(matrices, weights), groups)
