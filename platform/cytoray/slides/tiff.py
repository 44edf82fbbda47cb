"""Pyramidal TIFF, OME-TIFF and SVS, from any storage. Only the bytes of the tiles asked for are fetched."""

import re
from collections import OrderedDict
from itertools import product
from typing import IO

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, RESUNIT, TiffFile, TiffPage

from cytoray.errors import UserError
from cytoray.slides.slide import GLASS, Level, Slide, on_glass, paste

_CACHE_BYTES = 64 * 2**20  # A row of windows, so that the next row decodes no tile again.
_MAX_TILE_PIXELS = 2**26
_MICRONS = {"nm": 1e-3, "µm": 1, "um": 1, "mm": 1e3, "cm": 1e4, RESUNIT.CENTIMETER: 1e4, RESUNIT.INCH: 25400}
_VENDORS = ("is_ndpi", "is_scn", "is_bif", "is_philips")


def needs_openslide(tiff: TiffFile) -> bool:
    """Layouts in which tiles overlap, are sparse, or need a scanner's own colour conversion."""
    page = tiff.pages.first
    vendor = any(getattr(page, flag) for flag in _VENDORS) or page.software.startswith("MedScan")
    return vendor or (page.is_svs and page.compression != COMPRESSION.JPEG)


def check_brightfield(tiff: TiffFile, name: str) -> None:
    series = _main_series(tiff)
    page, sizes = series.keyframe, dict(zip(series.axes, series.shape, strict=True))
    channels = sizes.get("C", 1) * page.samplesperpixel
    if page.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) or channels > 4 or page.dtype != np.uint8:
        raise UserError(
            f"{name} is a fluorescence or multi-channel image ({channels} of {page.dtype}, axes {series.axes}), "
            "and not 8-bit brightfield RGB. Export it as RGB, or remove it."
        )
    if planes := [f"{count} along {axis}" for axis, count in sizes.items() if axis not in "YXS" and count > 1]:
        raise UserError(f"{name} has several planes ({planes[0]}). Export the best plane or an extended focus.")


class TiffSlide(Slide):
    def __init__(self, tiff: TiffFile, file: IO[bytes], name: str) -> None:
        check_brightfield(tiff, name)
        self._tiff, self._file = tiff, file
        self._pages = [level.pages[0].aspage() for level in _main_series(tiff).levels]  # type: ignore[union-attr]
        full = self._pages[0]
        self.format = "OME-TIFF" if tiff.is_ome else "Aperio" if tiff.is_svs else "TIFF"
        self.levels = [Level(page.imagewidth, page.imagelength, _downsample(full, page)) for page in self._pages]
        self.stated_mpp = _stated_mpp(tiff, full)
        if any(np.prod(_tile_shape(page)) > _MAX_TILE_PIXELS for page in self._pages):
            raise UserError(f"{name} is stored in pieces of over 67 megapixels. Save it as a tiled TIFF.")
        if max(map(int.__add__, map(int, full.dataoffsets), map(int, full.databytecounts))) > tiff.filehandle.size:
            raise UserError(f"{name} is cut short. Copy it again or remove it.")
        self._cache: OrderedDict[tuple[int, int], np.ndarray] = OrderedDict()
        self._cached_bytes = 0

    def close(self) -> None:
        self._tiff.close()
        self._file.close()
        self._cache.clear()

    def read_level(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        page = self._pages[level]
        tile_height, tile_width = _tile_shape(page)
        across, down = -(-page.imagewidth // tile_width), -(-page.imagelength // tile_height)
        rows = range(max(0, y) // tile_height, min(down, -(-(y + height) // tile_height)))
        columns = range(max(0, x) // tile_width, min(across, -(-(x + width) // tile_width)))
        planes = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
        places = {(p * down + r) * across + c: (p, r, c) for p, r, c in product(range(planes), rows, columns)}
        window = np.full((height, width, page.samplesperpixel), GLASS, np.uint8)
        for index, tile in self._tiles(level, list(places)).items():
            plane, row, column = places[index]
            left, top = column * tile_width, row * tile_height
            inside = tile[: page.imagelength - top, : page.imagewidth - left]  # The rest is padding, often black.
            paste(window[..., plane : plane + tile.shape[2]], x, y, inside, left, top)
        return on_glass(window) if page.samplesperpixel == 4 else window

    def _tiles(self, level: int, indices: list[int]) -> dict[int, np.ndarray]:
        page, cache = self._pages[level], self._cache
        indices = [index for index in indices if page.databytecounts[index]]
        if missing := [index for index in indices if (level, index) not in cache]:
            offsets, counts = ([table[index] for index in missing] for table in (page.dataoffsets, page.databytecounts))
            for content, index in self._tiff.filehandle.read_segments(offsets, counts, indices=missing):
                tile = page.decode(content, index, jpegtables=page.jpegtables)[0]
                assert tile is not None
                cache[level, index] = tile[0]  # type: ignore[index]
                self._cached_bytes += tile.nbytes
        tiles = {index: cache[level, index] for index in indices}
        for index in indices:
            cache.move_to_end((level, index))
        while self._cached_bytes > _CACHE_BYTES:
            self._cached_bytes -= cache.popitem(last=False)[1].nbytes
        return tiles


def _main_series(tiff: TiffFile) -> tifffile.TiffPageSeries:
    """The largest. Label and macro images are others, and are never read."""
    return max(tiff.series, key=lambda series: series.keyframe.imagewidth * series.keyframe.imagelength)


def _tile_shape(page: TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return min(page.rowsperstrip or page.imagelength, page.imagelength), page.imagewidth


def _downsample(full: TiffPage, page: TiffPage) -> float:
    """A level's size is rounded; its true ratio is the whole number that explains it."""
    ratio = full.imagewidth / page.imagewidth
    return round(ratio) if abs(full.imagewidth / round(ratio) - page.imagewidth) < 1 else ratio


def _stated_mpp(tiff: TiffFile, page: TiffPage) -> tuple[float, float] | None:
    if tiff.is_ome:
        images = re.findall(r"<(?:\w+:)?Pixels\b[^>]*>", tiff.ome_metadata or "")
        fields = next(
            (dict(re.findall(r'(\w+)="([^"]*)"', tag)) for tag in images if f'"{page.imagewidth}"' in tag), {}
        )
        across, down = (
            float(fields.get(f"PhysicalSize{axis}", 0)) * _MICRONS.get(fields.get(f"PhysicalSize{axis}Unit", "µm"), 0)
            for axis in "XY"
        )
        return (across, down) if across else None
    if stated := re.search(r"\bMPP *= *(\d+(?:[.,]\d+)?)", page.description):
        return (float(stated[1].replace(",", ".")),) * 2
    unit, (across, down) = _MICRONS.get(page.resolutionunit), page.get_resolution()
    return (unit / across, unit / down) if unit and across and down and "XResolution" in page.tags else None
