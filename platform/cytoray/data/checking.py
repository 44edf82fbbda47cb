"""Opening each image once, to find damage early and to learn its size, scale and look."""

import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from shapely import Geometry, transform

from cytoray import storage
from cytoray.data.duplicates import sketch
from cytoray.data.samples import Cell, Dataset, Sample, Scan
from cytoray.errors import UserError, counted
from cytoray.slides import images
from cytoray.slides.files import content_id, decoding, is_slide, open_slide
from cytoray.slides.scale import is_plausible

_SKETCHED_AT = 256
_MICRONS_PER_INCH = 25_400


def check_images(samples: list[Sample]) -> dict[str, str]:
    """The problems, by the samples' names."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        problems = zip(samples, pool.map(_check, samples), strict=True)
        return {sample.name: problem for sample, problem in problems if problem}


def settle_scales(dataset: Dataset, given: float | None, assumed: float | None) -> None:
    """A scale that an image or its row states comes first, then the user's, then the format's."""
    stated = [sample for sample in dataset.samples if sample.mpp]
    differing = [sample.name for sample in stated if given and not math.isclose(sample.mpp or 0, given, rel_tol=0.02)]
    dataset.notes += counted(
        "Images keep their own scale, and not that of --mpp, unless a manifest gives it", differing
    )
    for sample in dataset.samples:
        sample.mpp = sample.mpp or given or (None if sample.scan else assumed)
    scales = {sample.mpp for sample in dataset.samples if sample.uri}
    for sample in dataset.samples:
        if sample.mpp is None and sample.content and (sample.scan or len(scales) > 1):
            dataset.unreadable[sample.name] = (
                f"{sample.uri} states no scale that a microscope can have. Give its µm per pixel with --mpp, "
                "or in the manifest's column mpp."
            )
    dataset.mpp = min(scales or {given or assumed}, key=lambda mpp: mpp or 0) if len(scales) < 2 else None


def moved(cell: Cell, scale: np.ndarray | float, shift: np.ndarray | float) -> Cell:
    """Its coordinates times `scale`, plus `shift`."""

    def move(shape: Geometry | None) -> Geometry | None:
        return None if shape is None else transform(shape, lambda points: points * scale + shift)

    box = tuple((np.reshape(cell.box, (2, 2)) * scale + shift).ravel().tolist())
    return cell._replace(box=box, shape=move(cell.shape), nucleus=move(cell.nucleus))


def _check(sample: Sample) -> str | None:
    if sample.uri is None:
        return None
    try:
        stored, shown = (_open_slide if is_slide(sample.uri) else _open_field)(sample, sample.uri)
    except UserError as error:
        return str(error)
    if sample.size not in (None, shown, stored):
        return (
            f"{sample.uri} is {shown[0]} × {shown[1]} px, but {sample.origin} says "
            f"{' × '.join(map(str, sample.size or ()))}, so its boxes would not fit. "
            "Use the image that was annotated, or rescale the annotations."
        )
    sample.upright = sample.size in (None, shown)
    sample.size = sample.size or shown
    if sample.frame == "fractions":
        sample.cells = [moved(cell, np.array(shown), 0) for cell in sample.cells]
    sample.frame = "pixels"
    return None


def _open_field(sample: Sample, uri: str) -> tuple[tuple[int, int], tuple[int, int]]:
    content = storage.read_bytes(uri)
    image = images.decode(content, uri, _SKETCHED_AT)
    across, down = image.info.get("dpi", (0, 0)) if image.format == "TIFF" else (0, 0)
    if (
        across
        and math.isclose(across, down, rel_tol=0.02)
        and is_plausible(stated := _MICRONS_PER_INCH / float(across))
    ):
        sample.mpp = sample.mpp or round(stated, 4)
    sizes = image.info["size"], images.upright_size(image)
    sample.content, sample.look = storage.digest(content), sketch(images.to_rgb(image, upright=False))
    return sizes


def _open_slide(sample: Sample, uri: str) -> tuple[tuple[int, int], tuple[int, int]]:
    with decoding(uri), open_slide(uri) as slide:
        sample.look, sample.content = sketch(slide.thumbnail(_SKETCHED_AT)), content_id(uri)
        sample.scan = Scan(tuple(level.downsample for level in slide.levels), slide.quick_to_open)
        sample.mpp = sample.mpp or slide.mpp
        if sample.frame == "scanned" and any(slide.origin):
            sample.cells = [moved(cell, 1, np.array(slide.origin)) for cell in sample.cells]
        return slide.size, slide.size
