"""What each pixel may be, as far as masks, outlines or marked nuclei tell. Each class is one bit."""

import dataclasses

import numpy as np
from PIL import Image
from scipy import ndimage

from cytoray import storage
from cytoray.data import masks
from cytoray.data.samples import Dataset, Sample
from cytoray.slides.glass import glass_colour

CLASSES = ("background", "cytoplasm", "nucleus")
BACKGROUND, CYTOPLASM, NUCLEUS = 1, 2, 4
ANY = BACKGROUND | CYTOPLASM | NUCLEUS

# Lengths are in µm, and brightness runs from 0 to 255.
_SURELY_NUCLEUS, _WIDEST_NUCLEUS, _SURROUNDINGS = 1.25, 10.5, 14
_CLEAR_CONTRAST, _UNSTAINED, _GLASS = 20, 10, 225


def outlined(dataset: Dataset) -> list[Sample]:
    """The images in which nuclei are. Where no normal cell is, what lies outside the outlines may be one."""
    samples = list(filter(_outlines_nuclei, dataset.samples))
    has_normal = any(dataset.is_normal(cell.label) for sample in samples for cell in sample.cells)
    return [
        dataclasses.replace(sample, coverage="whole" if sample.mask else sample.coverage if has_normal else "around")
        for sample in samples
    ]


def _outlines_nuclei(sample: Sample) -> bool:
    if sample.mask or any(cell.nucleus is not None for cell in sample.cells):
        return True
    return sample.tile is not None and (mask := masks.read_mask(sample)) is not None and masks.NUCLEUS in mask


def fingerprint(sample: Sample) -> str:
    """Of all that decides a sample's labels, apart from its pixels. A tile's key covers its mask."""
    shapes = [shape.wkb_hex for cell in sample.cells for shape in (cell.shape, cell.nucleus) if shape is not None]
    mask = sample.mask and storage.digest(storage.read_bytes(sample.mask))
    return storage.digest([shapes, mask, sample.marks, sample.coverage, sample.mpp])


def allowed_classes(sample: Sample, picture: Image.Image) -> np.ndarray:
    """(height, width). Unless the sample's coverage is `whole`, what is stained and not marked may be anything."""
    pixels = np.asarray(picture)
    red, green, blue = np.moveaxis(pixels > glass_colour(pixels).clip(_GLASS) - _UNSTAINED, 2, 0)
    glass = red & green & blue
    if sample.marks:
        return _around_marks(sample, pixels, glass)
    mask = masks.read_mask(sample)
    assert mask is not None
    allowed = (1 << mask).astype(np.uint8)
    bodies = ndimage.label(mask)[0]
    allowed[(mask > 0) & ~np.isin(bodies, bodies[mask == masks.NUCLEUS])] = CYTOPLASM | NUCLEUS
    allowed[(mask == 0) & ~glass & (sample.coverage != "whole")] = ANY
    return allowed


def _around_marks(sample: Sample, pixels: np.ndarray, glass: np.ndarray) -> np.ndarray:
    """A mark is in a nucleus. So is what is as dark and joins it, and what is as bright as its surroundings is not."""
    assert sample.mpp
    light = ndimage.gaussian_filter(pixels[..., :2].mean(2, np.float32), 0.3 / sample.mpp)
    ys, xs = (np.arange(side, dtype=np.float32) + 0.5 for side in light.shape)
    distances = np.sqrt([(xs - x) ** 2 + (ys[:, None] - y) ** 2 for x, y in sample.marks]) * sample.mpp
    distance = distances.min(0)
    allowed = np.full(light.shape, ANY, np.uint8)
    allowed[(distance > _WIDEST_NUCLEUS) & (sample.coverage == "whole")] = BACKGROUND | CYTOPLASM
    allowed[glass & (distance > _WIDEST_NUCLEUS)] = BACKGROUND
    for own in distances:
        if not (core := own < _SURELY_NUCLEUS).any():
            continue
        ring, dark = (own > _WIDEST_NUCLEUS) & (own < _SURROUNDINGS), np.median(light[core])
        if ring.any() and (contrast := np.median(light[ring]) - dark) >= _CLEAR_CONTRAST:
            near = own <= _WIDEST_NUCLEUS
            body, spread = (_joined(core, near & (light < dark + share * contrast)) for share in (0.35, 0.65))
            allowed[near & (own == distance) & ~spread & (light > dark + 0.65 * contrast)] = BACKGROUND | CYTOPLASM
            # One that runs on into its surroundings is dark cytoplasm or a heap of cells.
            allowed[body if own[body].max() < _WIDEST_NUCLEUS - 1 else core] = NUCLEUS
        allowed[core] = NUCLEUS
    return allowed


def _joined(core: np.ndarray, dark: np.ndarray) -> np.ndarray:
    """The core, the dark pixels that join it, and the holes in them."""
    bodies = ndimage.label(dark | core)[0]
    rest = ndimage.label(np.pad(bodies != bodies[core][0], 1, constant_values=True))[0]
    return rest[1:-1, 1:-1] != rest[0, 0]
