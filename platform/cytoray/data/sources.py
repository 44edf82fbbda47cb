"""From a path to samples: which files are annotations, manifests and images, and which belong together."""

import dataclasses

from cytoray import storage
from cytoray.data.hierarchy import Hierarchy, region_role
from cytoray.data.locating import locate_images
from cytoray.data.manifest import SUFFIXES, Manifest, is_manifest, read_manifests, why_unreadable
from cytoray.data.readers import folders, is_reviewed, read_annotations, reviewed
from cytoray.data.samples import Annotations
from cytoray.data.tile_store import INDEX
from cytoray.errors import UserError, counted
from cytoray.slides.files import find_pictures, is_picture, is_slide, stem
from cytoray.threads import read_ahead

SCREENING_INDEX = "screening.json"
"""Marks a folder as the output of `screen`, whose files are a model's guesses."""


def gather(
    uri: str, format: str | None, given: Hierarchy | None, listed: list[str] | None = None
) -> tuple[Annotations, list[str]]:
    """The samples, each with its file if it was found, and the problems. `listed` saves listing a folder again."""
    named = storage.is_file(uri)
    is_review = named and (format == "reviewed" if format else is_reviewed(uri))
    if is_review and (gathered := _reviewed_alone(uri)):
        return gathered
    root, files = (uri, listed) if listed else _around(uri, named)
    pictures = pictures_among(root, files)
    alone = named and not is_picture(uri)
    annotations = None
    if alone and not is_manifest(uri):
        annotations = read_annotations([uri], files, pictures, format, named=True)
    if alone and not annotations and uri.lower().endswith((*SUFFIXES, ".txt")):
        tables, alone = [uri], False
    else:
        tables = [file for file in files if file != uri and is_manifest(file)]
    if not alone:
        annotations = read_annotations([file for file in files if file not in tables], files, pictures, format, False)
    if annotations is None and (alone or not (pictures or tables)):
        raise UserError(f"{uri} holds no annotations or images that cytoray reads. See docs/data.md for the formats.")
    manifest, problems = read_manifests(tables) if tables else None, []
    if manifest:
        problems += locate_images(manifest.rows, root, pictures, rows=True)
    if annotations is None:
        by_folder = format != "manifest" and not (manifest and manifest.has_labels)
        annotations = folders.read(pictures, files, None) if by_folder else folders.unlabelled(pictures)
        _trust_only_slides(annotations, given, silent=manifest is not None)
    else:
        elsewhere = {row.name: row.uri for row in manifest.rows if row.uri} if manifest else {}
        problems += locate_images(annotations.samples, root, pictures | elsewhere)
        if any(sample.origin for sample in annotations.samples):
            _complete_from_folders(annotations, {} if alone else pictures, given, silent=manifest is not None)
    if manifest:
        _apply(manifest, annotations, subset=alone)
    if not alone:
        used = {*tables, *(sample.origin for sample in annotations.samples)}
        unread = [file for file in files if file.lower().endswith(SUFFIXES) and file not in used]
        if not any(sample.sources for sample in annotations.samples):
            problems += filter(None, map(why_unreadable, unread))
        annotations.notes += counted("Tables that are neither annotations nor a manifest are not read", unread)
    return annotations, problems


def _reviewed_alone(uri: str) -> tuple[Annotations, list[str]] | None:
    """It may lie among unrelated downloads. None if its folder is a data folder: its slides', with a manifest."""
    annotations, root = reviewed.read([uri], []), uri.rpartition("/")[0]
    if not (samples := annotations.samples):
        raise UserError(f"{uri} has no row with a label. Fill in the column label for the cells that you have judged.")
    moved = any(sample.uri is None for sample in samples)
    problems = locate_images(samples, root, pictures_among(root, data_files(root)) if moved else {})
    at_home = all((sample.uri or "").startswith(f"{root}/") for sample in samples)
    if at_home and any(map(is_manifest, data_files(root, depth=1))):
        return None
    return annotations, problems


def pictures_among(root: str, files: list[str]) -> dict[str, str]:
    return {name.removeprefix(root).lstrip("/") or stem(root): file for name, file in find_pictures(files).items()}


