"""Masks: 0 is background, 1 a cell, and 2 its nucleus."""

from collections.abc import Iterable

import numpy as np
import shapely
from PIL import Image, ImageDraw

from cytoray.data.pixels import stored_bytes
from cytoray.data.samples import Cell, Sample
from cytoray.errors import UserError
from cytoray.slides.images import decode, read_image

CELL, NUCLEUS = 1, 2
_HERLEV_COLOURS = {CELL: (0, 0, 128), NUCLEUS: (0, 0, 255)}


def read_mask(sample: Sample) -> np.ndarray | None:
    """(height, width), or None if the sample has neither a mask nor outlines."""
    assert sample.size
    if sample.tile:
        content = stored_bytes(sample, "mask")
        return None if content is None else np.asarray(decode(content, sample.name))
    if sample.mask is None:
        return draw_cells(sample.cells, sample.size)
    colours = np.asarray(read_image(sample.mask), np.int16)
    if colours.shape[1::-1] != sample.size:
        raise UserError(f"{sample.mask} has another size than {sample.uri}. Replace or remove it.")
    mask = np.zeros(colours.shape[:2], np.uint8)
    for value, colour in _HERLEV_COLOURS.items():
        mask[np.abs(colours - colour).max(2) < 32] = value
    return mask


def draw_cells(cells: list[Cell], size: tuple[int, int]) -> np.ndarray | None:
    if all(cell.shape is None for cell in cells):
        return None
    bodies, nuclei = fill([cell.shape for cell in cells], size), fill([cell.nucleus for cell in cells], size)
    return np.where(nuclei, NUCLEUS, bodies * CELL).astype(np.uint8)


def fill(shapes: Iterable[shapely.Geometry | None], size: tuple[int, int]) -> np.ndarray:
    """(height, width), true where any shape is."""
    parts = shapely.get_parts(shapely.union_all(list(shapes)))
    polygons = [part for part in parts if isinstance(part, shapely.Polygon) and not part.is_empty]
    image = Image.new("1", size)
    draw = ImageDraw.Draw(image)
    # The largest first, so that an island is drawn after the hole that it lies in.
    for polygon in sorted(polygons, key=lambda polygon: -shapely.Polygon(polygon.exterior).area):
        for ring, value in [(polygon.exterior, 1), *((hole, 0) for hole in polygon.interiors)]:
            draw.polygon(shapely.get_coordinates(ring).ravel().tolist(), fill=value)
    return np.asarray(image)
