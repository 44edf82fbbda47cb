"""Which parts of an image may teach a detector what background is. An unmarked lesion must lie in none of them."""

from collections import defaultdict
from itertools import chain, zip_longest

import numpy as np
import shapely

from cytoray import storage
from cytoray.data.samples import Dataset, Sample
from cytoray.errors import UserError, counted

AROUND_MICRONS = 64
_EMPTY_PER_MARKED = 2


def settle_coverage(dataset: Dataset) -> None:
    outside, contradicted = [], []
    for sample in dataset.samples:
        negative = dataset.is_normal(sample.label)
        if negative:
            contradicted += [(sample, cell) for cell in sample.cells if not dataset.is_normal(cell.label)][:1]
        if sample.complete or sample.ignored:
            centres = shapely.points(sample.boxes().reshape(-1, 2, 2).mean(1))
            inside = ~shapely.intersects(shapely.union_all(sample.ignored), centres)
            if sample.complete and not negative:
                inside &= shapely.intersects(shapely.union_all(sample.complete), centres)
            dropped = [cell for cell, kept in zip(sample.cells, inside, strict=True) if not kept]
            outside += [cell.place.rpartition("/")[2] for cell in dropped]
            # Part of such a cell may reach into a region that is in use.
            sample.ignored += [shapely.box(*cell.box) for cell in dropped if not dataset.is_normal(cell.label)]
            sample.cells = [cell for cell, kept in zip(sample.cells, inside, strict=True) if kept]
        if negative:
            sample.coverage = "whole"
        elif sample.complete:
            sample.coverage = "complete"
        elif sample.scan:
            sample.coverage = "around" if sample.cells else "unmarked"
        elif sample.label and not sample.cells:
            sample.coverage = "unmarked"
    dataset.notes += counted("Cells outside the complete regions, or in ignored ones, left out", outside, "; ")
    dataset.problems += [
        f"{sample.name} is declared {sample.label}, but {cell.place} is {cell.label}. Correct one of them."
        for sample, cell in contradicted
    ]


def coverage_notes(dataset: Dataset) -> list[str]:
    partial = list(dict.fromkeys(sample.picture for sample in dataset.samples if sample.coverage == "around"))
    return counted(
        f"Slides that have no region marked complete and are not declared negative are used only within "
        f"{AROUND_MICRONS} µm of their annotations, so figures on them understate false alarms",
        partial,
    )


def surroundings(sample: Sample) -> list[shapely.Geometry]:
    return list(shapely.box(*(sample.boxes() + np.array([-1, -1, 1, 1]) * AROUND_MICRONS / (sample.mpp or 1)).T))


def usable_region(sample: Sample) -> shapely.Geometry | None:
    """None if it is the whole image. A cell that counts is in it whole, even where it crosses a region's edge."""
    assert sample.size
    if sample.coverage in ("whole", "unmarked") and not sample.ignored:
        return None
    boxes, parts = sample.boxes(), [shapely.box(0, 0, *sample.size)]
    if sample.coverage == "complete":
        parts = sample.complete
    elif sample.coverage == "around":
        parts = surroundings(sample)
    region = shapely.difference(shapely.union_all(parts), shapely.union_all([shapely.Polygon(), *sample.ignored]))
    return shapely.union_all([region, *shapely.box(*boxes.T)])


def keep_marked(dataset: Dataset) -> None:
    """Leaves out what a detector can neither learn from nor be scored on."""
    if not any(sample.cells for sample in dataset.samples) and any(s.coverage == "unmarked" for s in dataset.samples):
        raise UserError(
            f"{dataset.uri} ({dataset.format}) marks no cell within an image, and a detector needs boxes, outlines or "
            "points. Put the annotation files beside the images, under the same names."
        )
    unmarked = list(dict.fromkeys(sample.picture for sample in dataset.samples if sample.coverage == "unmarked"))
    dataset.samples = [sample for sample in dataset.samples if sample.coverage != "unmarked"]
    dataset.notes += counted("Left out, since they have no annotations and are not declared negative", unmarked)


def thin_empty_tiles(dataset: Dataset) -> None:
    """One negative slide has thousands of tiles, which would drown the marked ones. Scoring keeps them all."""
    training, empty = dataset.part("train"), defaultdict(list)
    for sample in sorted(training, key=lambda sample: storage.digest(sample.name.encode())):
        if sample.tile and sample.scan and not sample.cells:
            empty[sample.picture].append(sample.name)
    in_turn = [name for name in chain.from_iterable(zip_longest(*empty.values())) if name]
    wanted = max(len(empty), _EMPTY_PER_MARKED * sum(bool(sample.cells) for sample in training))
    if spare := set(in_turn[wanted:]):
        dataset.samples = [sample for sample in dataset.samples if sample.name not in spare]
        dataset.notes.append(
            f"Training uses {wanted:,} of its {len(in_turn):,} tiles without annotations, from every slide."
        )
