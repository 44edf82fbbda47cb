"""Anchor shapes fitted to the training boxes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

STRIDES_PER_BOX = 4
"""A box belongs to the level on which it spans from this many strides to twice as many."""
_ROUNDS = 20


def level_of(extents: Tensor, strides: Sequence[int]) -> Tensor:
    """The pyramid level for each width and height, (…, 2)."""
    spans = extents.prod(-1).clamp(min=1e-6).sqrt() / (STRIDES_PER_BOX * strides[0])
    return (spans.log2() + 1e-6).floor().clamp(0, len(strides) - 1).long()


def fit_anchors(
    extents: np.ndarray, strides: Sequence[int], per_level: int
) -> tuple[tuple[tuple[float, ...], ...], ...]:
    """Per level, widths and heights: k-means of its boxes' log extents. A shape without boxes stays as it began."""
    levels = level_of(torch.from_numpy(extents), strides).numpy()
    stretch = np.linspace(-0.35, 0.35, per_level) if per_level > 1 else np.zeros(1)
    fitted = []
    for level, stride in enumerate(strides):
        points = np.log(extents[levels == level])
        middle = np.median(points) if len(points) else np.log(1.4 * STRIDES_PER_BOX * stride)
        shapes = middle + np.stack([stretch, -stretch], 1)
        for _ in range(_ROUNDS):
            nearest = np.abs(points[:, None] - shapes).sum(2).argmin(1)
            for index in np.unique(nearest):
                shapes[index] = points[nearest == index].mean(0)
        fitted.append(tuple(map(tuple, np.exp(shapes).round(1).tolist())))
    return tuple(fitted)


def lay_anchors(shapes: Tensor, stride: int, height: int, width: int) -> Tensor:
    """Shapes (a, 2) centred on every position of a map, as (height · width · a, 4)."""
    ys, xs = (stride * (torch.arange(side, device=shapes.device) + 0.5) for side in (height, width))
    centres = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)[:, :, None]
    return torch.cat([centres - shapes / 2, centres + shapes / 2], -1).view(-1, 4)
