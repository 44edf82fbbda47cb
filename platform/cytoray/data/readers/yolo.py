"""YOLO: one text file per image, in fractions of its sides, and the classes' names in a file of their own."""

import re
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from cytoray import storage
from cytoray.data.readers import shapes
from cytoray.data.readers.documents import laid_out_as
from cytoray.data.readers.split_lists import listed_splits
from cytoray.data.samples import SPLITS, Annotations, Cell, Sample, Split, split_named
from cytoray.errors import UserError
from cytoray.recipes import is_recipe_file, parse_yaml
from cytoray.slides.files import is_picture, stem

_ROW = re.compile(r"\s*\d+(?:[ \t]+-?[\d.,]+(?:[eE]-?\d+)?){4}")
_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "labels.txt")


def claims(uri: str, start: str) -> bool:
    if is_recipe_file(uri):
        return re.search(r"^names *:", start, re.MULTILINE) is not None
    return uri.lower().endswith(".txt") and _ROW.match(start) is not None


def read(documents: list[str], files: list[str]) -> Annotations:
    configurations = [uri for uri in documents if is_recipe_file(uri)] or [
        uri for uri in files if is_recipe_file(uri) and claims(uri, storage.read_text(uri))
    ]
    if len(configurations) > 1:
        raise UserError(f"{' and '.join(configurations[:2])} both describe YOLO data. Name the one to use.")
    annotations, settings = Annotations("YOLO", []), {}
    for uri in configurations:
        with laid_out_as("YOLO's data.yaml", uri):
            settings = dict(parse_yaml(storage.read_text(uri), uri))
            settings["names"] = _numbered(settings["names"])
    names = _names(settings.get("names"), files, annotations.notes)
    stems, listed = {stem(file) for file in files if is_picture(file)}, _listed_splits(settings, files)
    claimed = set(documents)
    for uri in files:
        path = PurePosixPath(uri)
        # An empty file says that its image holds no object.
        labels = uri in claimed or stem(path.stem) in stems or path.parent.parent.name == "labels"
        if path.suffix.lower() == ".txt" and labels and path.name.lower() not in _NAME_FILES:
            lines = enumerate(storage.read_text(uri).splitlines(), start=1)
            poses = "kpt_shape" in settings
            cells = [_cell(line, names, poses, f"{uri}, line {number}") for number, line in lines if line.strip()]
            split = listed.get(stem(path.stem)) or _split_of(path)
            annotations.samples.append(Sample(path.stem, cells, uri, split=split, frame="fractions"))
    present = {sample.split for sample in annotations.samples}
    if absent := [split for split in SPLITS if settings.get(split) and split not in present]:
        annotations.notes.append(f"The YAML file lists splits that are not there: {', '.join(absent)}.")
    annotations.declared_classes = tuple(names.values())
    return annotations


def _numbered(names: Any) -> dict[int, str]:
    numbered = names if isinstance(names, dict) else dict(enumerate(names))
    if isinstance(names, str) or not all(isinstance(name, str | int) for name in numbered.values()):
        raise ValueError("names must be a list of words")
    return {int(number): str(name).strip() for number, name in numbered.items()}


def _names(stated: dict[int, str] | None, files: list[str], notes: list[str]) -> dict[int, str]:
    """The YAML file decides, as it does for YOLO's own training."""
    lists = {
        uri: _numbered(storage.read_text(uri).strip().splitlines())
        for uri in files
        if uri.rpartition("/")[2].lower() in _NAME_FILES
    }
    names = stated or next(iter(lists.values()), None)
    if not names:
        raise UserError("The YOLO labels have numbers but no names. Put a data.yaml or a classes.txt beside them.")
    for uri, others in lists.items():
        if others != names and not stated:
            raise UserError(f"{uri} and {next(iter(lists))} name different classes. Make them agree.")
        if others != names:
            notes.append(f"The classes are the YAML file's, though another file disagrees: {uri}.")
    return names


def _listed_splits(settings: dict[str, Any], files: list[str]) -> dict[str, Split]:
    """From `train: train.txt`, a list of images."""
    lists = {split: PurePosixPath(name).name for split in SPLITS if isinstance(name := settings.get(split), str)}
    return listed_splits(
        {
            uri: split
            for split, name in lists.items()
            for uri in files
            if name.endswith(".txt") and uri.endswith(f"/{name}")
        }
    )


def _split_of(path: PurePosixPath) -> Split | None:
    """`labels/val/a.txt` or `val/labels/a.txt`, and no folder further up, which may be called anything."""
    parent, above = path.parent.name, path.parent.parent.name
    return split_named(above if parent.lower() == "labels" else parent if above.lower() == "labels" else "")


def _cell(line: str, names: dict[int, str], poses: bool, place: str) -> Cell:
    with laid_out_as("YOLO labels", place):
        number, *values = line.split()
        if int(number) not in names:
            raise UserError(f"{place}: class {number} is not among the {len(names)} that have names. Add it there.")
        is_box = len(values) in (4, 5) or poses  # A fifth value is a confidence.
        points = shapes.coordinates(values[:4] if is_box else values)
        if np.abs(points).max() > 2:
            raise UserError(f"{place} is in pixels. YOLO's coordinates are fractions of the image, from 0 to 1.")
        if len(points) < 3 and not is_box:
            raise ValueError("a row has a class and then four numbers, or three or more points")
        if is_box:
            return shapes.rectangle(points[0] + [[-0.5], [0.5]] * points[1], names[int(number)], place)
        return shapes.outlined(shapes.polygon(points), names[int(number)], place)
