"""CellsGD's groups: a class's lineage, crossed with individual or cluster (section 3.3.1)."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from cytoray.data.cells import EDGES
from cytoray.data.nuclei import count_nuclei
from cytoray.data.pixels import read_sample
from cytoray.data.samples import Cell, Dataset, Sample
from cytoray.data.tables import fold, format_table, read_table
from cytoray.errors import UserError

_FORMS = ("individual", "cluster")
_SAME_BOX = 0.51  # The table rounds to whole pixels.


@dataclass(frozen=True)
class Group:
    name: str
    classes: tuple[str, ...]
    cluster: bool | None = None
    """None if it holds both forms."""

    def local_labels(self, classes: Sequence[str]) -> list[list[int]]:
        """What its head calls background and each class, as an individual and as a cluster."""
        numbers = [0] + [self.classes.index(name) + 1 if name in self.classes else 0 for name in classes]
        return [[number * (self.cluster in (None, cluster)) for cluster in (False, True)] for number in numbers]


def form_groups(dataset: Dataset, classes: Sequence[str]) -> tuple[Group, ...]:
    """The groups that have training cells. Classes without a lineage share one group."""
    present = {(cell.label, bool(cell.cluster)) for sample in dataset.part("train") for cell in sample.cells}
    groups = []
    for lineage in dict.fromkeys(dataset.hierarchy[name].lineage for name in classes):
        members = tuple(name for name in classes if dataset.hierarchy[name].lineage == lineage)
        if not lineage:
            groups.append(Group("other", members))
            continue
        for cluster in (False, True):
            if any((name, cluster) in present for name in members):
                groups.append(Group(f"{lineage}_{_FORMS[cluster]}", members, cluster))
    return tuple(groups)


def assign_forms(dataset: Dataset, classes: Sequence[str], corrections: str | None) -> bytes:
    """Marks each cell as individual or cluster, by a corrected table, the annotation, or a count of nuclei.

    Returns the table, for the user to correct.
    """
    corrected = _read_corrections(dataset, corrections) if corrections else {}

    def assign(sample: Sample) -> list[list[object]]:
        rows: list[list[object]] = []
        pixels = None
        for index, cell in enumerate(sample.cells):
            if cell.label not in classes or not dataset.hierarchy[cell.label].lineage:
                continue
            if (sample.name, index) in corrected:
                cluster, basis = corrected[sample.name, index], "table"
            elif cell.cluster is not None:
                cluster, basis = cell.cluster, "annotation"
            else:
                pixels = np.asarray(read_sample(sample)) if pixels is None else pixels
                x0, y0, x1, y1 = map(round, cell.box)
                nuclei = count_nuclei(pixels[y0:y1, x0:x1])
                cluster, basis = nuclei >= 2, f"nuclei counted: {nuclei}"
            sample.cells[index] = cell._replace(cluster=cluster)
            rows.append([sample.name, *map(round, cell.box), cell.label, _FORMS[cluster], basis])
        return rows

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rows = [row for sample_rows in pool.map(assign, dataset.samples) for row in sample_rows]
    return format_table(["image", *EDGES, "label", "form", "basis"], rows)


def _read_corrections(dataset: Dataset, uri: str) -> dict[tuple[str, int], bool]:
    samples = {sample.name.casefold(): sample for sample in dataset.samples}
    corrected = {}
    for row in read_table(uri, ["image", *EDGES, "form"]):
        form, box = fold(row.text("form")), [row.number(edge) for edge in EDGES]
        if form not in _FORMS:
            raise UserError(f"{row.place}: form is {row.get('form')!r}. Write individual or cluster.")
        sample = samples.get(row.text("image").casefold(), Sample(""))
        same = [index for index, cell in enumerate(sample.cells) if _has_box(cell, box)]
        if not same:
            raise UserError(f"{row.place}: the data has no such box on {row.get('image')}. Remove the row.")
        corrected.update({(sample.name, index): form == "cluster" for index in same})
    return corrected


def _has_box(cell: Cell, box: Sequence[float]) -> bool:
    return all(abs(edge - wanted) <= _SAME_BOX for edge, wanted in zip(cell.box, box, strict=True))
