"""Pascal VOC, as LabelImg writes it: one XML file per image, and optional lists of splits."""

from pathlib import PurePosixPath
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from cytoray import storage
from cytoray.data.images import is_image
from cytoray.data.samples import Annotations, Cell, Sample, Split, split_named
from cytoray.data.tables import fold, parse_number
from cytoray.errors import UserError


def claims(uri: str) -> bool:
    return uri.lower().endswith(".xml")


def read(documents: list[str], files: list[str]) -> Annotations:
    splits = _listed_splits(files)
    image_stems = {PurePosixPath(uri).stem.casefold() for uri in files if is_image(uri)}
    samples = []
    for uri in documents:
        try:
            root = ElementTree.fromstring(storage.read_bytes(uri))
        except (ParseError, DefusedXmlException, LookupError) as error:
            raise UserError(f"{uri} is not plain, valid XML ({error}). Export it again.") from error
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


def _listed_splits(files: list[str]) -> dict[str, Split]:
    splits: dict[str, Split] = {}
    for uri in files:
        path = PurePosixPath(uri.casefold())
        split = split_named(path.stem)
        if split and "imagesets" in path.parts and path.suffix == ".txt" and path.stem.isalpha():
            for line in storage.read_text(uri).casefold().splitlines():
                stem = PurePosixPath(line.strip()).stem if is_image(line.strip()) else line.strip()
                if splits.get(stem) != "train":
                    splits[stem] = split
    return splits
