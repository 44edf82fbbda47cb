"""Images that are labelled by the folder they lie in. Herlev and SIPaKMeD are such, with more in their names."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath

from cytoray import storage
from cytoray.data.hierarchy import Hierarchy, is_built_in, load_hierarchy, says_only_abnormal
from cytoray.data.readers import shapes
from cytoray.data.readers.documents import laid_out_as
from cytoray.data.samples import Annotations, Cell, Sample, Split, source, split_named
from cytoray.data.tables import fold

UNLABELLED = "Unlabelled images"
HERLEV_MPP = 0.201
_PLAIN_FOLDERS = ("images", "image", "img", "slides", "data", "cropped", "jpegimages")
_HERLEV_MASK = re.compile(r"-d\.bmp$", re.IGNORECASE)
_CONTOUR = re.compile(r"(.*)_cyt(\d*)\.dat")


def unlabelled(pictures: Mapping[str, str]) -> Annotations:
    return Annotations(UNLABELLED, [Sample(name, uri=uri, coverage="unmarked") for name, uri in pictures.items()])


def read(pictures: Mapping[str, str], files: list[str], format: str | None) -> Annotations:
    """`pictures` are by their path below the data set. Without a format, the folders' names tell which it is."""
    samples = unlabelled(pictures).samples
    for sample in samples:
        parts, sample.split = PurePosixPath(sample.name).parts[:-1], split_of(sample.name)
        named = [part for part in parts if not _split(part) and fold(part) not in _PLAIN_FOLDERS]
        sample.label = next(filter(is_class_name, named), named[0] if named else None)
    labels = {sample.label for sample in samples if sample.label}
    if not format and len(labels) < 2 and not any(map(is_class_name, labels)):
        return Annotations(UNLABELLED, [dataclasses.replace(sample, label=None) for sample in samples])
    format = format or next((name for name in _PUBLIC if all(map(load_hierarchy(name).find, labels))), "folders")
    return _PUBLIC[format](samples, files) if format in _PUBLIC else Annotations("Class folders", samples)


def is_class_name(name: str) -> bool:
    return is_built_in(name) or says_only_abnormal(name)


def known_label(path: str, given: Hierarchy | None) -> str | None:
    """The first folder that is named after a class."""
    folders = PurePosixPath(path).parts[:-1]
    return next((folder for folder in folders if (given.find(folder) if given else is_class_name(folder))), None)


def split_of(path: str) -> Split | None:
    return next(filter(None, map(_split, PurePosixPath(path).parts[:-1])), None)


def _split(folder: str) -> Split | None:
    """Also as COCO and CVAT name them: `train2017` and `obj_train_data`."""
    return split_named(folder) if re.fullmatch(r"(obj_)?[a-z]+(20\d\d|_data)?", folder.casefold()) else None


def _herlev(samples: list[Sample], _files: list[str]) -> Annotations:
    masks = {_HERLEV_MASK.sub("", sample.name).casefold(): sample.uri for sample in samples if _is_mask(sample)}
    cells = [sample for sample in samples if not _is_mask(sample)]
    for sample in cells:
        sample.mask = masks.get(sample.name.rpartition(".")[0].casefold())
        sample.sources = (source("slide", f"herlev {PurePosixPath(sample.name).stem.partition('-')[0]}"),)
    return Annotations("Herlev", cells, mpp=HERLEV_MPP)


def _is_mask(sample: Sample) -> bool:
    return _HERLEV_MASK.search(sample.name) is not None


def _sipakmed(samples: list[Sample], files: list[str]) -> Annotations:
    """The single cells if they are there, and else the fields that they were cut from."""
    crops = [sample for sample in samples if "cropped" in sample.name.casefold().split("/")]
    contours, present = defaultdict(list), set(files)
    for file in files:
        if match := _CONTOUR.fullmatch(file):
            contours[match[1]].append((file, f"{match[1]}_nuc{match[2]}.dat"))
    for sample in crops or samples:
        field = PurePosixPath(sample.name).stem.partition("_")[0]
        sample.sources = (source("slide", f"sipakmed {fold(sample.label or '').removeprefix('im')} {field}"),)
        for cytoplasm, nucleus in contours[(sample.uri or "").rpartition(".")[0]]:
            cell = _contour(cytoplasm, sample)
            sample.cells.append(cell._replace(nucleus=_contour(nucleus, sample).shape if nucleus in present else None))
            sample.coverage = "whole"
    fields = len(samples) - len(crops or samples)
    return Annotations("SIPaKMeD", crops or samples, notes=[f"The {fields} whole fields are left out."] * bool(fields))


def _contour(uri: str, sample: Sample) -> Cell:
    with laid_out_as("a SIPaKMeD contour", uri):
        points = shapes.coordinates(storage.read_text(uri).replace(",", " ").split())
        return shapes.outlined(shapes.polygon(points), sample.label or "", uri)


_PUBLIC = {"herlev": _herlev, "sipakmed": _sipakmed}
