"""One reader per annotation format. Each has `claims(file, its_start)` and `read(claimed_files, all_files)`."""

from collections import defaultdict
from collections.abc import Mapping

from cytoray import storage
from cytoray.data.readers import asap, coco, cric, cvat, folders, imagescope, label_studio, qupath, reviewed, voc, yolo
from cytoray.data.samples import Annotations
from cytoray.data.tables import fold
from cytoray.errors import UserError, suggest
from cytoray.threads import read_ahead

# In the order in which they are asked: VOC takes any XML that is left.
_READERS = {
    "cric": (cric, (".csv", ".tsv", ".txt", ".xlsx")),
    "reviewed": (reviewed, reviewed.SUFFIXES),
    "qupath": (qupath, (".geojson", ".json")),
    "labelstudio": (label_studio, (".json",)),
    "coco": (coco, (".json",)),
    "yolo": (yolo, (".txt", ".yaml", ".yml")),
    "asap": (asap, (".xml",)),
    "imagescope": (imagescope, (".xml",)),
    "cvat": (cvat, (".xml",)),
    "voc": (voc, (".xml",)),
}
_BY_FOLDER = ("folders", "herlev", "sipakmed")
_ONE_PER_SLIDE = {"qupath", "asap", "imagescope", "reviewed"}
FORMATS = (*_READERS, *_BY_FOLDER, "manifest")
_SUFFIXES = tuple(suffix for _, suffixes in _READERS.values() for suffix in suffixes)


def check_format(format: str) -> str:
    name = fold(format).removeprefix("pascal")
    if name not in FORMATS:
        raise UserError(f"--format {format} is not one that cytoray reads. {suggest(name, FORMATS)}")
    return name


def read_annotations(
    candidates: list[str], files: list[str], pictures: Mapping[str, str], format: str | None, named: bool
) -> Annotations | None:
    """From the candidates that are annotation files, else from the folders. `named` if the user chose the one file."""
    if format == "manifest":
        return None
    if format in _BY_FOLDER:
        return folders.read(pictures, files, format)
    claims = _claims([file for file in candidates if file.lower().endswith(_SUFFIXES)])
    if format:
        recognised = {file for claimed in claims.values() for file in claimed} if not named else set()
        unrecognised = [file for file in candidates if file.lower().endswith(_READERS[format][1])]
        claims = {format: claims.get(format) or [file for file in unrecognised if file not in recognised]}
    elif named and not claims and candidates[0].lower().endswith(".json"):
        claims = {"coco": candidates}
    found = {name: _READERS[name][0].read(claimed, files) for name, claimed in claims.items() if claimed}
    found = {name: annotations for name, annotations in found.items() if annotations.samples}
    if format and not found:
        raise UserError(f"No {format} annotations were found. Check the path, or leave out --format.")
    if len(found) < 2:
        return next(iter(found.values()), None)
    title = " and ".join(annotations.format for annotations in found.values())
    if not found.keys() <= _ONE_PER_SLIDE:
        raise UserError(f"There are both {title} annotations. Choose with --format, or name the annotation file.")
    samples = [sample for annotations in found.values() for sample in annotations.samples]
    return Annotations(title, samples, notes=[note for annotations in found.values() for note in annotations.notes])


def is_reviewed(uri: str) -> bool:
    return uri.lower().endswith(reviewed.SUFFIXES) and "reviewed" in _claims([uri])


def _claims(files: list[str]) -> dict[str, list[str]]:
    claims = defaultdict(list)
    for file, content in zip(files, read_ahead(storage.read_start, files), strict=True):
        start = content.replace(b"\0", b"").decode("ascii", "ignore")  # Only ASCII words are looked for.
        for name, (reader, _) in _READERS.items():
            if reader.claims(file, start):
                claims[name].append(file)
                break
    return claims
