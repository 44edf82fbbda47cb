"""From the U-Net's map to single nuclei, and the rule on their area."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from cytoray.data.hierarchy import NORMAL
from cytoray.data.tables import fold
from cytoray.evaluation.classification import Taxonomy
from cytoray.methods.slide_profile.recipe import Thresholds

_DIAGONALS_TOO = np.ones((3, 3))


def find_nuclei(likely: np.ndarray, smallest: float, waist: float) -> np.ndarray:
    """(nuclei, 5): the box and the area of each body of at least `smallest` pixels. Bodies part at their waists."""
    labels = ndimage.label(likely)[0]
    found = []
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), start=1):
        if (body := labels[rows, columns] == label).sum() < smallest:
            continue
        parts = _parts(ndimage.binary_fill_holes(body), smallest, waist)
        for (down, across), area in zip(ndimage.find_objects(parts), np.bincount(parts.ravel())[1:], strict=True):
            box = np.array([across.start, down.start, across.stop, down.stop]) + [columns.start, rows.start] * 2
            found += [(*box, area)] * bool(area >= smallest)
    return np.array(found, np.float32).reshape(-1, 5)


def _parts(body: np.ndarray, smallest: float, waist: float) -> np.ndarray:
    """A bulge is a part if every way to a thicker one leads through less than `waist` of its own thickness."""
    depth = ndimage.distance_transform_edt(np.pad(body, 1))[1:-1, 1:-1]
    peaks = np.flatnonzero((depth == ndimage.maximum_filter(depth, 3)) & (np.pi * depth**2 >= smallest))
    cores, count = np.zeros(body.shape, int), 0
    for peak in peaks[np.argsort(-depth.flat[peaks], kind="stable")]:
        if not cores.flat[peak]:
            thick = ndimage.label(depth >= waist * depth.flat[peak], _DIAGONALS_TOO)[0]
            if not cores[core := thick == thick.flat[peak]].any():
                cores[core] = count = count + 1
    if count < 2:
        return body.astype(int)
    return cores[tuple(ndimage.distance_transform_edt(cores == 0, return_distances=False, return_indices=True))] * body


def area_rule(probabilities: Tensor, areas: Tensor, taxonomy: Taxonomy, thresholds: Thresholds) -> Tensor:
    """A class for which the nucleus is too small gives its probability to the normal one that looks like it."""
    ruled = probabilities.clone()
    for name, least, likeness in (
        ("HSIL", thresholds.hsil_area, "inflammatory"),
        ("SCC", thresholds.scc_area, "folded"),
    ):
        if (column := _column(taxonomy.finest, name)) is not None:
            moved = ruled[:, column] * (areas < least)
            normal = _column(taxonomy.finest, likeness)
            ruled[:, taxonomy.binary.index(NORMAL) if normal is None else normal] += moved
            ruled[:, column] -= moved
    return ruled


def _column(classes: Sequence[str], name: str) -> int | None:
    return next((column for column, each in enumerate(classes) if fold(each) == fold(name)), None)


def patches(pixels: Tensor, tiles: Tensor, centres: Tensor, side: int) -> Tensor:
    """(cells, side, side, 3), each from its tile of `pixels`, around its x and y."""
    xs, ys = (centres.round().long()[..., None] + torch.arange(side, device=pixels.device) - side // 2).unbind(1)
    return pixels[tiles[:, None, None], ys[:, :, None], xs[:, None]]
