"""Cells that were labelled after a screening. A model chose them, so they join training alone."""

import dataclasses
from collections.abc import Iterable

import shapely

from cytoray import storage
from cytoray.data.coverage import surroundings
from cytoray.data.dataset import Reading, refuse_unsplit, survey
from cytoray.data.groups import relate
from cytoray.data.readers import is_reviewed, reviewed
from cytoray.data.samples import ABNORMAL, Dataset, Sample
from cytoray.errors import UserError, counted

_SAME_CELL = 0.25


def open_additions(uris: Iterable[str], dataset: Dataset, group_by: str | None) -> list[Dataset]:
    """A screening without false alarms leaves a table of hard negatives that is only a header."""
    tables = {uri: is_reviewed(uri) and reviewed.has_no_rows(uri) for uri in map(_existing, uris)}
    dataset.notes += counted("Tables without rows add nothing", [uri for uri, is_empty in tables.items() if is_empty])
    return [open_addition(uri, dataset, group_by) for uri, is_empty in tables.items() if not is_empty]


def _existing(uri: str) -> str:
    storage.check_exists(uri := storage.absolute(uri))
    return uri


def open_addition(uri: str, dataset: Dataset, group_by: str | None) -> Dataset:
    """With the classes of `dataset`, and the patients that it knows of."""
    # A one-class model's finding, accepted as it is, has no class to train on.
    hierarchy = dataclasses.replace(dataset.hierarchy, regions=(*dataset.hierarchy.regions, ("ignore", ABNORMAL)))
    added = refuse_unsplit(survey(uri, Reading(), hierarchy))
    added.samples = [sample for sample in added.samples if sample.cells]
    if not added.samples or (added.samples[0].mpp is None) != (dataset.samples[0].mpp is None):
        raise UserError(f"--add {uri} must mark cells, on images that state their scale if and only if --data's do.")
    known = {sample.content: sample for sample in dataset.samples}
    for sample in added.samples:
        if twin := known.get(sample.content):
            sample.sources, sample.guessed = (*sample.sources, *twin.sources), twin.guessed
            sample.attributes = twin.attributes
    relate(added, dataset, group_by)
    return added


def absorb(samples: list[Sample], added: Dataset) -> None:
    """Moves added cells into the samples that are the same image, in place of the cells that they cover."""
    same = {sample.content: sample for sample in samples if sample.tile is None}
    for new in added.samples:
        if old := same.get(new.content):
            drawn = shapely.box(*new.boxes().T)
            shared = shapely.area(shapely.intersection(shapely.box(*old.boxes().T)[:, None], drawn))
            covered = (shared > _SAME_CELL * shapely.area(drawn)) & (shared == shared.max(0, initial=0))
            old.cells = [cell for cell, gone in zip(old.cells, covered.any(1), strict=True) if not gone] + new.cells
            old.ignored = old.ignored + new.ignored
            old.complete = old.complete + surroundings(new) if old.complete else []
            old.coverage = "around" if old.coverage == "unmarked" else old.coverage
    added.samples = [dataclasses.replace(sample, label=None) for sample in added.samples if sample.content not in same]
