"""CVAT for images 1.1: one XML file for a task or a project."""

import re
from xml.etree.ElementTree import Element

import numpy as np
from shapely import affinity

from cytoray.data.readers import shapes
from cytoray.data.readers.documents import laid_out_as, read_xml
from cytoray.data.samples import Annotations, Cell, Sample, split_named
from cytoray.errors import UserError


def claims(uri: str, start: str) -> bool:
    return uri.lower().endswith(".xml") and re.search(r"<annotations[\s>]", start) is not None


def read(documents: list[str], _files: list[str]) -> Annotations:
    annotations, lines = Annotations("CVAT", []), list[str]()
    for uri in documents:
        root = read_xml(uri)
        if root.find("track") is not None:
            raise UserError(f"{uri} holds video tracks. Export it as CVAT for images.")
        annotations.declared_classes += tuple(name.text or "" for name in root.iterfind(".//labels/label/name"))
        for image in root.iterfind("image"):
            with laid_out_as("CVAT XML", where := f"{uri}, image {image.get('id')}"):
                size = int(image.attrib["width"]), int(image.attrib["height"])
                sample = Sample(image.attrib["name"], [], uri, size=size, split=split_named(image.get("subset", "")))
                for number, node in enumerate(image, start=1):
                    place, label = f"{where}, shape {number}", node.attrib["label"].strip()
                    if node.tag == "tag" and sample.label not in (None, label):
                        raise UserError(f"{where} is tagged both {sample.label} and {label}. Keep one.")
                    if node.tag == "tag":
                        sample.label = label
                    else:
                        lines += [place] * (node.tag == "polyline")
                        values = [attribute.text or "" for attribute in node.iter("attribute")]
                        sample.cells += shapes.with_texts(_cells(node, label, place), values)
            annotations.samples.append(sample)
    annotations.notes = shapes.lines_left_out(lines)
    return annotations


def _cells(node: Element, label: str, place: str) -> list[Cell]:
    def pairs(*names: str) -> np.ndarray:
        return shapes.coordinates(node.attrib[name] for name in names)

    degrees = float(node.get("rotation", 0))
    match node.tag:
        case "box":
            return [shapes.rectangle(pairs("xtl", "ytl", "xbr", "ybr"), label, place, degrees)]
        case "mask":
            return [shapes.rectangle(pairs("left", "top", "width", "height").cumsum(0), label, place)]
        case "ellipse":
            shape = shapes.ellipse(*pairs("cx", "cy", "rx", "ry").flat)
            return [shapes.outlined(affinity.rotate(shape, degrees), label, place)]
        case "polygon" | "points" | "polyline":
            points = shapes.coordinates(re.split("[,;]", node.attrib["points"]))
            if node.tag == "polyline":
                return [shapes.line(points, place)]
            if node.tag == "points":
                return shapes.marked(points, label, place)
            return [shapes.outlined(shapes.polygon(points), label, place)]
    raise UserError(f"{place} is a {node.tag}, which marks no cell. Draw it as a box, a polygon or a point.")
