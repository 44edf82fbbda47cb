"""Evening out what differs between sites: the colour of the light, and the strength of the stain in each channel.

Methods for histology unmix two dyes. A Papanicolaou stain has up to five, so this one scales optical densities.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from cytoray.slides.glass import DIMMEST_GLASS, glass_colour

_STAINED = 0.06
_FEW_CELLS = 0.01  # At this share of stained pixels, an image is corrected half way.
_MOST_GAIN = 2


def fit_stain(images: Iterable[Image.Image]) -> tuple[float, ...]:
    """The typical optical density of stained pixels, in red, green and blue."""
    densities, shares = zip(*(_measure(np.asarray(image))[1:] for image in images), strict=True)
    return tuple(np.average(densities, 0, np.add(shares, 1e-9)).round(4).tolist())


def normalise_stain(image: Image.Image, reference: Sequence[float]) -> Image.Image:
    """A lone cell may be dark because it is abnormal, so the fewer cells there are, the less their stain is changed."""
    glass, density, share = _measure(np.asarray(image))
    gain = (np.array(reference) / density).clip(1 / _MOST_GAIN, _MOST_GAIN) ** (share / (share + _FEW_CELLS))
    table = 255 * (np.arange(256) / glass[:, None]).clip(0, 1) ** gain[:, None]
    return image.point(table.round().astype(int).ravel().tolist())


def _measure(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    glass = glass_colour(pixels).clip(DIMMEST_GLASS)
    density = -np.log(pixels[::4, ::4].reshape(-1, 3).clip(1) / glass)
    stained = density[density.mean(1) > _STAINED]
    if not len(stained):
        return glass, np.ones(3), 0
    # Weighted by density, so that it matters little which faint pixels pass for stained.
    return glass, np.average(stained, 0, stained.mean(1)).clip(0.01), len(stained) / len(density)
