"""One sample per cell, for classifiers, and tables that name cells."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cytoray.data.hierarchy import region_role
from cytoray.data.samples import Cell, Dataset, Sample
from cytoray.data.tables import Row, read_table
from cytoray.errors import UserError, counted, suggest

EDGES = ("x0", "y0", "x1", "y1")


def keep_labelled_cells(dataset: Dataset) -> None:
    """Where cells are marked within images, an image's own label names no cell. Otherwise each image is one."""
    boxed = any(sample.cells for sample in dataset.samples)
    kept = [sample for sample in dataset.samples if sample.cells or (sample.label and not boxed and not sample.scan)]
    if not kept:
        raise UserError(
            f"{dataset.uri} labels no cell. Put images of single cells in a folder per class, or mark cells."
        )
    left_out = {sample.picture for sample in dataset.samples} - {sample.picture for sample in kept}
    dataset.samples = kept
    dataset.notes += counted("Left out, since they have no labelled cell", sorted(left_out))


def cut_cells(dataset: Dataset) -> None:
    """Each sample then has one cell, which covers it. Images are mixed, so that each worker gets some of each class."""
    images = sorted(dataset.samples, key=lambda sample: sample.content)
    dataset.samples = [_graded(cell, cell.label or "", dataset) for sample in images for cell in cells_of(sample)]


def address(sample: Sample) -> tuple[Any, ...]:
    """What a table calls a cell: its image or its slide's id, and its box in that unless it is the whole image."""
    if sample.crop is None:
        return sample.name, "", "", "", ""
    corner, zoom = (sample.tile.corner, sample.tile.zoom) if sample.tile else ((0, 0), 1)
    return sample.picture, *(round((edge + start) / zoom) for edge, start in zip(sample.crop, corner * 2, strict=True))


def find_cells(samples: Sequence[Sample], table: str, columns: Sequence[str] = ()) -> Iterator[tuple[Row, list[int]]]:
    """Each row, with the positions of the samples that it names."""
    by_address = defaultdict(list)
    for index, (image, *box) in enumerate(map(address, samples)):
        by_address[image.casefold(), *box].append(index)
    for row in read_table(table, ["image", *columns]):
        box = [round(row.number(edge)) if row.get("x0") else "" for edge in EDGES]
        yield row, by_address.get((row.text("image").replace("\\", "/").casefold(), *box), [])


def require_cells(
    samples: Sequence[Sample], table: str, columns: Sequence[str] = ()
) -> Iterator[tuple[Row, list[int]]]:
    """Like `find_cells`, but a row that names no cell is an error."""
    for row, found in find_cells(samples, table, columns):
        if not found:
            raise UserError(f"{row.place}: the data has no such cell on {row.get('image')}. Correct or remove the row.")
        yield row, found


def relabel(dataset: Dataset, table: str) -> None:
    """Takes each cell's class from the table's column `label`. `ignore` leaves the cell out."""
    labels: dict[int, str | None] = {}
    for row, found in require_cells(dataset.samples, table, ["label"]):
        entry = dataset.hierarchy.find(row.text("label"))
        if entry is None and region_role(row.text("label")) != "ignore":
            names = [*(entry.name for entry in dataset.hierarchy.classes), "ignore"]
            raise UserError(f"{row.place}: {row.get('label')!r} is no class. {suggest(row.text('label'), names)}")
        label = entry.name if entry else None
        if any(labels.setdefault(index, label) != label for index in found):
            raise UserError(f"{row.place} gives a cell another label than an earlier row. Keep one.")
    changed = {index: label for index, label in labels.items() if label != dataset.samples[index].label}
    for index, label in changed.items():
        dataset.corrections.append((address(dataset.samples[index]), label or "ignore"))
        _graded(dataset.samples[index], label, dataset)
    held_out = sum(dataset.samples[index].split in ("val", "test") for index in changed)
    dataset.samples = [sample for sample in dataset.samples if sample.label]
    dataset.notes.append(
        f"--labels changes or leaves out {len(changed):,} cells, {held_out:,} of them in validation or test."
    )


def group_folds(samples: Sequence[Sample], count: int) -> np.ndarray:
    """Each sample's fold. Groups go, the rarest class first, to the fold that has the least of their classes."""
    names, group_of = np.unique([sample.group for sample in samples], return_inverse=True)
    label_of = np.unique([sample.label or "" for sample in samples], return_inverse=True)[1]
    shares = np.zeros((len(names), label_of.max() + 1))
    np.add.at(shares, (group_of, label_of), 1 / np.bincount(label_of)[label_of])
    filled, fold_of = np.zeros((count, shares.shape[1])), np.zeros(len(names), int)
    for group in np.argsort(-shares.max(1), kind="stable"):
        fold_of[group] = np.lexsort((filled.sum(1), filled @ shares[group]))[0]
        filled[fold_of[group]] += shares[group]
    return fold_of[group_of]


def _graded(cell: Sample, label: str | None, dataset: Dataset) -> Sample:
    entry = dataset.hierarchy.find(label or "")
    cell.label, cell.cells = label, [cell.cells[0]._replace(label=label or "")]
    cell.grades = entry.grades if entry else ()
    return cell


def cells_of(sample: Sample) -> Iterator[Sample]:
    assert sample.size
    extents = np.diff(sample.boxes().reshape(-1, 2, 2), axis=1).prod(2)
    outlines_itself = (
        len(extents) == 1 and sample.label == sample.cells[0].label and extents.sum() > np.prod(sample.size) / 4
    )
    if sample.label and not sample.scan and (not sample.cells or outlines_itself):
        yield dataclasses.replace(sample, cells=[Cell((0, 0, *sample.size), sample.label, sample.name)])
        return
    tile = sample.tile and sample.tile._replace(neighbours=())
    for number, cell in enumerate(sample.cells):
        x0, y0, x1, y1 = (round(edge) for edge in cell.box)
        size = max(1, x1 - x0), max(1, y1 - y0)
        yield dataclasses.replace(
            sample, name=f"{sample.name}#{number}", size=size, crop=(x0, y0, x0 + size[0], y0 + size[1]), tile=tile,
            label=cell.label, cells=[Cell((0, 0, *size), cell.label, cell.place)], mask=None,
        )  # fmt: skip
