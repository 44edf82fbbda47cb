"""From what people draw to cells."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import shapely
from shapely import Geometry, affinity

from cytoray.data.samples import Cell
from cytoray.errors import counted


def coordinates(values: Iterable[Any]) -> np.ndarray:
    """Shape (points, 2). Tools write no thousands marks, so a comma is their locale's decimal point."""
    values = list(values)
    try:
        numbers = np.array(values, float)
    except ValueError:
        numbers = np.array([value.replace(",", ".") if isinstance(value, str) else value for value in values], float)
    if not np.isfinite(numbers).all():
        raise ValueError("a coordinate is not a number")
    return numbers.reshape(-1, 2)


def polygon(points: np.ndarray, holes: Sequence[np.ndarray] = ()) -> Geometry:
    """Outlines drawn by hand often cross themselves. One without area stays, to be reported as too small."""
    if len(points) < 3:
        return shapely.LineString([(0, 0), (0, 0)])
    return _repaired(np.array([shapely.Polygon(points, holes)]))[0]


def polygons(rings: Sequence[Sequence[Any]]) -> list[Geometry]:
    """`polygon` of many rings, each x, y, x, y and so on for at least three points."""
    if not rings:
        return []
    owners = np.repeat(np.arange(len(rings)), [len(ring) // 2 for ring in rings])
    return _repaired(shapely.polygons(shapely.linearrings(coordinates(chain.from_iterable(rings)), indices=owners)))


def _repaired(drawn: np.ndarray) -> list[Geometry]:
    crossed = ~shapely.is_valid(drawn)
    drawn[crossed] = shapely.make_valid(drawn[crossed], method="structure")
    return drawn.tolist()


def ellipse(x: float, y: float, across: float, down: float) -> Geometry:
    return affinity.scale(shapely.Point(x, y).buffer(1), across, down)


def outlined(shape: Geometry, label: str, place: str) -> Cell:
    return Cell(shape.bounds, label, place, False if isinstance(shape, shapely.Point) else None, shape)


def marked(points: np.ndarray, label: str, place: str) -> list[Cell]:
    """Points get their boxes once the image's scale is known."""
    return [outlined(shapely.Point(point), label, place) for point in points]


def rectangle(corners: np.ndarray, label: str, place: str, degrees: float = 0, pivot: Any = "center") -> Cell:
    (x0, y0), (x1, y1) = corners.min(0).tolist(), corners.max(0).tolist()
    if degrees:
        return outlined(affinity.rotate(shapely.box(x0, y0, x1, y1), degrees, pivot), label, place)
    return Cell((x0, y0, x1, y1), label, place)


def line(points: np.ndarray, place: str) -> Cell:
    """A line or an arrow may mean a lesion without outlining it, so what it spans is to be ignored."""
    return outlined(shapely.MultiPoint(points).convex_hull, "ignore", place)


def lines_left_out(places: list[str]) -> list[str]:
    return counted("Lines and arrows outline no cell, so what they touch is ignored", places, "; ")


def with_texts(cells: list[Cell], texts: Iterable[str]) -> list[Cell]:
    written = tuple(filter(None, map(str.strip, texts)))
    return [cell._replace(texts=written) for cell in cells]
