"""Crop, flip, turn, zoom and shift, in one resampling."""

import torch
from torch import Tensor
from torch.nn import functional

from cytoray.data.training_tiles import IGNORED, PADDING


def orientation(flip_x: Tensor, flip_y: Tensor, angle: Tensor) -> Tensor:
    """Matrices (batch, 2, 2) that mirror and then turn, by radians."""
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    return turn * (1 - 2 * torch.stack([flip_x, flip_y], 1).float())[:, None]


def elastic_field(count: int, side: int, strength: float, device: torch.device) -> Tensor:
    """Smooth displacements (count, side, side, 2) of about `strength` sides. They swirl, so areas hardly change."""
    stream = functional.interpolate(torch.randn(count, 1, 4, 4, device=device), (side + 1, side + 1), mode="bicubic")[
        :, 0
    ]
    swirl = torch.stack([stream.diff(dim=1)[..., 1:], -stream.diff(dim=2)[:, 1:]], -1)
    return swirl * (strength * side * side / 4)


def warp_pixels(
    pixels: Tensor, centre: Tensor, turn: Tensor, zoom: Tensor, size: tuple[int, int], bend: Tensor | None = None
) -> Tensor:
    """Views of `size` (width, height) in which source point p lies at zoom · turn · (p − centre) from the middle.

    uint8 (batch, height, width, 3) becomes floats from 0 to 1, (batch, 3, height, width). Outside is white.
    """
    grid = _grid(pixels, centre, turn, zoom, size, bend)
    darkness = (~pixels).float().permute(0, 3, 1, 2)
    return 1 - functional.grid_sample(darkness, grid, align_corners=False) / 255


def warp_masks(masks: Tensor, centre: Tensor, turn: Tensor, zoom: Tensor, size: tuple[int, int]) -> Tensor:
    """uint8 (batch, height, width) as `warp_pixels` moves it. Outside is 0."""
    grid = _grid(masks, centre, turn, zoom, size, None)
    return functional.grid_sample(masks[:, None].float(), grid, "nearest", align_corners=False)[:, 0].to(torch.uint8)


def _grid(
    pixels: Tensor, centre: Tensor, turn: Tensor, zoom: Tensor, size: tuple[int, int], bend: Tensor | None
) -> Tensor:
    height, width = pixels.shape[1:3]
    back = turn.transpose(1, 2) / zoom[:, None, None]
    xs, ys = (torch.arange(side, device=pixels.device) + (1 - side) / 2 for side in size)
    source = (
        back[:, None, None, :, 0] * xs[:, None] + back[:, None, None, :, 1] * ys[:, None, None] + centre[:, None, None]
    )
    source = source if bend is None else source + bend
    return torch.stack([source[..., 0] * (2 / width), source[..., 1] * (2 / height)], -1) - 1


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
