"""Pascal VOC, as LabelImg writes it: one XML file per image, and optional lists of splits."""

from pathlib import PurePosixPath
from xml.etree.ElementTree import Element

from cytoray.data.readers.documents import read_xml
from cytoray.data.readers.split_lists import listed_splits
from cytoray.data.samples import Annotations, Cell, Sample, Split, split_named
from cytoray.data.tables import fold, parse_number
from cytoray.errors import UserError
from cytoray.slides.files import is_picture, stem


def claims(uri: str, _start: str) -> bool:
    return uri.lower().endswith(".xml")


def read(documents: list[str], files: list[str]) -> Annotations:
    splits = listed_splits(_split_lists(files))
    image_stems = {stem(uri) for uri in files if is_picture(uri)}
    samples = []
    for uri in documents:
        root = read_xml(uri)
        if root.tag != "annotation":
            continue
        path = PurePosixPath(uri)
        name = (root.findtext("filename") or "").strip()
        # People rename both files and leave the old name inside.
        if not name or (path.stem.casefold() in image_stems and PurePosixPath(name).stem != path.stem):
            name = path.stem
        width, height = (
            int(parse_number(root.findtext(f"size/{side}") or 0, uri, side)) for side in ("width", "height")
        )
        cells = [_cell(node, f"{uri}, object {number}") for number, node in enumerate(root.findall("object"), start=1)]
        split = splits.get(path.stem.casefold())
        samples.append(Sample(name, cells, size=(width, height) if width and height else None, split=split, origin=uri))
    return Annotations("Pascal VOC", samples)


def _cell(node: Element, place: str) -> Cell:
    label = (node.findtext("name") or "").strip()
    if not label:
        raise UserError(f"{place} has no name. Give it a class or remove it.")
    x0, y0, x1, y1 = (
        parse_number(node.findtext(f"bndbox/{edge}", ""), place, edge) for edge in ("xmin", "ymin", "xmax", "ymax")
    )
    said = node.findtext("cluster")
    cluster = None if said is None else fold(said) in ("1", "true", "yes")
    return Cell((min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)), label, place, cluster)


def _split_lists(files: list[str]) -> dict[str, Split]:
    paths = {uri: PurePosixPath(uri.casefold()) for uri in files}
    return {
        uri: split
        for uri, path in paths.items()
        if "imagesets" in path.parts
        and path.suffix == ".txt"
        and path.stem.isalpha()
        and (split := split_named(path.stem))
    }
