"""One reader per annotation format. Each has `claims(file)` and `read(claimed_files, all_files)`."""

from cytoray import storage
from cytoray.data.readers import coco, cric, voc
from cytoray.data.samples import Annotations
from cytoray.errors import UserError

_READERS = (cric, coco, voc)
_READER_BY_SUFFIX = {"csv": cric, "tsv": cric, "txt": cric, "json": coco, "xml": voc}


def read_annotations(uri: str, files: list[str]) -> Annotations:
    """Reads the annotation file `uri`, or those in the folder `uri`. `files` is all that lies around them."""
    if storage.is_file(uri):
        reader = _READER_BY_SUFFIX.get(uri.rpartition(".")[2].lower())
        found = [reader.read([uri], files)] if reader else []
    else:
        claims = [(reader, [file for file in files if reader.claims(file)]) for reader in _READERS]
        found = [reader.read(claimed, files) for reader, claimed in claims if claimed]
    found = [annotations for annotations in found if annotations.samples]
    if not found:
        raise UserError(
            f"{uri} holds no annotations that cytoray reads. "
            "Point it at a CRIC table (.csv), a COCO file (.json), or a folder of them or of Pascal VOC files (.xml)."
        )
    if len(found) > 1:
        formats = " and ".join(annotations.format for annotations in found)
        raise UserError(f"{uri} holds both {formats} annotations. Name the annotation file, or move one kind away.")
    return found[0]
