"""Counting nuclei in a box, without a model."""

import numpy as np
from PIL import Image
from scipy import ndimage

_SIDE = 96
_LEAST_CONTRAST = 25
_LEAST_SHARE_OF_LARGEST = 0.3  # Smaller dark spots are leukocytes or debris.


def count_nuclei(pixels: np.ndarray) -> int:
    """Dark, compact bodies of like size in RGB (height, width, 3). Touching ones count apart if they have a waist."""
    image = Image.fromarray(pixels)
    image.thumbnail((_SIDE, _SIDE))
    # Haematoxylin darkens all channels, while cytoplasm, pink or blue-green, stays bright in red or in green.
    light = ndimage.gaussian_filter(np.asarray(image, np.float32)[..., :2].max(2), 1)
    darkest, cytoplasm = np.percentile(light, [0.5, 70])
    if cytoplasm - darkest < _LEAST_CONTRAST:
        return 0
    dark = ndimage.binary_fill_holes(light < darkest + 0.45 * (cytoplasm - darkest))
    depth = ndimage.distance_transform_edt(np.pad(dark, 1))
    return int(ndimage.label(depth > np.sqrt(_LEAST_SHARE_OF_LARGEST) * depth.max() + 0.5)[1])
