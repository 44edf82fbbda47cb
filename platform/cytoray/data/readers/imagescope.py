"""Aperio ImageScope's XML, one file per slide. The class is in a region's text or its layer's name."""

import re
from pathlib import PurePosixPath
from xml.etree.ElementTree import Element

from cytoray.data.readers import shapes
from cytoray.data.readers.documents import laid_out_as, read_xml
from cytoray.data.samples import Annotations, Cell, Sample

_ELLIPSE, _ARROW, _RULER, _COUNTER = "2345"


def claims(uri: str, start: str) -> bool:
    return uri.lower().endswith(".xml") and re.search(r"<Annotations[\s/>]", start) is not None


def read(documents: list[str], _files: list[str]) -> Annotations:
    samples, lines = [], list[str]()
    for uri in documents:
        cells = []
        for number, layer in enumerate(read_xml(uri).iter("Annotation"), start=1):
            for region in layer.iter("Region"):
                with laid_out_as("ImageScope XML", place := f"{uri}, layer {number}, region {region.get('Id')}"):
                    lines += [place] * (region.get("Type") == _ARROW)
                    if region.get("Type") != _RULER:
                        cells += shapes.with_texts(
                            _cells(region, _label(region, layer), place), [region.get("Text", "")]
                        )
        samples.append(Sample(PurePosixPath(uri).stem, cells, uri))
    return Annotations("ImageScope", samples, notes=shapes.lines_left_out(lines))


def _cells(region: Element, label: str, place: str) -> list[Cell]:
    points = shapes.coordinates(vertex.attrib[axis] for vertex in region.iter("Vertex") for axis in "XY")
    if region.get("Type") == _COUNTER:
        return shapes.marked(points, label, place)
    if region.get("Type") == _ARROW:
        return [shapes.line(points, place)]
    if region.get("Type") == _ELLIPSE:
        low, high = points.min(0), points.max(0)
        return [shapes.outlined(shapes.ellipse(*(low + high) / 2, *(high - low) / 2), label, place)]
    return [shapes.outlined(shapes.polygon(points), label, place)]


def _label(region: Element, layer: Element) -> str:
    if region.get("NegativeROA") == "1":  # Drawn with the negative pen.
        return "ignore"
    colour = int(layer.get("LineColor", 0)).to_bytes(3, "little").hex()
    text, name = region.get("Text", "").strip(), re.sub(r"^Layer \d+$", "", layer.get("Name", "").strip())
    return name or text or f"#{colour}"
