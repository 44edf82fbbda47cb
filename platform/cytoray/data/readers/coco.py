"""COCO detection files, one for all images or one per split."""

from pathlib import PurePosixPath
from typing import Any

import shapely

from cytoray import storage
from cytoray.data.readers import shapes
from cytoray.data.readers.documents import laid_out_as, read_json
from cytoray.data.samples import Annotations, Cell, Sample, sources_in, split_named
from cytoray.data.tables import parse_number
from cytoray.errors import UserError


def claims(uri: str, _start: str) -> bool:
    if not uri.lower().endswith(".json"):
        return False
    content = storage.read_bytes(uri).replace(b"\0", b"")
    return b'"file_name"' in content and b'"images"' in content


def read(documents: list[str], _files: list[str]) -> Annotations:
    annotations = Annotations("COCO", [])
    for uri in documents:
        document = read_json(uri)
        with laid_out_as("COCO", uri):
            samples, classes = _read_document(uri, document)
            info = document.get("info") or {}
            annotations.synthetic |= bool(info.get("synthetic"))
            annotations.mpp = parse_number(info["mpp"], uri, "info.mpp") if info.get("mpp") else annotations.mpp
        path = PurePosixPath(uri)
        for sample in samples:
            sample.origin = uri
            if len(documents) > 1:
                sample.split = split_named(path.stem) or split_named(path.parent.name)
        annotations.samples += samples
        annotations.declared_classes += classes
    return annotations


def _read_document(uri: str, document: dict[str, Any]) -> tuple[list[Sample], tuple[str, ...]]:
    classes = {str(category["id"]): str(category["name"]).strip() for category in document["categories"]}
    samples: dict[str, Sample] = {}
    for image in document["images"]:
        place = f"{uri}, image {image['id']}"
        if str(image["id"]) in samples:
            raise UserError(f"{place}: two images have this id. Give each its own.")
        width, height = (int(parse_number(image.get(side) or 0, place, side)) for side in ("width", "height"))
        size = (width, height) if width and height else None
        samples[str(image["id"])] = Sample(image["file_name"].strip(), size=size, sources=sources_in(image))
    entries = document["annotations"]
    outlines, nuclei = (_outlines([entry.get(key) for entry in entries]) for key in ("segmentation", "nuclei"))
    for number, (entry, outline, nucleus) in enumerate(zip(entries, outlines, nuclei, strict=True), start=1):
        place = f"{uri}, annotation {entry.get('id', number)}"
        for key, known, section in (("image_id", samples, "images"), ("category_id", classes, "categories")):
            if str(entry.get(key)) not in known:
                raise UserError(f"{place}: {key} {entry.get(key)} is not among the {section}. Add it there.")
        if not isinstance(entry.get("bbox"), list) or len(entry["bbox"]) != 4:
            raise UserError(f"{place}: bbox must be [x, y, width, height]. Correct or remove it.")
        x, y, box_width, box_height = (parse_number(value, place, "bbox") for value in entry["bbox"])
        said = entry.get("cluster", (entry.get("attributes") or {}).get("cluster", entry.get("iscrowd") or None))
        cluster = None if said is None else str(said).casefold() in ("1", "true", "yes")
        box, label = (x, y, x + box_width, y + box_height), classes[str(entry["category_id"])]
        cell = Cell(box, label, place, cluster, outline, nucleus)
        samples[str(entry["image_id"])].cells.append(cell)
    return list(samples.values()), tuple(classes.values())


def _outlines(values: list[Any]) -> list[shapely.Geometry | None]:
    """None for a run-length mask, and for the placeholders that converters write. All at once, since there are many."""
    drawn = [[points for points in value if _is_ring(points)] if isinstance(value, list) else [] for value in values]
    made = iter(shapes.polygons([points for rings in drawn for points in rings]))
    parts = ([next(made) for _ in rings] for rings in drawn)
    return [shapely.union_all(own) if len(own) > 1 else own[0] if own else None for own in parts]


def _is_ring(points: Any) -> bool:
    return isinstance(points, list) and len(points) >= 6 and len(points) % 2 == 0
