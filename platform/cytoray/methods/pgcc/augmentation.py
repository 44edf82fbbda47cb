"""Draws each tile's transforms: those of the recipe's view for all, and CBCD's (table 1) for the extra copies."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from cytoray.augment.colour import recolour, restain
from cytoray.augment.geometry import orientation, warp_boxes, warp_pixels
from cytoray.augment.occlusion import cut_out, mix_up, with_partner
from cytoray.methods.pgcc.recipe import BalanceSettings, ViewSettings
from cytoray.methods.rcnn.boxes import take
from cytoray.training.feed import Batch

# What a magnitude of 1 means.
_HUE_TURNS, _SATURATION, _BRIGHTNESS, _DENSITY, _CHANNEL_DENSITY = 0.05, 0.4, 0.15, 0.5, 0.25
_SHIFT, _HOLE, _MIXED = 0.2, 0.3, 0.5


class Operations(NamedTuple):
    """Per tile, a magnitude from 0.5 to 1, signed where it has a direction, or 0 if the operation is not drawn."""

    hue: Tensor
    saturation: Tensor
    brightness: Tensor
    flip: Tensor
    scale: Tensor
    translate: Tensor
    cutout: Tensor
    mixup: Tensor


def draw_operations(copies: Tensor, balance: BalanceSettings) -> Operations:
    """For each copy one family, by α, β and γ; then two of three colour or shape operations, or one of two hybrids."""
    family, spared, hybrid = torch.rand(3, len(copies), device=copies.device)
    family = family * (balance.alpha + balance.beta + balance.gamma)
    colour, mixed = family < balance.alpha, family >= balance.alpha + balance.beta
    drawn = [chosen & ((spared * 3).long() != index) for chosen in (colour, ~colour & ~mixed) for index in range(3)]
    drawn += [mixed & (hybrid < 0.5), mixed & (hybrid >= 0.5)]
    signed = _either_way(len(drawn), len(copies), like=copies)
    return Operations(*((signed / 2 + signed.sign() / 2) * torch.stack(drawn) * copies))


def augment(batch: Batch, view: ViewSettings, balance: BalanceSettings | None, points: bool) -> Batch:
    """`batch` holds `pixels`, `boxes`, `labels` (above 0 if abnormal), `clusters` and `copy`."""
    pixels, boxes, labels, clusters = batch["pixels"], batch["boxes"], batch["labels"], batch["clusters"]
    count, height, width, _ = pixels.shape
    size = (min(view.crop, width, height),) * 2 if view.crop else (width, height)
    extent = torch.stack([boxes.new_full((), side) for side in size])
    drawn = draw_operations(batch["copy"] & (balance is not None), balance or BalanceSettings())

    centre = _crop_centres(boxes, labels, view.focus, extent, (width, height))
    centre = centre + (_SHIFT * drawn.translate[:, None] * _either_way(count, 2, like=boxes).sign() * extent).round()
    turn = _orientations(drawn.flip, view.turn, size[0] == size[1], points)
    zoom = (1 + (balance.zoom if balance else 0)) ** drawn.scale
    images = warp_pixels(pixels, centre, turn, zoom, size)
    boxes, labels = warp_boxes(boxes, labels, centre, turn, zoom, size, points)

    if view.colour:
        density = _DENSITY * _either_way(count, 1, like=boxes) + _CHANNEL_DENSITY * _either_way(count, 3, like=boxes)
        images = restain(images, (view.colour * density).exp())
    if view.colour or balance:
        hue, saturation, brightness = torch.stack(drawn[:3]) + view.colour * _either_way(3, count, like=boxes)
        images = recolour(images, _HUE_TURNS * hue, (_SATURATION * saturation).exp(), (_BRIGHTNESS * brightness).exp())
    if balance:
        middle, half = torch.rand_like(centre) * extent, _HOLE / 2 * drawn.cutout.abs()[:, None] * min(size)
        images, labels = cut_out(images, boxes, labels, torch.cat([middle - half, middle + half], 1))
        images, labels = mix_up(images, labels, _MIXED * drawn.mixup.abs() * (count > 1))
        boxes, clusters = with_partner(boxes), with_partner(clusters)
    return {"images": images, "boxes": boxes, "labels": labels, "clusters": clusters}


def _either_way(*shape: int, like: Tensor) -> Tensor:
    return 2 * torch.rand(shape, device=like.device) - 1


def _crop_centres(boxes: Tensor, labels: Tensor, focus: float, extent: Tensor, tile: tuple[int, int]) -> Tensor:
    """Inside the tile and on whole pixels, so that a plain crop is not blurred."""
    room = torch.stack([boxes.new_full((), side) for side in tile]) - extent
    luck, cell = (torch.rand(labels.shape, device=boxes.device) * (labels > 0)).max(1, keepdim=True)
    box = take(boxes, cell)[:, 0]
    near_cell = (box[:, :2] + box[:, 2:] - extent) / 2 + 0.4 * extent * _either_way(len(boxes), 2, like=boxes)
    corner = torch.where((luck > 0) & (torch.rand_like(luck) < focus), near_cell, torch.rand_like(near_cell) * room)
    return corner.clamp(min=0).minimum(room).round() + extent / 2


def _orientations(flip: Tensor, turn: bool, square: bool, points: bool) -> Tensor:
    """Only points may turn by any angle: an outline's box would grow looser."""
    coins = (torch.rand(4, len(flip), device=flip.device) < 0.5) & turn
    angle = coins[2] * (math.pi / 2 * square) + coins[3] * torch.rand_like(flip) * (math.pi / 2 * square * points)
    return orientation(coins[0] ^ (flip > 0), coins[1] ^ (flip < 0), angle)
