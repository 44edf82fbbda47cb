"""Slides composed of annotated fields on empty glass, since no whole cytology slide is public in a small size."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import shapely
import tifffile

from cytoray.data.pixels import read_sample
from cytoray.data.samples import Sample
from cytoray.slides.slide import paste

MPP, GLASS = 0.25, (243, 241, 244)
_TILE, _PITCH = 256, (1344, 1088)
Placed = tuple[Sample, int, int]


def deposit(fields: Sequence[Sample], side: int) -> list[Placed]:
    """Fields over a disc, as in a liquid-based slide. Each is used again once all have been."""
    across, down = _PITCH
    corners = [(x, y) for y in range(64, side - down, down) for x in range(64, side - across, across)]
    inside = [
        (x, y) for x, y in corners if math.hypot(x + across / 2 - side / 2, y + down / 2 - side / 2) < 0.46 * side
    ]
    return [(fields[number % len(fields)], x, y) for number, (x, y) in enumerate(inside)]


def write_slide(path: Path, placed: Sequence[Placed], size: tuple[int, int], mpp: float = MPP) -> None:
    """A JPEG pyramid that OpenSlide reads too."""

    @lru_cache(64)
    def pixels(number: int, downsample: int) -> np.ndarray:
        return np.asarray(read_sample(placed[number][0]).reduce(downsample))

    def tiles(downsample: int, width: int, height: int) -> Iterator[np.ndarray]:
        noise = np.random.default_rng(0).normal(0, 1.5, (_TILE, width + _TILE, 1))
        for top in range(0, height, _TILE):
            strip = (noise + GLASS).astype(np.uint8)
            for number, (field, x, y) in enumerate(placed):
                if y // downsample < top + _TILE and (y + field.size[1]) / downsample > top:
                    paste(strip, 0, top, pixels(number, downsample), x // downsample, y // downsample)
            yield from (strip[:, left : left + _TILE] for left in range(0, width, _TILE))

    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for downsample in (1, 4, 16):
            width, height = (side // downsample for side in size)
            tiff.write(
                tiles(downsample, width, height), shape=(height, width, 3), dtype=np.uint8, tile=(_TILE, _TILE),
                compression="jpeg", compressionargs={"level": 85}, subfiletype=int(downsample > 1), metadata=None,
                resolution=(1e4 / mpp / downsample,) * 2, resolutionunit="centimeter",
            )  # fmt: skip


def write_annotations(path: Path, placed: Sequence[Placed]) -> None:
    """As QuPath would: each cell a point, and each field a complete region."""
    drawn = []
    for field, x, y in placed:
        drawn.append(("complete", shapely.box(x, y, x + field.size[0], y + field.size[1])))
        drawn += [
            (cell.label, shapely.Point(np.reshape(cell.box, (2, 2)).mean(0) + np.array([x, y]))) for cell in field.cells
        ]
    features = [
        {"type": "Feature", "geometry": shape.__geo_interface__, "properties": {"classification": {"name": label}}}
        for label, shape in drawn
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
