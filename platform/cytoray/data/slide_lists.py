"""The slides to screen. None is left out for lack of a label, or of a row in the manifest."""

from cytoray import storage
from cytoray.data.manifest import is_manifest
from cytoray.data.readers.folders import known_label
from cytoray.data.samples import Sample
from cytoray.data.sources import data_files, gather, pictures_among
from cytoray.errors import UserError, counted
from cytoray.slides.files import is_slide, stem
from cytoray.threads import read_ahead

_UNREAD_FORMATS = (".kfb", ".isyntax", ".i2syntax", ".sdpc", ".vsi", ".tmap", ".mdsx", ".zyp", ".nd2", ".lif", ".jp2")


def list_slides(uri: str) -> tuple[list[Sample], list[str]]:
    """With what a manifest or annotations say of each, and notes. One that is listed and missing has no `uri`."""
    storage.check_exists(uri)
    files = [] if storage.is_file(uri) else data_files(uri)
    pictures = pictures_among(uri, files)
    foreign = {file.removeprefix(f"{uri}/"): file for file in files if file.lower().endswith(_UNREAD_FORMATS)}
    if not (storage.is_file(uri) or pictures or any(map(is_manifest, files))):
        raise UserError(f"{uri} holds no slide that cytoray reads. Name a slide, a folder of them, or a manifest.")
    try:
        annotations, problems = gather(uri, None, None, files)
    except UserError as error:  # Annotations only keep labelled cells from being asked for again.
        annotations, problems = gather(uri, "manifest", None, files)
        problems.append(f"Annotations are not read: {error}")
    described = {sample.uri: sample for sample in annotations.samples if sample.uri}
    others = {name: file for name, file in (pictures | foreign).items() if file not in described}
    kinds = dict(zip(others, read_ahead(is_slide, others.values()), strict=True))
    has_slides = any(kinds.values()) or any(map(is_slide, described))
    small = [name for name in others if has_slides and not kinds[name] and name not in foreign]
    samples = [*described.values(), *(Sample(name, uri=file) for name, file in others.items() if name not in small)]
    found = {stem(sample.name) for sample in samples}
    missing = (sample for sample in annotations.samples if not (sample.uri or sample.cells))
    # A row that is repeated, or that fits several files, is among the problems, and its slide is screened.
    samples += {sample.name: sample for sample in missing if stem(sample.name) not in found}.values()
    for sample in samples:
        stated = sample.label if sample.origin else None  # Any other folder may be named after a patient.
        sample.label = stated or known_label(sample.name, None)
    notes = problems + counted("Small pictures beside the slides are not screened", small)
    return sorted(samples, key=lambda sample: sample.name), notes
