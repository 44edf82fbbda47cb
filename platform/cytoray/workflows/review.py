"""`review`: the cells whose labels are suspect, without training a model."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cytoray import storage
from cytoray.data.cells import cut_cells, keep_labelled_cells, relabel
from cytoray.data.dataset import Reading, refuse_unsplit, survey
from cytoray.methods import get_method
from cytoray.methods.lcc.method import review_labels
from cytoray.reports.review import review_files
from cytoray.training.hardware import local_device
from cytoray.workflows.choose_recipe import choose_recipe
from cytoray.workflows.lineage import adopt_encoder
from cytoray.workflows.output import output_folder, write_files
from cytoray.workflows.preparation import as_fields
from cytoray.workflows.progress import Display


@dataclass(frozen=True)
class ReviewResult:
    out: str
    cells: int
    suspects: int
    notes: list[str]


def review(
    data: str | Path,
    out: str | Path,
    *,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    labels: str | Path | None = None,
    format: str | None = None,
    hierarchy: str | None = None,
    group_by: str | None = None,
    mpp: float | None = None,
    quiet: bool = False,
) -> ReviewResult:
    """Writes `review.html`, `review.csv` and `cells.csv` for all cells. `recipe` and `settings` are LCC-Net's."""
    with Display(quiet) as display, contextlib.ExitStack() as stack:
        root, folder = storage.absolute(storage.home()), output_folder(out)
        chosen = choose_recipe(get_method("lcc"), recipe, settings or {}, lambda: local_device().type == "cuda")[1]
        chosen = adopt_encoder(chosen, root)[0]
        display.doing("Reading the data")
        dataset = refuse_unsplit(survey(str(data), Reading(format, hierarchy, group_by, mpp)))
        keep_labelled_cells(dataset)
        dataset = as_fields(dataset, root, stack, display)
        cut_cells(dataset)
        for cell in dataset.samples:
            cell.split = "train"
        if labels is not None:
            relabel(dataset, str(labels))
        audit = review_labels(chosen, dataset, lambda done: display.advance("Looking", done, len(dataset.samples)))
        write_files(folder, review_files(dataset, dataset.samples, audit))
    caveat = "Test cells are among these. Accepting suggestions for them unseen would flatter every model's figures."
    return ReviewResult(
        folder, len(dataset.samples), sum(each != "typical" for each in audit.statuses), [*dataset.notes, caveat]
    )
