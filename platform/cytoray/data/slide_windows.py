"""A slide as the tiles that a model takes, read a block at a time and without those of empty glass."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import batched, product

import numpy as np
from PIL import Image

from cytoray.data.stain import normalise_stain
from cytoray.data.tiling import Tiling
from cytoray.errors import UserError
from cytoray.slides.files import decoding, open_slide
from cytoray.slides.glass import is_glass
from cytoray.slides.slide import Slide, nearest_zoom
from cytoray.slides.squamous import REACH, squamous_nuclei

_BLOCK = 2048  # Pixels across, at the model's scale.
_NOTHING = np.zeros(0, np.uint8)


@dataclass
class Block:
    slide: int
    covers: int
    """So many tiles, with those of glass."""
    tiles: list[int] = field(default_factory=list)
    """The others, by their place in `Tiling.origins`."""
    squamous_cells: int = 0
    problem: str = ""

    def split(self, pixels: np.ndarray, size: int) -> Iterator[tuple["Block", np.ndarray]]:
        """First one without tiles, and then a block for each batch."""
        yield replace(self, covers=self.covers - len(self.tiles), tiles=[]), _NOTHING
        for start in range(0, len(self.tiles), size):
            tiles = self.tiles[start : start + size]
            yield Block(self.slide, len(tiles), tiles), pixels[start : start + size]


@dataclass(frozen=True)
class Strip:
    """Rows of tiles that one task reads. `tiling.scale` is the slide's zoom."""

    slide: int
    uri: str
    size: tuple[int, int]
    mpp: float
    tiling: Tiling
    rows: tuple[int, ...]

    @property
    def covers(self) -> int:
        return len(self.rows) * len(self.tiling.starts(self.size)[0])

    def __call__(self) -> Iterator[tuple[Block, np.ndarray]]:
        """Each block with its tiles, or with its problem."""
        left, tiling = self.covers, self.tiling
        across = range(len(tiling.starts(self.size)[0]))
        try:
            with decoding(self.uri), open_slide(self.uri) as slide:
                for rows, columns in product(_runs(self.rows, tiling.height), _runs(across, tiling.width)):
                    try:
                        with decoding(self.uri):
                            block, pixels = self._read(slide, columns, rows)
                    except UserError as error:
                        block, pixels = Block(self.slide, len(rows) * len(columns), problem=str(error)), _NOTHING
                    left -= block.covers
                    yield block, pixels
        except UserError as error:
            yield Block(self.slide, left, problem=str(error)), _NOTHING

    def _read(self, slide: Slide, columns: tuple[int, ...], rows: tuple[int, ...]) -> tuple[Block, np.ndarray]:
        tiling, (xs, ys) = self.tiling, self.tiling.starts(self.size)
        extent, rim = np.array([tiling.width, tiling.height]), tiling.overlap // 2 * tiling.padded
        corners = {column * len(ys) + row: np.array([xs[column], ys[row]]) for column, row in product(columns, rows)}
        # First at 1 µm per pixel, which a pyramid has ready, to find the glass and to count the cells.
        zoom = nearest_zoom((level.downsample for level in slide.levels), self.mpp)
        ratio, limit = zoom / tiling.scale, np.multiply(self.size, zoom).round().astype(int).clip(1)
        first, last = corners[min(corners)], corners[max(corners)]
        start = ((first * ratio).astype(int) - REACH).clip(0)
        small = slide.read(zoom, *start, *(np.minimum(((last + extent) * ratio).astype(int) + REACH, limit) - start))

        def is_occupied(corner: np.ndarray) -> bool:
            (x0, y0), (x1, y1) = (
                ((each * ratio).round().astype(int) - start).clip(0) for each in (corner + rim, corner + extent - rim)
            )
            return (shown := small[y0:y1, x0:x1]).size > 0 and not is_glass(shown)

        block = Block(self.slide, len(corners), [tile for tile, corner in corners.items() if is_occupied(corner)])
        pixels = np.empty((len(block.tiles), tiling.height, tiling.width, 3), np.uint8)
        if block.tiles:
            following = [(*xs, np.inf)[columns[-1] + 1], (*ys, np.inf)[rows[-1] + 1]]
            nuclei = (squamous_nuclei(small) + start) / ratio
            block.squamous_cells = int(((nuclei >= first) & (nuclei < following)).all(1).sum())
            self._fill(slide, pixels, np.array([corners[tile] for tile in block.tiles]))
        return block, pixels

    def _fill(self, slide: Slide, pixels: np.ndarray, corners: np.ndarray) -> None:
        """From one read, so that what tiles share is resampled once."""
        tiling, start = self.tiling, corners.min(0)
        area = slide.read(
            tiling.scale, *start.tolist(), *(corners.max(0) - start + (tiling.width, tiling.height)).tolist()
        )
        for tile, (x, y) in zip(pixels, corners - start, strict=True):
            tile[:] = area[y : y + tiling.height, x : x + tiling.width]
            if tiling.stain:
                tile[:] = normalise_stain(Image.fromarray(tile), tiling.stain)


def strips(number: int, uri: str, slide: Slide, mpp: float, tiling: Tiling) -> list[Strip]:
    """A slide that is slow to open is one strip."""
    rows = tuple(range(len(tiling.starts(slide.size)[1])))
    runs = _runs(rows, tiling.height) if slide.quick_to_open else [rows]
    return [Strip(number, uri, slide.size, mpp, tiling, run) for run in runs]


def _runs(places: range | tuple[int, ...], side: int) -> list[tuple[int, ...]]:
    return list(batched(places, max(1, round(_BLOCK / side))))
