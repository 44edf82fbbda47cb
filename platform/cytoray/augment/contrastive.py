"""The views that contrastive methods compare, for a whole batch on the device."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from cytoray.augment import photometric
from cytoray.recipes import Count, Share

Shift = Literal["colour", "rotation", "none"]
COPIES: dict[Shift, int] = {"colour": 3, "rotation": 4, "none": 1}
_JITTERED, _SIGMAS, _WIDEST = 0.8, (0.1, 2.0), 4 / 3
_ERASED = 8


@dataclass(frozen=True)
class ViewSettings:
    size: Count = 224
    least_area: Share = 0.08
    """Of the tile, that a crop shows."""
    jitter: Share = 0.4
    """Of brightness, contrast and saturation."""
    hue: Share = 0.1
    """Of a full turn, either way. Not used with colour shifts, which it would blur."""
    grey: Share = 0.2
    blur: Share = 0.5
    """These two are chances."""


def two_views(pixels: Tensor, shift: Shift, settings: ViewSettings) -> tuple[Tensor, Tensor]:
    """From uint8 (batch, height, width, 3), each tile under every shift: twice (batch, copies, 3, size, size)."""
    count, copies, device = len(pixels), COPIES[shift], pixels.device
    images = pixels.permute(0, 3, 1, 2).contiguous() / 255
    if shift == "rotation":
        side = min(images.shape[2:])
        images = torch.stack([images[..., :side, :side].rot90(turns, (2, 3)) for turns in range(copies)], 1).flatten(
            0, 1
        )
    else:
        images = images.repeat_interleave(copies, 0)
    # Copy k draws its hue from the k-th third of the circle, and both of its views share the draw.
    hue = (torch.arange(count * copies, device=device) % copies + _uniform(images, -0.5, 0.5)) / copies
    first, second = (_view(images, settings, hue if shift == "colour" else None) for _ in range(2))
    return first.unflatten(0, (count, copies)), second.unflatten(0, (count, copies))


def resized_crop(images: Tensor, corner: Tensor, extent: Tensor, mirrored: Tensor, size: int) -> Tensor:
    """`corner` and `extent` are (batch, 2), as x and y in shares of the image."""
    steps = (torch.arange(size, device=images.device) + 0.5) / size
    across = torch.where(mirrored[:, None], 1 - steps, steps)
    xs, ys = (
        2 * (corner[:, axis, None] + extent[:, axis, None] * along) - 1 for axis, along in enumerate((across, steps))
    )
    grid = torch.stack(torch.broadcast_tensors(xs[:, None, :], ys[:, :, None]), 3)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _view(images: Tensor, settings: ViewSettings, shared_hue: Tensor | None) -> Tensor:
    area, ratio = (
        _uniform(images, settings.least_area, 1),
        _uniform(images, -math.log(_WIDEST), math.log(_WIDEST)).exp(),
    )
    extent = torch.stack([area * ratio, area / ratio], 1).sqrt().clamp(max=1)
    views = resized_crop(images, torch.rand_like(extent) * (1 - extent), extent, _chance(images, 0.5), settings.size)
    jittered = _chance(images, _JITTERED)
    if shared_hue is not None:
        views = photometric.adjust_hue(views, shared_hue)
    for adjust in (photometric.adjust_brightness, photometric.adjust_contrast, photometric.adjust_saturation):
        views = adjust(views, 1 + jittered * _uniform(images, -settings.jitter, settings.jitter))
    if shared_hue is None and settings.hue:
        views = photometric.adjust_hue(views, jittered * _uniform(images, -settings.hue, settings.hue))
    views = photometric.adjust_saturation(views, 1 - _chance(images, settings.grey).float())
    sigma = torch.where(_chance(images, settings.blur), _uniform(images, *_SIGMAS), _SIGMAS[0])
    return photometric.blur(views, sigma, min(6, settings.size - 1))


def _uniform(images: Tensor, low: float, high: float) -> Tensor:
    return low + (high - low) * torch.rand(len(images), device=images.device)


def _chance(images: Tensor, probability: float) -> Tensor:
    return _uniform(images, 0, 1) < probability


def five_positives(images: Tensor) -> Tensor:
    """LCC-Net's, of square images: turned, flipped, as BGR, with 8 × 8 px erased, and with the contrast stretched."""
    side = images.shape[2]
    corners = torch.randint(max(1, side - _ERASED + 1), (2, len(images), 1), device=images.device)
    rows, columns = (offsets := torch.arange(side, device=images.device) - corners).ge(0) & offsets.lt(_ERASED)
    erased = images.masked_fill((rows[:, :, None] & columns[:, None])[:, None], 0)
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    stretched = torch.where(high > low, (images - low) / (high - low).clamp(min=1e-6), images)
    return torch.stack([images.rot90(1, (2, 3)), images.flip(2), images.flip(1), erased, stretched], 1)