def _around(uri: str, named: bool) -> tuple[str, list[str]]:
    """The folder under which images are looked for, and its files."""
    if not named and storage.exists(f"{uri}/{SCREENING_INDEX}"):
        raise UserError(
            f"{uri} is the output of screen, and holds a model's guesses. Name a table of reviewed cells, such as the "
            "reviewed.csv that its page saves."
        )
    root = uri.rpartition("/")[0] if named else uri
    if named and is_picture(uri):
        beside = [file for file in storage.list_files(root, depth=1) if not is_picture(file)]
        return root, [uri, *(file for file in beside if stem(file.rpartition(".")[0]) == stem(uri))]
    parent, _, name = root.rpartition("/")
    root = parent if named and name.casefold() in ("annotations", "annotation", "labels") else root
    return root, data_files(root)


def data_files(root: str, depth: int | None = None) -> list[str]:
    """The files of a tile store or of a screening within the folder are not data."""
    files = storage.list_files(root, depth)
    ours = tuple(f"{file.rpartition('/')[0]}/" for file in files if file.endswith((f"/{INDEX}", f"/{SCREENING_INDEX}")))
    return [file for file in files if not file.startswith(ours)]


def _trust_only_slides(annotations: Annotations, given: Hierarchy | None, silent: bool) -> None:
    """Beside slides, a picture that nothing names may be of a label, and a folder may be named after a patient."""
    samples = annotations.samples
    kinds = list(read_ahead(is_slide, (sample.uri or "" for sample in samples)))
    if any(kinds):
        annotations.samples = [sample for sample, slide in zip(samples, kinds, strict=True) if slide]
        stray = [sample.name for sample, slide in zip(samples, kinds, strict=True) if not slide and not silent]
        annotations.notes += counted("Pictures beside the slides that nothing names are left out", stray)
        for sample in annotations.samples:
            sample.label = folders.known_label(sample.name, given)


def _complete_from_folders(
    annotations: Annotations, pictures: dict[str, str], given: Hierarchy | None, silent: bool
) -> None:
    """Adds the slides that have no annotations, and the splits and negative slides that folders declare."""
    taken = {sample.uri for sample in annotations.samples}
    others = {name: uri for name, uri in pictures.items() if uri not in taken}
    slides = {name: uri for name, uri in others.items() if is_slide(uri)}
    annotations.samples += folders.unlabelled(slides).samples
    if not silent:
        annotations.notes += counted("Left out, since no annotation file names them", sorted(others.keys() - slides))
    splits = [sample.split or folders.split_of(sample.name) for sample in annotations.samples]
    is_divided = len(set(splits) - {None}) > 1
    for sample, split in zip(annotations.samples, splits, strict=True):
        sample.split = split if is_divided else sample.split
        label = sample.label or folders.known_label(sample.name, given)
        if label and all(region_role(cell.label, given) for cell in sample.cells) and is_slide(sample.uri or ""):
            sample.label = label


def _apply(manifest: Manifest, annotations: Annotations, subset: bool) -> None:
    """With `subset`, the user has named one annotation file, and the manifest adds no image to it."""
    annotated = {sample.uri: sample for sample in annotations.samples if sample.uri}
    samples = [sample for sample in annotations.samples if not sample.uri]
    for row in manifest.rows:
        if (sample := annotated.pop(row.uri or "", None)) is not None:
            stated = {name: value for name in ("label", "split", "mpp", "attributes") if (value := getattr(row, name))}
            origin, sources = sample.origin or row.origin, sample.sources + row.sources
            samples.append(dataclasses.replace(sample, origin=origin, sources=sources, **stated))
        elif not subset:
            samples.append(row)
    annotations.samples = samples
    unlabelled = annotations.format == folders.UNLABELLED
    annotations.format = "Manifest" if unlabelled else f"{annotations.format} with a manifest"
    unlisted = [sample.name for sample in annotated.values()]
    annotations.notes += counted("Left out, since the manifest does not list them", unlisted)
    annotations.notes += counted("Columns that may identify a patient are not kept", manifest.withheld)
