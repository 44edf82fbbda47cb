"""RoIAlign over all levels and images in one operation."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from cytoray.methods.rcnn.anchors import level_of

_POINTS = 2  # Per bin and axis.


class RoIPool:
    """Lays the pyramid out as one table with a row per position. A bin is then a weighted sum of 16 rows.

    No region has to be routed to its level's map, so shapes do not depend on the data.
    """

    def __init__(self, maps: list[Tensor], strides: Sequence[int], bins: int) -> None:
        self.strides, self.bins = strides, bins
        self.table = torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], 1).float()
        self.sizes = [(level.shape[2], level.shape[3]) for level in maps]

    def __call__(self, boxes: Tensor) -> Tensor:
        """Boxes (batch, n, 4) give features (batch, n, bins · bins · channels)."""
        batch, positions, channels = self.table.shape
        level = level_of(boxes[..., 2:] - boxes[..., :2], self.strides)

        def per_box(values: Sequence[int]) -> Tensor:
            return torch.stack([(level == index) * value for index, value in enumerate(values)]).sum(0)[..., None]

        areas = [height * width for height, width in self.sizes]
        heights, widths = (per_box(sides) for sides in zip(*self.sizes, strict=True))
        first_row = per_box([sum(areas[:index]) for index in range(len(areas))])
        first_row = first_row + positions * torch.arange(batch, device=boxes.device)[:, None, None]
        edges = boxes / per_box(self.strides) - 0.5
        xs, x_weights = self._neighbours(edges[..., 0, None], edges[..., 2, None], widths)
        ys, y_weights = self._neighbours(edges[..., 1, None], edges[..., 3, None], heights)
        rows = (first_row[..., None] + ys * widths[..., None])[:, :, :, None, :, None] + xs[:, :, None, :, None, :]
        weights = y_weights[:, :, :, None, :, None] * x_weights[:, :, None, :, None, :]
        terms = (2 * _POINTS) ** 2
        pooled = _weighted_sums(self.table.view(-1, channels), rows.reshape(-1, terms), weights.reshape(-1, terms))
        return pooled.view(batch, boxes.shape[1], -1)

    def _neighbours(self, low: Tensor, high: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        """Along one axis, the positions that each bin reads and their weights, both (batch, n, bins, 4)."""
        count = self.bins * _POINTS
        points = low + (high - low) * (torch.arange(count, device=low.device) + 0.5) / count
        inside = (points >= -1) & (points <= length)
        points = points.nan_to_num().clamp(min=0).minimum(length - 1)
        before, beyond = points.long(), points.frac()
        positions = torch.stack([before, (before + 1).minimum(length - 1)], -1)
        weights = torch.stack([1 - beyond, beyond], -1) * inside[..., None] / _POINTS
        return positions.view(*low.shape[:2], self.bins, -1), weights.view(*low.shape[:2], self.bins, -1)


def _weighted_sums(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """`rows` and `weights`, (bins, terms), give (bins, channels)."""
    if not torch.compiler.is_exporting():
        return functional.embedding_bag(rows, table, per_sample_weights=weights, mode="sum")
    # ONNX has no such operator, and would get a loop over the bins. A few terms at a time need less memory than all.
    parts = zip(rows.split(4, 1), weights[:, None].split(4, 2), strict=True)
    return reduce(torch.add, (weight @ functional.embedding(row, table) for row, weight in parts))[:, 0]
