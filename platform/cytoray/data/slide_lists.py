"""The slides to screen. None is left out for lack of a label, or of a row in the manifest."""

from cytoray import storage
from cytoray.data.manifest import is_manifest
from cytoray.data.readers.folders import known_label
from cytoray.data.samples import Sample
from cytoray.data.sources import data_files, gather, pictures_among
from cytoray.errors import UserError, counted
from cytoray.slides.files import is_slide
from cytoray.slides.images import read_ahead


def list_slides(uri: str) -> tuple[list[Sample], list[str]]:
    """With what a manifest or annotations say of each, and notes. One that is listed and missing has no `uri`."""
    if not storage.exists(uri):
        raise UserError(f"{uri} does not exist. Check the path; a submitted job looks for it on the head node.")
    is_folder = not storage.is_file(uri)
    pictures = pictures_among(uri, data_files(uri)) if is_folder else {}
    if is_folder and not pictures and not any(map(is_manifest, data_files(uri))):
        raise UserError(f"{uri} holds no slide. Name a slide, a folder of them, or a manifest.")
    annotations, problems = gather(uri, None, None)
    described = {sample.uri: sample for sample in annotations.samples if sample.uri}
    missing = [sample for sample in annotations.samples if not sample.uri and not sample.cells]
    others = {name: file for name, file in pictures.items() if file not in described}
    kinds = dict(zip(others, read_ahead(is_slide, others.values()), strict=True))
    has_slides = any(kinds.values()) or any(map(is_slide, described))
    samples = [*described.values(), *missing]
    samples += [Sample(name, uri=others[name]) for name in others if kinds[name] or not has_slides]
    for sample in samples:
        stated = sample.label if sample.origin else None  # Any other folder may be named after a patient.
        sample.label = stated or known_label(sample.name, None)
    small = [name for name in others if has_slides and not kinds[name]]
    notes = problems + counted("Small pictures beside the slides are not screened", small)
    return sorted(samples, key=lambda sample: sample.name), notes
