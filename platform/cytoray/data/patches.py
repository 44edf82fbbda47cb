"""Squares of one size in µm around the nuclei of labelled cells."""

import dataclasses

import numpy as np
import shapely

from cytoray.data.repairs import POINT_MICRONS
from cytoray.data.samples import Cell, Dataset, Sample


def nuclei_of(cell: Cell) -> np.ndarray:
    """(nuclei, 2): the centre of each that is outlined, or else of the box."""
    if cell.nucleus is None or cell.nucleus.is_empty:
        return np.reshape(cell.box, (2, 2)).mean(0, keepdims=True)
    return shapely.get_coordinates(shapely.centroid(shapely.get_parts(cell.nucleus)))


def marks_nucleus(cell: Cell, mpp: float) -> bool:
    """Whether its centre is a nucleus's: it is a point's square, or a finding that a reader accepted."""
    return bool(np.allclose(np.diff(np.reshape(cell.box, (2, 2)), axis=0) * mpp, POINT_MICRONS, atol=2 * mpp))


def around_nuclei(dataset: Dataset, microns: float) -> Dataset:
    """One sample per nucleus. Images are mixed, so that each worker gets some of each class."""
    assert dataset.mpp
    side, patches = max(2, round(microns / dataset.mpp)), []
    for sample in sorted(dataset.samples, key=lambda sample: sample.content):
        nuclei = [(cell, centre) for cell in sample.cells for centre in nuclei_of(cell)]
        others = np.reshape(sample.tile.neighbours if sample.tile else (), (-1, 2, 2)).mean(1)
        centres = np.vstack([others, *(centre for _, centre in nuclei)])
        for number, (cell, centre) in enumerate(nuclei):
            x, y = (centre - side / 2).round().astype(int).tolist()
            near = centres[(abs(centres - centre) < side).all(1)] - (x, y)
            patch = dataclasses.replace(
                _as_cell(sample, cell, side), name=f"{sample.name}#{number}", crop=(x, y, x + side, y + side),
                mpp=dataset.mpp, grades=dataset.hierarchy[cell.label].grades,
                marks=tuple(map(tuple, near.round(1).tolist())) if marks_nucleus(cell, dataset.mpp) else (),
            )  # fmt: skip
            patches.append(patch)
    return dataclasses.replace(dataset, samples=patches)


def _as_cell(sample: Sample, cell: Cell, side: int) -> Sample:
    return dataclasses.replace(
        sample, size=(side, side), label=cell.label, cells=[Cell((0, 0, side, side), cell.label, cell.place)],
        tile=sample.tile and sample.tile._replace(neighbours=()), mask=None,
    )  # fmt: skip
