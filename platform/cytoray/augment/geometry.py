"""Crop, flip, turn, zoom and shift, in one resampling."""

import torch
from torch import Tensor
from torch.nn import functional

from cytoray.data.training_tiles import IGNORED, PADDING


def orientation(flip_x: Tensor, flip_y: Tensor, angle: Tensor) -> Tensor:
    """Matrices (batch, 2, 2) that mirror and then turn, by radians."""
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    return turn * (1 - 2 * torch.stack([flip_x, flip_y], 1).float())[:, None]


def warp_pixels(pixels: Tensor, centre: Tensor, turn: Tensor, zoom: Tensor, size: tuple[int, int]) -> Tensor:
    """Views of `size` (width, height) in which source point p lies at zoom · turn · (p − centre) from the middle.

    uint8 (batch, height, width, 3) becomes floats from 0 to 1, (batch, 3, height, width). Outside is white.
    """
    _, height, width, _ = pixels.shape
    back = turn.transpose(1, 2) / zoom[:, None, None]
    xs, ys = (torch.arange(side, device=pixels.device) + (1 - side) / 2 for side in size)
    source = (
        back[:, None, None, :, 0] * xs[:, None] + back[:, None, None, :, 1] * ys[:, None, None] + centre[:, None, None]
    )
    grid = torch.stack([source[..., 0] * (2 / width), source[..., 1] * (2 / height)], -1) - 1
    darkness = (~pixels).float().permute(0, 3, 1, 2)
    return 1 - functional.grid_sample(darkness, grid, align_corners=False) / 255


def warp_boxes(
    boxes: Tensor, labels: Tensor, centre: Tensor, turn: Tensor, zoom: Tensor, size: tuple[int, int], points: bool
) -> tuple[Tensor, Tensor]:
    """Boxes (batch, cells, 4) as `warp_pixels` moves them, and labels without those that left the view.

    The square around a point keeps its size, which is a convention and says nothing about the cell.
    """
    limit = torch.stack([boxes.new_full((), side) for side in size])
    forward = turn.transpose(1, 2) * zoom[:, None, None]
    middles = ((boxes[..., :2] + boxes[..., 2:]) / 2 - centre[:, None]) @ forward + limit / 2
    halves = (boxes[..., 2:] - boxes[..., :2]) / 2
    halves = halves if points else halves @ forward.abs()
    moved = torch.cat([middles - halves, middles + halves], -1)
    visible = moved.clamp(min=0).minimum(limit.repeat(2))
    centred = ((middles >= 0) & (middles <= limit)).all(-1)
    gone = ((visible[..., 2:] - visible[..., :2]) < 1).any(-1) | (labels == PADDING)
    return moved if points else visible, labels.masked_fill(~centred, IGNORED).masked_fill(gone, PADDING)
