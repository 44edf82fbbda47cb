"""Boxes that can be put right without asking, and those that cannot."""

import shapely

from cytoray.data.samples import Cell, Dataset
from cytoray.errors import counted

POINT_SIDE, POINT_MICRONS = 90, 22.5
_SMALLEST_SIDE, _LARGEST_MICRONS = 2, 500


def box_points(dataset: Dataset) -> None:
    """A point gets the square that CRIC's have. A point or a line that is to be ignored hides a cell on each side."""
    points = cells = 0
    for sample in dataset.samples:
        half = (POINT_MICRONS / sample.mpp if sample.mpp else POINT_SIDE) / 2
        for index, cell in enumerate(sample.cells):
            if isinstance(cell.shape, shapely.Point):
                x, y = cell.box[:2]
                sample.cells[index], points = (
                    cell._replace(box=(x - half, y - half, x + half, y + half), shape=None),
                    points + 1,
                )
        sample.ignored = [shape if shape.area else shape.buffer(2 * half) for shape in sample.ignored]
        cells += len(sample.cells)
    if points:
        dataset.points = points == cells
        dataset.notes.append(f"{points:,} points have boxes of {POINT_MICRONS} µm, or {POINT_SIDE} px without a scale.")


def repair_boxes(dataset: Dataset) -> None:
    clipped, slivers, repeated = [], [], []
    for sample in (sample for sample in dataset.samples if sample.frame != "fractions"):
        width, height = sample.size or (float("inf"), float("inf"))
        kept: dict[tuple[object, ...], Cell] = {}
        for cell in sample.cells:
            x0, y0, x1, y1 = cell.box
            inside = (max(x0, 0), max(y0, 0), min(x1, width), min(y1, height))
            if not min(x1 - x0, y1 - y0) >= _SMALLEST_SIDE:
                slivers.append(cell.place)
            elif min(inside[2] - inside[0], inside[3] - inside[1]) < _SMALLEST_SIDE:
                dataset.problems.append(f"{cell.place} lies outside the image {sample.name}. Correct or remove it.")
            elif sample.scan and max(x1 - x0, y1 - y0) * (sample.mpp or 0) > _LARGEST_MICRONS:
                dataset.problems.append(
                    f"{cell.place} is over {_LARGEST_MICRONS} µm across, and so no cell or cluster. Give it the class "
                    "complete if every abnormal cell in it is marked, and else ignore."
                )
            elif (cell.box, cell.label) in kept:
                repeated.append(cell.place)
            elif dataset.points or inside == cell.box:
                kept[cell.box, cell.label] = cell
            else:
                clipped.append(cell.place)
                kept[cell.box, cell.label] = cell._replace(box=inside)
        sample.cells = [kept[key] for key in sorted(kept)]
    for places, what in (
        (clipped, "Boxes clipped to their image"),
        (slivers, f"Boxes under {_SMALLEST_SIDE} px wide or high left out"),
        (repeated, "Repeated boxes counted once"),
    ):
        dataset.notes += counted(what, [place.rpartition("/")[2] for place in places], "; ")
