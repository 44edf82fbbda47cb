"""Cutting an image into tiles of one shape, at the scale that a model works at."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from PIL import Image

from cytoray.data.pixels import read_sample
from cytoray.data.samples import Sample
from cytoray.data.stain import fit_stain, normalise_stain
from cytoray.recipes import Count, Whole
from cytoray.slides.slide import GLASS, paste

_STAIN_EXAMPLES = 48
_MULTIPLE = 32  # The coarsest stride of common backbones.


@dataclass(frozen=True)
class TileSettings:
    size: Count = 512
    """The longest side of a tile."""
    cell_size: Count | None = None
    """Images shrink until the median annotated cell is this many pixels across. If null, `window` decides."""
    window: Count = 2048
    """Without `cell_size`: this many source pixels, or a whole image if that is smaller, become one tile."""
    overlap: Whole | None = None
    """Source pixels shared by neighbouring tiles. If null, enough to hold nearly any annotated cell."""
    normalise_stain: bool = False
    """Brings every image to the stain of the training images, in training and whenever the model is used."""


@dataclass(frozen=True)
class Tiling:
    """`scale` is tile pixels per source pixel. All other sizes are in tile pixels."""

    scale: float
    width: int
    height: int
    overlap: int
    stain: tuple[float, ...] | None = None
    """The optical densities that each image is brought to."""
    keep_size: float | None = None
    """If set, each image is one cell, centred in one tile. The share of it that it fills is raised to this power."""
    largest: int | None = None
    """Source pixels across, beyond which an image is no cell."""
    padded: bool = False
    """Tiles lie on a regular grid, and half of the overlap reaches past the image. So each has the same core."""
    mpp: float | None = None
    """If set, the samples differ in scale, and each is brought to this one."""

    def of(self, sample: Sample) -> "Tiling":
        return replace(self, scale=sample.mpp / self.mpp, mpp=None) if self.mpp and sample.mpp else self

    def scaled(self, size: tuple[int, int]) -> tuple[int, int]:
        scale = self.scale
        if self.keep_size is not None:
            scale = self.width * min(1, max(size) * scale / self.width) ** self.keep_size / max(size)
        return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))

    def factors(self, size: tuple[int, int]) -> np.ndarray:
        """What the four coordinates of a box are multiplied by."""
        return np.tile(np.divide(self.scaled(size), size), 2).astype(np.float32)

    def starts(self, size: tuple[int, int]) -> tuple[list[int], list[int]]:
        """Left and top edges of the tiles, spread evenly so that the last ends with the image."""

        def along(length: int, tile: int) -> list[int]:
            if self.padded:
                return list(range(-(self.overlap // 2), length - self.overlap // 2, tile - self.overlap))
            if length <= tile:
                return [0]
            count = 1 - (tile - length) // (tile - self.overlap)
            return np.linspace(0, length - tile, count).round().astype(int).tolist()

        width, height = self.scaled(size)
        return along(width, self.width), along(height, self.height)

    def origins(self, size: tuple[int, int]) -> list[tuple[int, int]]:
        return list(product(*self.starts(size)))

    def place(self, sample: Sample) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Per tile: the sample's boxes, then its neighbours', which of them touch it, and which are centred in it."""
        assert sample.size
        others = np.array(sample.tile.neighbours if sample.tile else (), np.float32).reshape(-1, 4)
        boxes = np.vstack([sample.boxes(clipped=False), others]) * self.factors(sample.size)
        limit = np.array([self.width, self.height])
        for origin in self.origins(sample.size):
            moved = boxes - np.array(origin * 2, np.float32)
            centres = (moved[:, :2] + moved[:, 2:]) / 2
            yield (
                moved,
                ((moved[:, 2:] > 1) & (moved[:, :2] < limit - 1)).all(1),
                ((centres >= 0) & (centres <= limit)).all(1),
            )

    def cut(self, image: Image.Image) -> Iterator[np.ndarray]:
        """Tiles (height, width, 3) in the order of `origins`, filled up with white."""
        scaled = image.resize(self.scaled(image.size), Image.Resampling.BICUBIC)
        pixels = np.asarray(normalise_stain(scaled, self.stain) if self.stain else scaled)
        return self.windows(pixels, image.size, GLASS)

    def windows(self, scaled: np.ndarray, size: tuple[int, int], filling: int) -> Iterator[np.ndarray]:
        """Of an image or a mask of that size, after it was scaled."""
        for x, y in self.origins(size):
            tile = np.full((self.height, self.width, *scaled.shape[2:]), filling, np.uint8)
            top, left = (0, 0) if self.keep_size is None else np.subtract(tile.shape, scaled.shape)[:2] // 2
            paste(tile, x, y, scaled, left, top)
            yield tile


def fit_tiling(samples: Sequence[Sample], boxes: np.ndarray, settings: TileSettings) -> Tiling:
    """A scale and a tile shape for these images and boxes."""
    sizes = np.array([sample.size for sample in samples])
    extents = boxes[:, 2:] - boxes[:, :2]
    if settings.cell_size:
        scale = min(1.0, settings.cell_size / np.median(np.sqrt(extents.prod(1))))
    else:
        scale = settings.size / min(settings.window, np.median(sizes.max(1)))
    scale = float(f"{scale:.3g}")
    overlap = 1.5 * np.quantile(extents.max(1), 0.99) if settings.overlap is None else settings.overlap
    return fixed_tiling(samples, scale, settings.size, overlap * scale, settings.normalise_stain)


def fixed_tiling(samples: Sequence[Sample], scale: float, size: int, overlap: float, normalise_stain: bool) -> Tiling:
    """Tiles are no larger than the images need."""
    sizes = np.array([sample.size for sample in samples])
    needed = np.minimum((np.quantile(sizes, 0.95, axis=0, method="higher") * scale).round(), size)
    width, height = (np.ceil(needed / _MULTIPLE).astype(int) * _MULTIPLE).tolist()
    stain = _stain_of(samples) if normalise_stain else None
    return Tiling(scale, width, height, min(round(overlap), min(width, height) // 2), stain)


def padded_tiling(samples: Sequence[Sample], scale: float, core: int, margin: int) -> Tiling:
    cores = fixed_tiling(samples, scale, core, 0, normalise_stain=False)
    return Tiling(scale, cores.width + 2 * margin, cores.height + 2 * margin, 2 * margin, padded=True)


def cell_tiling(cells: Sequence[Sample], size: int, keep_size: float, normalise_stain: bool) -> Tiling:
    """All but the largest 5 % fit the tile at its scale. Those are shrunk."""
    sides, stain = [max(cell.size or ()) for cell in cells], _stain_of(cells) if normalise_stain else None
    return Tiling(float(f"{size / np.quantile(sides, 0.95):.4g}"), size, size, 0, stain, keep_size, max(sides) * 3 // 2)


def _stain_of(samples: Sequence[Sample]) -> tuple[float, ...]:
    return fit_stain(map(read_sample, samples[:: -(-len(samples) // _STAIN_EXAMPLES)]))
