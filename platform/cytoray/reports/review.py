"""The label review: a page and tables of the cells whose labels are suspect."""

from collections.abc import Sequence

import numpy as np

from cytoray.data.cells import EDGES, address
from cytoray.data.samples import Dataset, Sample
from cytoray.data.tables import format_table
from cytoray.methods.base import Audit
from cytoray.reports import figures
from cytoray.reports.classification import cell_picture
from cytoray.reports.page import render

_FEWEST_LISTED, _MOST_SHOWN = 50, 300
_COLUMNS = ["rank", "image", *EDGES, "given", "suggested", "doubt", "status", "label"]


def review_files(dataset: Dataset, cells: Sequence[Sample], audit: Audit) -> dict[str, bytes]:
    """The column `label` starts as the given one, so that a table which nobody has edited changes nothing."""
    given = [cell.cells[0].label for cell in cells]
    order = np.lexsort((np.negative(audit.doubt), np.equal(audit.statuses, "typical"))).tolist()
    rows = [
        [
            rank,
            *address(cells[cell]),
            given[cell],
            audit.suggested[cell],
            round(audit.doubt[cell], 4),
            audit.statuses[cell],
            given[cell],
        ]
        for rank, cell in enumerate(order, start=1)
    ]
    count = sum(status != "typical" for status in audit.statuses)
    suspects = rows[: max(count, min(_FEWEST_LISTED, len(rows) // 10))]
    # So that the next round keeps this round's decisions.
    listed = {address(cells[cell]) for cell in order[: len(suspects)]}
    decided = [
        ["", *place, label, "", "", "corrected", label] for place, label in dataset.corrections if place not in listed
    ]
    among = {address(cell) for cell in cells}
    names = list(dataset.class_counts())
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, tuple([names.index(name) for name in labels] for labels in (given, audit.suggested)), 1)
    caption = "SYNTHETIC DATA. " * dataset.synthetic + f"{len(cells):,} cells"
    chart = figures.matrix(counts, ("Given", names), ("Suggested", names), "Suggested classes against labels", caption)
    shown = [
        dict(zip(_COLUMNS, row, strict=True)) | {"picture": cell_picture(cells[cell], dataset.synthetic)}
        for row, cell in zip(suspects[:_MOST_SHOWN], order, strict=False)
    ]
    page = render(
        "review.html",
        title="Label review",
        dataset=dataset,
        cells=len(cells),
        suspects=count,
        shown=shown,
        chart=chart,
    )
    tables = {
        "review.csv": format_table(_COLUMNS, suspects + decided),
        "cells.csv": format_table(_COLUMNS, rows + [row for row in decided if tuple(row[1:6]) not in among]),
    }
    return {"review.html": page, "figures/suggestions.png": chart, **tables}
