"""ASAP's XML, one file per slide. The class is an annotation's group or, if it has none, its colour."""

from pathlib import PurePosixPath

from cytoray.data.hierarchy import UNCLASSIFIED
from cytoray.data.readers import shapes
from cytoray.data.readers.documents import laid_out_as, read_xml
from cytoray.data.samples import Annotations, Sample


def claims(uri: str, start: str) -> bool:
    return uri.lower().endswith(".xml") and "<ASAP_Annotations" in start


def read(documents: list[str], _files: list[str]) -> Annotations:
    samples = []
    for uri in documents:
        cells = []
        for number, node in enumerate(read_xml(uri).iter("Annotation"), start=1):
            place, kind, group = f"{uri}, annotation {number}", node.get("Type"), node.get("PartOfGroup", "").strip()
            label = node.get("Color", UNCLASSIFIED) if group in ("", "None") else group
            with laid_out_as("ASAP XML", place):
                corners = sorted(node.iter("Coordinate"), key=lambda corner: int(corner.get("Order", 0)))
                points = shapes.coordinates(corner.attrib[axis] for corner in corners for axis in "XY")
                if kind in ("Dot", "PointSet"):
                    cells += shapes.marked(points, label, place)
                elif kind != "Measurement":
                    cells.append(shapes.outlined(shapes.polygon(points), label, place))
        samples.append(Sample(PurePosixPath(uri).stem, cells, uri))
    return Annotations("ASAP", samples)
