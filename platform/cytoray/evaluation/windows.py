"""Joining the detections on an image's tiles."""

import dataclasses
import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from cytoray.data.tiling import Tiling
from cytoray.evaluation.detection import Detections
from cytoray.evaluation.matching import overlaps

_SAME_CELL = 0.5


def merge_tiles(found: Sequence[Detections], tiling: Tiling, size: tuple[int, int], divide: bool = True) -> Detections:
    """From one result per tile of `tiling.origins(size)` to one for the image, in its own pixels, best first.

    A tile answers for the centres up to the middle of its overlaps, where it sees cells whole, and a little
    beyond, so that none falls between two tiles. What two tiles then both report is kept once. Without
    `divide`, a tile answers for all that it shows.
    """
    xs, ys = tiling.starts(size)
    width, height = tiling.scaled(size)
    slack = tiling.overlap / 8 if divide else math.inf
    across, down = _spans(xs, tiling.width, width, slack), _spans(ys, tiling.height, height, slack)
    tiles = {}
    for (column, row), detections in zip(np.ndindex(len(xs), len(ys)), found, strict=True):
        corner = np.array([xs[column], ys[row]] * 2, np.float32)
        boxes = (detections.boxes + corner).clip(0, np.array([width, height] * 2, np.float32))
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        low, high = zip(across[column], down[row], strict=True)
        own = ((centres >= low) & (centres <= high) & (boxes[:, 2:] - boxes[:, :2] >= 1)).all(1)
        tiles[column, row] = dataclasses.replace(detections, boxes=boxes)[own]
    kept = [tile[~_outdone(place, tiles)] for place, tile in tiles.items()]
    boxes = np.concatenate([tile.boxes for tile in kept]) / tiling.factors(size)
    probabilities = np.concatenate([tile.probabilities for tile in kept])
    measured = [tile.measures for tile in kept if tile.measures]  # A tile of glass was never scored, and has none.
    measures = {name: np.concatenate([each[name] for each in measured]) for name in next(iter(measured), ())}
    joined = Detections(boxes.clip(0, np.array(size * 2, np.float32)), probabilities, measures)
    return joined[np.argsort(-probabilities.sum(1), kind="stable")]


def _spans(starts: list[int], tile: int, length: int, slack: float) -> list[tuple[float, float]]:
    seams = [(start + tile + following) / 2 for start, following in pairwise(starts)]
    return [(low - slack, high + slack) for low, high in zip([0, *seams], [*seams, length], strict=True)]


def _outdone(place: tuple[int, int], tiles: dict[tuple[int, int], Detections]) -> np.ndarray:
    """Which of a tile's detections a neighbour also has, with a higher score. Cells pair off one to one."""
    own = tiles[place]
    outdone = np.zeros(len(own.boxes), bool)
    for dx, dy in np.ndindex(3, 3):
        neighbour = (place[0] + dx - 1, place[1] + dy - 1)
        other = tiles.get(neighbour)
        if other is None or other is own or not len(other.boxes) or not len(own.boxes):
            continue
        iou = overlaps(own.boxes, other.boxes)
        twin = iou.argmax(1)
        mutual = (iou.argmax(0)[twin] == np.arange(len(twin))) & (iou.max(1) > _SAME_CELL)
        lead = other.probabilities.sum(1)[twin] - own.probabilities.sum(1)
        outdone |= mutual & ((lead > 0) | ((lead == 0) & (neighbour < place)))
    return outdone
