"""`inspect`: what a data set or a slide holds, and what is wrong with it."""

import copy
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from cytoray import storage as files
from cytoray.data.coverage import keep_marked
from cytoray.data.dataset import Reading, all_problems, survey
from cytoray.data.samples import Dataset, Sample
from cytoray.data.splits import assign_splits, ledger_of
from cytoray.data.tile_store import is_store, pseudonym
from cytoray.errors import UserError
from cytoray.reports.contact_sheet import draw_contact_sheet
from cytoray.slides.files import is_picture, open_slide
from cytoray.workflows.output import output_folder
from cytoray.workflows.progress import Display

CONTACT_SHEET = "contact_sheet.jpg"


def inspect(
    path: str | Path,
    *,
    out: str | Path | None = None,
    storage: str | Path | None = None,
    format: str | None = None,
    hierarchy: str | None = None,
    group_by: str | None = None,
    mpp: float | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Counts of `images`, `objects` and `classes`, with `problems` that would stop training and `notes` on repairs.

    The counts are of what the annotations list, so a file without its images is enough for them. `splits` are those
    that training would use. One slide or image also gives `width`, `height` and `mpp`. `out` gets a contact sheet.
    """
    with Display(quiet) as display:
        display.doing("Reading the data")
        dataset = survey(str(path), Reading(format, hierarchy, group_by, mpp))
    pictures = {sample.picture: sample for sample in dataset.samples}.values()
    found = dataset.describe()
    classes = dataset.listed or found["labels"]
    found |= {"objects": sum(classes.values()), "classes": classes}
    columns = sorted({column for sample in pictures for column in sample.attributes})
    found |= {
        "slides": sum(bool(sample.scan) for sample in pictures),
        "scales": sorted({round(sample.mpp, 4) for sample in pictures if sample.mpp}),
        "box_sides": _box_sides(dataset),
        "coverage": dict(Counter(sample.coverage for sample in pictures)),
        "columns": {name: dict(Counter(sample.attributes.get(name, "") for sample in pictures)) for name in columns},
        "leaks": dataset.leaks,
        "problems": all_problems(dataset),
        "notes": dataset.notes,
    }
    if len(pictures) == 1 and _is_one_picture(dataset):
        found |= _describe_slide(dataset.samples[0], mpp)
    elif len(pictures) > 1 and not dataset.leaks:
        found |= _foresee_splits(dataset, files.absolute(files.home() if storage is None else storage))
    if out is not None and (sheet := draw_contact_sheet(dataset)):
        found["contact_sheet"] = f"{output_folder(out)}/{CONTACT_SHEET}"
        files.write_bytes(found["contact_sheet"], sheet)
    return found


def _is_one_picture(dataset: Dataset) -> bool:
    uri = dataset.samples[0].uri or ""
    return is_picture(dataset.uri) or (uri.lower().endswith(".dcm") and not is_store(dataset.uri))


def _describe_slide(sample: Sample, given: float | None) -> dict[str, Any]:
    with open_slide(sample.uri or "") as slide:
        width, height = slide.size
        described = {"format": slide.format, "width": width, "height": height, "mpp": slide.mpp or given}
        return described | {"levels": [level._asdict() for level in slide.levels], "id": pseudonym(sample.content)}


def _box_sides(dataset: Dataset) -> dict[str, dict[str, float]]:
    """Per class, the square root of a box's area in its image's pixels."""
    sides: dict[str, list[float]] = {name: [] for name in dataset.class_counts()}
    for sample in (sample for sample in dataset.samples if sample.frame != "fractions"):
        for (x0, y0, x1, y1), label, *_ in sample.cells:
            sides[label].append(((x1 - x0) * (y1 - y0)) ** 0.5)
    return {
        name: dict(zip(("least", "median", "most"), np.percentile(values, [0, 50, 100]).round(1).tolist(), strict=True))
        for name, values in sides.items()
        if values
    }


def _foresee_splits(dataset: Dataset, root: str) -> dict[str, Any]:
    """Nothing is stored, and `dataset` keeps its samples."""
    trial = copy.copy(dataset)
    trial.samples = [copy.copy(sample) for sample in dataset.samples]
    try:
        if dataset.listed:
            keep_marked(trial)
        assign_splits(trial, ledger_of(root, None), remember=False)
    except UserError as error:
        dataset.notes.append(f"Too little to train on: {error}")
        return {}
    return {"splits": trial.describe()["splits"]}
