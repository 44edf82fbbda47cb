"""From a path to samples: which files are annotations, manifests and images, and which belong together."""

import dataclasses

from cytoray import storage
from cytoray.data.locating import locate_images
from cytoray.data.manifest import SUFFIXES, Manifest, is_manifest, read_manifests, why_unreadable
from cytoray.data.readers import folders, read_annotations
from cytoray.data.samples import Annotations
from cytoray.data.tile_store import INDEX
from cytoray.errors import UserError, counted
from cytoray.slides.files import find_pictures, is_picture, is_slide, stem


def gather(uri: str, format: str | None) -> tuple[Annotations, list[str]]:
    """The samples, each with its file if it was found, and the problems."""
    named = storage.is_file(uri)
    root, files = _around(uri, named)
    pictures = {
        (name.removeprefix(root).lstrip("/") or stem(root)): file for name, file in find_pictures(files).items()
    }
    is_table = named and uri.lower().endswith((*SUFFIXES, ".txt"))
    alone = named and not is_picture(uri)
    annotations = None
    if alone and not is_manifest(uri):
        annotations = read_annotations([uri], files, pictures, format, named=True)
    if is_table and not annotations:
        tables, alone = [uri], False
    else:
        tables = [file for file in files if file != uri and is_manifest(file)]
    if not alone:
        annotations = read_annotations([file for file in files if file not in tables], files, pictures, format, False)
    manifest = read_manifests(tables) if tables else None
    if annotations is None and (alone or not (pictures or manifest)):
        raise UserError(f"{uri} holds no annotations or images that cytoray reads. See docs/data.md for the formats.")
    if annotations is None:
        by_folder = format != "manifest" and not (manifest and manifest.has_labels)
        annotations = folders.read(pictures, files, None) if by_folder else folders.unlabelled(pictures)
    problems = locate_images(annotations.samples, root, pictures)
    if manifest:
        problems += locate_images(manifest.rows, root, pictures, anywhere=True)
        _apply(manifest, annotations, subset=alone)
    if not alone:
        _add_unannotated(annotations, pictures, manifest is not None)
        used = {*tables, *(sample.origin for sample in annotations.samples)}
        unread = [
            file.removeprefix(f"{root}/") for file in files if file.lower().endswith(SUFFIXES) and file not in used
        ]
        if not any(sample.sources for sample in annotations.samples):
            problems += filter(None, (why_unreadable(f"{root}/{name}") for name in unread))
        annotations.notes += counted("Tables that are neither annotations nor a manifest are not read", unread)
    return annotations, problems


def _around(uri: str, named: bool) -> tuple[str, list[str]]:
    """The folder under which images are looked for, and its files. Those of a tile store within it are not data."""
    root = uri.rpartition("/")[0] if named else uri
    if named and is_picture(uri):
        beside = [file for file in storage.list_files(root, depth=1) if not is_picture(file)]
        return root, [uri, *(file for file in beside if stem(file.rpartition(".")[0]) == stem(uri))]
    parent, _, name = root.rpartition("/")
    root = parent if named and name.casefold() in ("annotations", "annotation", "labels") else root
    files = storage.list_files(root)
    stores = tuple(file.removesuffix(INDEX) for file in files if file.endswith(f"/{INDEX}"))
    return root, [file for file in files if not file.startswith(stores)]


def _apply(manifest: Manifest, annotations: Annotations, subset: bool) -> None:
    """With `subset`, the user has named one annotation file, and the manifest adds no image to it."""
    annotated = {sample.uri: sample for sample in annotations.samples if sample.uri}
    samples = [sample for sample in annotations.samples if not sample.uri]
    for row in manifest.rows:
        if (sample := annotated.pop(row.uri or "", None)) is not None:
            stated = {name: value for name in ("label", "split", "mpp") if (value := getattr(row, name))}
            sample = dataclasses.replace(
                sample, attributes=row.attributes, sources=sample.sources + row.sources, **stated
            )
            samples.append(sample if sample.origin else dataclasses.replace(sample, origin=row.origin))
        elif not subset:
            samples.append(row)
    annotations.samples = samples
    unlabelled = annotations.format == folders.UNLABELLED
    annotations.format = "Manifest" if unlabelled else f"{annotations.format} with a manifest"
    annotations.notes += counted(
        "Left out, since the manifest does not list them", [each.name for each in annotated.values()]
    )
    annotations.notes += counted("Columns that may identify a patient are not kept", manifest.withheld)


def _add_unannotated(annotations: Annotations, pictures: dict[str, str], listed: bool) -> None:
    """Slides without annotations are there to be prepared, or are negative by their folder."""
    taken = {uri for sample in annotations.samples for uri in (sample.uri, sample.mask)}
    others = {name: uri for name, uri in pictures.items() if uri not in taken}
    if listed or not any(sample.origin for sample in annotations.samples):
        return
    slides = folders.read({n: uri for n, uri in others.items() if is_slide(uri)}, [], "folders").samples
    annotations.samples += slides
    left_out = others.keys() - {sample.name for sample in slides}
    annotations.notes += counted("Left out, since no annotation file names them", sorted(left_out))
