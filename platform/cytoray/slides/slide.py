"""What every kind of slide offers: its pixels, at any scale, from the best level."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from cytoray.slides.scale import is_plausible

GLASS = 255
MAX_SIDE = 1_000_000
_TOLERANCE = 1.02  # Scanners write 4.0003 for a level that is a quarter of the size.
_PIECE = 2048


class Level(NamedTuple):
    width: int
    height: int
    downsample: float


class Slide(ABC):
    """Open one in each process: a handle that two share returns the other's bytes."""

    format: str
    levels: list[Level]
    stated_mpp: tuple[float, float] | None = None
    """Across and down."""
    origin: tuple[int, int] = (0, 0)
    """The corner of the scanned part, from which some viewers count."""
    quick_to_open = True

    @abstractmethod
    def read_level(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        """(height, width, 3), at the level's own pixels. What was not scanned is glass."""

    def close(self) -> None:  # noqa: B027
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def size(self) -> tuple[int, int]:
        return self.levels[0].width, self.levels[0].height

    @property
    def mpp(self) -> float | None:
        """None unless the slide states a scale that can be true."""
        across, down = self.stated_mpp or (0, 0)
        return (across + down) / 2 if is_plausible(across) and math.isclose(across, down, rel_tol=0.02) else None

    def read(self, zoom: float, x: int, y: int, width: int, height: int) -> np.ndarray:
        """A window of the slide as it would be if resized by `zoom`. Memory is bounded by the window's size."""
        level = self._level_for(zoom)
        step = 1 / (zoom * self.levels[level].downsample)
        if math.isclose(step, 1):
            return self.read_level(level, x, y, width, height)
        pixels, side = np.empty((height, width, 3), np.uint8), max(1, int(_PIECE / max(step, 1)))
        for top in range(0, height, side):
            for left in range(0, width, side):
                piece = pixels[top : top + side, left : left + side]
                piece[:] = self._resampled(level, step, x + left, y + top, piece.shape[1], piece.shape[0])
        return pixels

    def thumbnail(self, longest: int) -> Image.Image:
        zoom = min(1, longest / max(self.size))
        return Image.fromarray(self.read(zoom, 0, 0, *(max(1, round(side * zoom)) for side in self.size)))

    def _level_for(self, zoom: float) -> int:
        """The coarsest that has the detail."""
        return max((n for n, level in enumerate(self.levels) if level.downsample * zoom <= _TOLERANCE), default=0)

    def _resampled(self, level: int, step: float, x: int, y: int, width: int, height: int) -> np.ndarray:
        reach = math.ceil(2 * max(step, 1))  # Of the filter, so that pieces join without a seam.
        box = np.array([x, y, x + width, y + height]) * step
        left, top = (min(math.floor(edge), max(0, math.floor(edge) - reach)) for edge in box[:2])
        right, bottom = (
            max(math.ceil(edge), min(math.ceil(edge) + reach, side))
            for edge, side in zip(box[2:], self.levels[level][:2], strict=True)
        )
        source = Image.fromarray(self.read_level(level, left, top, right - left, bottom - top))
        inner = tuple((box - [left, top, left, top]).tolist())
        return np.asarray(source.resize((width, height), Image.Resampling.BICUBIC, inner))


def nearest_zoom(downsamples: Iterable[float], zoom: float) -> float:
    """A level's own zoom if one is within 2 %, so that its pixels need no resampling."""
    return next((1 / level for level in downsamples if 1 / _TOLERANCE <= level * zoom <= _TOLERANCE), zoom)


def on_glass(rgba: np.ndarray) -> np.ndarray:
    """Transparent parts were not scanned. Dropping their alpha would make them black."""
    if rgba[..., 3].min() == GLASS:
        return rgba[..., :3]
    image = Image.fromarray(rgba)
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))[..., :3]


def paste(window: np.ndarray, x: int, y: int, piece: np.ndarray, left: int, top: int) -> None:
    """Copies what overlaps, where the window's corner is at x, y and the piece's at left, top."""
    part = piece[max(0, y - top) : max(0, y + len(window) - top), max(0, x - left) : max(0, x + window.shape[1] - left)]
    row, column = max(0, top - y), max(0, left - x)
    window[row : row + part.shape[0], column : column + part.shape[1]] = part


class PlainSlide(Slide):
    """An image that is decoded whole. Its dots per inch describe a print, so it states no scale."""

    format = "image"
    quick_to_open = False

    def __init__(self, image: Image.Image) -> None:
        self._pixels, self.levels = np.asarray(image), [Level(*image.size, 1)]

    def read_level(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        window = np.full((height, width, 3), GLASS, np.uint8)
        paste(window, x, y, self._pixels, 0, 0)
        return window
