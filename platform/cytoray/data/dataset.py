"""From a path to a checked data set."""

import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import PurePosixPath

from cytoray import storage
from cytoray.data import images
from cytoray.data.groups import assign_groups
from cytoray.data.hierarchy import Hierarchy, choose_hierarchy, load_hierarchy
from cytoray.data.readers import read_annotations
from cytoray.data.samples import Annotations, Cell, Dataset, Sample
from cytoray.data.tables import fold
from cytoray.errors import UserError, some

_SMALLEST_SIDE = 2


def open_dataset(uri: str, hierarchy: str | None = None, group_by: str | None = None) -> Dataset:
    """Reads annotations, and decodes every image once to find damage early. Any problem is an error."""
    dataset = survey(uri, hierarchy, group_by)
    if dataset.problems:
        raise UserError(some(dataset.problems, shown=5, separator="\n"))
    return dataset


def survey(uri: str, hierarchy: str | None = None, group_by: str | None = None) -> Dataset:
    """Like `open_dataset`, but lists the problems instead of stopping at them."""
    uri = storage.absolute(uri)
    if not storage.exists(uri):
        raise UserError(f"{uri} does not exist. Check the path; a submitted job looks for it on the head node.")
    files = storage.list_files(_root(uri))
    annotations = read_annotations(uri, files)
    dataset = _name_classes(uri, annotations, load_hierarchy(hierarchy) if hierarchy else None)
    _find_images(dataset, [file for file in files if images.is_image(file)])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        dataset.problems += filter(None, pool.map(_check_image, dataset.samples))
    dataset.listed = dataset.class_counts()
    _repair_boxes(dataset)
    assign_groups(dataset, group_by)
    return dataset


def _root(uri: str) -> str:
    """The folder under which the images are looked for."""
    if not storage.is_file(uri):
        return uri
    folder = uri.rpartition("/")[0]
    parent, _, name = folder.rpartition("/")
    return parent if name.casefold() in ("annotations", "annotation", "labels") else folder


def _name_classes(uri: str, annotations: Annotations, given: Hierarchy | None) -> Dataset:
    first_use: dict[str, str] = {}
    for sample in annotations.samples:
        for cell in sample.cells:
            first_use.setdefault(cell.label, cell.place)
    hierarchy = choose_hierarchy(first_use, given)
    names = {label: hierarchy[label].name for label in first_use}
    for sample in annotations.samples:
        sample.cells = [cell._replace(label=names[cell.label]) for cell in sample.cells]
    dataset = Dataset(
        uri,
        annotations.format,
        annotations.samples,
        hierarchy,
        annotations.points,
        annotations.mpp,
        annotations.synthetic,
    )
    used = {fold(label) for label in first_use}
    if unused := [label for label in dict.fromkeys(annotations.declared_classes) if fold(label) not in used]:
        dataset.notes.append(f"No examples of {', '.join(unused)}: declared in the annotations, and left out.")
    return dataset


def _find_images(dataset: Dataset, files: list[str]) -> None:
    by_stem = defaultdict(list)
    for file in files:
        by_stem[PurePosixPath(file).stem.casefold()].append(file)
    missing, claimed = [], dict[str, Sample]()
    for sample in dataset.samples:
        wanted = PurePosixPath(sample.name.replace("\\", "/").casefold())
        candidates = by_stem.get(wanted.stem if images.is_image(wanted.name) else wanted.name, [])
        ranks = [_likeness(file, wanted, sample) for file in candidates]
        best = [file for file, rank in zip(candidates, ranks, strict=True) if rank == max(ranks)]
        if not best:
            missing.append(sample)
        elif len(best) > 1:
            dataset.problems.append(f"{sample.origin}: {sample.name} could be {some(best)}. Give its folder too.")
        elif claimed.setdefault(best[0], sample) is not sample:
            dataset.problems.append(
                f"{best[0]} is listed twice, in {claimed[best[0]].origin} and {sample.origin}. Keep one entry."
            )
        else:
            sample.uri = best[0]
            sample.name = best[0].removeprefix(_root(dataset.uri) + "/")
    if missing:
        dataset.problems.append(
            f"{missing[0].origin} names images that are not under {_root(dataset.uri)}: "
            f"{some([sample.name for sample in missing])}. Add them, or remove their annotations."
        )
    unlisted = [file.rpartition("/")[2] for file in files if file not in claimed]
    if unlisted and not storage.is_file(dataset.uri):
        dataset.notes.append(f"Left out, since no annotation file names them: {some(unlisted)}.")


def _likeness(file: str, wanted: PurePosixPath, sample: Sample) -> tuple[int, int, int, bool]:
    """Ranks files of one name: by the folders given, by nearness to the annotation file, then by its split."""
    parts, origin = PurePosixPath(file.casefold()).parts, PurePosixPath(sample.origin.casefold())
    return (
        _shared_start(parts[-2::-1], wanted.parts[-2::-1]),
        _shared_start(parts, origin.parts),
        len(parts) > 1 and parts[-2] in origin.stem,
        parts[-1] == wanted.name,
    )


def _shared_start(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))


def _check_image(sample: Sample) -> str | None:
    if sample.uri is None:
        return None
    try:
        content = storage.read_bytes(sample.uri)
        image = images.decode(content, sample.uri)
    except UserError as error:
        return str(error)
    sample.content = storage.digest(content)
    shown = images.upright_size(image)
    if sample.size not in (None, shown, image.size):
        return (
            f"{sample.uri} is {shown[0]} × {shown[1]} px, but {sample.origin} says "
            f"{' × '.join(map(str, sample.size or ()))}, so its boxes would not fit. "
            "Use the image that was annotated, or rescale the annotations."
        )
    sample.upright = sample.size in (None, shown)
    sample.size = sample.size or shown
    return None


def _repair_boxes(dataset: Dataset) -> None:
    clipped, slivers, repeated = [], [], []
    for sample in dataset.samples:
        width, height = sample.size or (float("inf"), float("inf"))
        kept: dict[tuple[object, ...], Cell] = {}
        for cell in sample.cells:
            x0, y0, x1, y1 = cell.box
            inside = (max(x0, 0), max(y0, 0), min(x1, width), min(y1, height))
            if min(x1 - x0, y1 - y0) < _SMALLEST_SIDE:
                slivers.append(cell.place)
            elif min(inside[2] - inside[0], inside[3] - inside[1]) < _SMALLEST_SIDE:
                dataset.problems.append(f"{cell.place} lies outside the image {sample.name}. Correct or remove it.")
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
        if places:
            short = [place.rpartition("/")[2] for place in places]
            dataset.notes.append(f"{what} ({len(places)}): {some(short, separator='; ')}.")
    dataset.samples.sort(key=lambda sample: sample.name)
