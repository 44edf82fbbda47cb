"""Label Studio's JSON and JSON-MIN exports. Coordinates are in per cent of the image."""

import re
from typing import Any
from urllib.parse import unquote

import numpy as np
from shapely import affinity

from cytoray.data.hierarchy import UNCLASSIFIED
from cytoray.data.readers import shapes
from cytoray.data.readers.documents import laid_out_as, read_json
from cytoray.data.samples import Annotations, Cell, Sample, sources_in
from cytoray.data.tables import fold
from cytoray.errors import UserError, counted, some
from cytoray.slides.files import is_picture, stem

_SIGNS = ('"original_width"', '"annotation_id"', '"was_cancelled"', '"total_annotations"')
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
Task = dict[str, Any]


def claims(uri: str, start: str) -> bool:
    return uri.lower().endswith(".json") and any(sign in start for sign in _SIGNS)


def read(documents: list[str], files: list[str]) -> Annotations:
    stems: dict[str, set[str]] = {}
    for name in map(stem, filter(is_picture, files)):
        stems.setdefault(fold(name), set()).add(name)
    readings: dict[str, list[tuple[Any, Sample]]] = {}
    unread = []
    for uri in documents:
        document = read_json(uri)
        for number, task in enumerate(document if isinstance(document, list) else [document], start=1):
            with laid_out_as("a Label Studio export", place := f"{uri}, task {number}"):
                data = task.get("data", task)
                name = _image_name(data, stems, place)
                versions = [each for each in task.get("annotations", [task]) if not each.get("was_cancelled")]
                unread += [name] * (not versions)
                for version in versions:
                    sample = Sample(name, origin=uri, sources=sources_in(data))
                    _add_regions(sample, _regions(version), place)
                    rank = bool(version.get("ground_truth")), str(version.get("updated_at", ""))
                    readings.setdefault(name, []).append((rank, sample))
    several = [name for name, versions in readings.items() if len(versions) > 1]
    notes = counted("Tasks that were skipped or not yet annotated are left out", unread)
    notes += counted("Of an image's several annotations, the ground truth or else the latest is used", several)
    samples = [max(reversed(versions), key=lambda pair: pair[0])[1] for versions in readings.values()]
    return Annotations("Label Studio", samples, notes=notes)


def _image_name(data: Task, stems: dict[str, set[str]], place: str) -> str:
    """Uploading adds a prefix to a file's name, and changes its spaces and brackets."""
    links = (unquote(value).rpartition("?d=")[2].partition("?")[0] for value in data.values() if isinstance(value, str))
    if (link := next(filter(is_picture, links), None)) is None:
        raise UserError(f"{place} names no image file. Export a project that labels images.")
    folder, slash, name = link.rpartition("://")[2].lstrip("/").rpartition("/")
    name = name if fold(stem(name)) in stems else _UPLOAD_PREFIX.sub("", name)
    originals = stems.get(fold(stem(name)), set())
    return folder + slash + (min(originals) if len(originals) == 1 and stem(name) not in originals else name)


def _regions(version: Task) -> list[Task]:
    """A region's shape and its class may be two results with one id."""
    if "result" not in version:
        listed = [item for value in version.values() if isinstance(value, list) for item in value]
        chosen = [{"choices": [version["choice"]]}] if isinstance(version.get("choice"), str) else []
        return [item for item in listed if isinstance(item, dict)] + chosen
    regions: dict[Any, Task] = {}
    for number, result in enumerate(version["result"]):
        regions.setdefault(result.get("id", number), {}).update(result | result.get("value", {}))
    return list(regions.values())


def _add_regions(sample: Sample, regions: list[Task], where: str) -> None:
    for number, region in enumerate(regions, start=1):
        place = f"{where}, region {number}"
        labels = [label for key, value in region.items() if key.endswith("labels") for label in value]
        labels = labels or region.get("choices") or [UNCLASSIFIED]
        if len(labels) > 1:
            raise UserError(f"{place} has the classes {some(labels)}. Keep one.")
        if "rle" in region:
            raise UserError(f"{place} was drawn with the brush. Export the project as COCO.")
        if "x" in region or "points" in region:
            sample.size = int(region["original_width"]), int(region["original_height"])
            cells = _cells(region, np.array(sample.size) / 100, labels[0], place)
            sample.cells += shapes.with_texts(cells, region.get("choices", []))
        elif "choices" in region:
            sample.label = labels[0]


def _cells(region: Task, scale: np.ndarray, label: str, place: str) -> list[Cell]:
    def pairs(*names: str) -> np.ndarray:
        return shapes.coordinates(region[name] for name in names) * scale

    degrees = region.get("rotation") or 0
    if "points" in region:
        return [shapes.outlined(shapes.polygon(shapes.coordinates(region["points"]) * scale), label, place)]
    if "radiusX" in region:
        shape = shapes.ellipse(*pairs("x", "y", "radiusX", "radiusY").flat)
        return [shapes.outlined(affinity.rotate(shape, degrees), label, place)]
    if "height" in region:
        corners = pairs("x", "y", "width", "height").cumsum(0)
        return [shapes.rectangle(corners, label, place, degrees, tuple(corners[0]))]
    return shapes.marked(pairs("x", "y"), label, place)
