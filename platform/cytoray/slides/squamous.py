"""An estimate of where the squamous cells are, without a model, for judging whether a slide is adequate."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from cytoray.slides.glass import DIMMEST_GLASS, glass_colour

# Lengths are in µm, and the rest are optical densities and shares.
REACH = 32
_NUCLEUS, _SURROUNDINGS, _CELL, _SPACING = 3, 13, 23, 31
_STAINED, _CONTRAST = 0.08, 0.15
_LEAST_CYTOPLASM, _MOST_NUCLEI = 0.92, 0.2


def squamous_nuclei(pixels: np.ndarray) -> np.ndarray:
    """x and y in an image at 1 µm per pixel: dark spots with cytoplasm all round them, at most one per cell's width.

    A leukocyte on glass has too little around it, and a heap of them has too many spots.
    """
    glass = glass_colour(pixels).clip(DIMMEST_GLASS)
    densities = (-np.log(np.arange(256).clip(1)[:, None] / glass)).astype(np.float32).T
    red, green, blue = (table[pixels[..., channel]] for channel, table in enumerate(densities))
    dark = np.minimum(red, green)
    contrast = ndimage.uniform_filter(dark, _NUCLEUS) - ndimage.uniform_filter(dark, _SURROUNDINGS)
    stained, spots = np.maximum(np.maximum(red, green), blue) > _STAINED, contrast > _CONTRAST / 2
    covered, crowded = (ndimage.uniform_filter(mask.astype(np.float32), _CELL) for mask in (stained, spots))
    contrast *= (covered > _LEAST_CYTOPLASM) & (crowded < _MOST_NUCLEI)
    peaks = (contrast > _CONTRAST) & (contrast == ndimage.maximum_filter(contrast, _SPACING))
    places = np.argwhere(peaks)[:, ::-1]
    tied = KDTree(places).query_pairs(_SPACING // 2, p=np.inf, output_type="ndarray")
    return np.delete(places, tied[:, 1], axis=0)
