"""Whether a tile holds cells. One lone cell is enough, and whatever is not clearly an artefact counts as one."""

from typing import Literal

import numpy as np
from PIL import Image
from scipy import ndimage

Finding = Literal["cells", "glass", "blur", "pen", "bubble"]

# Lengths are in µm, and brightness runs from 0 to 255.
_STAINED = 18
_SMALLEST_AREA, _SOLID = 20, 5
DIMMEST_GLASS = 170
_INK_SHARE, _INK_GRAIN, _INK_WIDTH, _INK_EDGE = 0.75, 14, 45, 12
_GREY, _RIM_LENGTH, _RIM_FILL, _RIM_EDGE = 14, 80, 0.35, 3
_SHARP, _SHARP_OVER, _BAND = 0.075, 15, 48


def examine(pixels: np.ndarray, mpp: float) -> Finding:
    """Works at 1 µm per pixel, where the smallest nucleus still covers twenty."""
    size = tuple(max(1, round(side * mpp)) for side in pixels.shape[1::-1])
    small = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BOX, reducing_gap=1))  # type: ignore[arg-type]
    glass = glass_colour(small).clip(DIMMEST_GLASS)
    if _is_bare(small, glass):
        return "glass"
    channels = np.ascontiguousarray(small.transpose(2, 0, 1), np.float32)
    glass = glass.astype(np.float32)
    density = glass[:, None, None] - channels
    stained = density.max(0) > _STAINED
    brightness = channels.mean(0)
    ink = _ink(brightness, float(glass.mean()))
    grey = stained & (np.ptp(density, axis=0) < _GREY)
    # Most tiles have cells even if all that is grey were a rim, and so need no search for rims.
    if _holds_object(rest := stained & ~ink & ~_with_edge(grey)) and _any_sharp(brightness, rest):
        return "cells"
    if not _holds_object(rest := stained & ~ink & ~_with_edge(_rims(grey))):
        return "pen" if ink.any() else "bubble"
    return "cells" if _any_sharp(brightness, rest) else "blur"


def is_glass(small: np.ndarray) -> bool:
    """At 1 µm per pixel."""
    return _is_bare(small, glass_colour(small).clip(DIMMEST_GLASS))


def _any_sharp(brightness: np.ndarray, where: np.ndarray) -> bool:
    bands = (slice(top, top + _BAND) for top in range(0, len(where), _BAND))
    return any(_is_sharp(brightness, where, band) for band in bands if where[band].any())


def _is_sharp(brightness: np.ndarray, where: np.ndarray, rows: slice) -> bool:
    """In these rows. One sharp pixel settles a tile, so most of it need never be filtered."""
    top = max(0, rows.start - _SHARP_OVER // 2)
    near, own = brightness[top : rows.stop + _SHARP_OVER // 2], slice(rows.start - top, rows.stop - top)
    detail = np.abs(near - ndimage.gaussian_filter(near, 1.5))
    return bool((where[rows] & (detail > _SHARP * _range(near, _SHARP_OVER).clip(_STAINED))[own]).any())


def _is_bare(small: np.ndarray, glass: np.ndarray) -> bool:
    red, green, blue = np.moveaxis(small < glass - _STAINED, 2, 0)
    return not _holds_object(red | green | blue)


def glass_colour(pixels: np.ndarray) -> np.ndarray:
    """Of the brightest pixels, but not of pure white if there is other glass: that is where nothing was scanned."""
    flat = pixels[::4, ::4].reshape(-1, 3)
    scanned = flat[(flat[:, 0] & flat[:, 1] & flat[:, 2]) < 255]
    if len(scanned) > len(flat) / 50 and (colour := np.percentile(scanned, 90, axis=0)).min() > 200:
        return colour
    return np.percentile(flat, 95, axis=0)


def _holds_object(mask: np.ndarray) -> bool:
    if _around(np.minimum, np.pad(mask, 1), _SOLID).any():  # Much quicker, and mostly enough.
        return True
    return bool(mask.any() and np.bincount(ndimage.label(mask)[0].ravel())[1:].max() >= _SMALLEST_AREA)


def _range(values: np.ndarray, side: int) -> np.ndarray:
    return _around(np.maximum, values, side) - _around(np.minimum, values, side)


def _around(extreme: np.ufunc, values: np.ndarray, side: int) -> np.ndarray:
    """Over a square of odd side. Doubling the reach at each pass is several times as fast as SciPy's filters."""
    values, reach = np.pad(values, side // 2, "edge"), 1
    while step := min(reach, side - reach):
        values = extreme(values[step:], values[:-step])
        values, reach = extreme(values[:, step:], values[:, :-step]), reach + step
    return values


def _ink(brightness: np.ndarray, glass: float) -> np.ndarray:
    """Dark and without detail over more than a cell's width. A dark sheet of cells has nuclei, and so is not."""
    dark = brightness < _INK_SHARE * glass
    if dark.sum() < _INK_WIDTH**2 / 4 or not _around(np.minimum, dark, _INK_WIDTH).any():
        return np.zeros_like(dark)
    flat = dark & (_range(brightness, 5) < _INK_GRAIN)
    if not (cores := _around(np.minimum, flat, _INK_WIDTH)).any():
        return cores
    inked = ndimage.binary_propagation(_around(np.maximum, cores, _INK_WIDTH), mask=flat)
    # Only the stroke's edge is added. What breaks its flatness from within may be a cell under the ink.
    near_glass = _around(np.maximum, ~dark, _INK_EDGE + 1)
    return inked | (_around(np.maximum, inked, 2 * _INK_EDGE + 1) & near_glass)


def _rims(grey: np.ndarray) -> np.ndarray:
    """Thin and colourless, and either long or cut off by a corner."""
    labels, count = ndimage.label(grey, np.ones((3, 3)))
    areas, is_rim = np.bincount(labels.ravel()), np.zeros(count + 1, bool)
    for label, place in enumerate(ndimage.find_objects(labels), start=1):
        length = max(span.stop - span.start for span in place)
        in_corner = all(span.start == 0 or span.stop == side for span, side in zip(place, grey.shape, strict=True))
        is_rim[label] = (length >= _RIM_LENGTH or in_corner) and areas[label] < _RIM_FILL * length**2
    return is_rim[labels]


def _with_edge(rims: np.ndarray) -> np.ndarray:
    return _around(np.maximum, rims, 2 * _RIM_EDGE + 1)
