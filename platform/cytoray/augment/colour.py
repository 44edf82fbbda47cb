"""Colour changes with their own strength for each image. Images are (batch, 3, height, width), from 0 to 1."""

import math

import torch
from torch import Tensor


def recolour(images: Tensor, hue: Tensor, saturation: Tensor, brightness: Tensor) -> Tensor:
    """Turns colours about the grey axis by `hue` full turns, and scales their distance from it and their level."""
    identity = torch.eye(3, device=images.device)
    grey = torch.full_like(identity, 1 / 3)
    quarter_turn = (identity.roll(1, 0) - identity.roll(-1, 0)) / math.sqrt(3)
    angle = (2 * math.pi * hue)[:, None, None]
    chroma = angle.cos() * (identity - grey) + angle.sin() * quarter_turn
    matrix = brightness[:, None, None] * (grey + saturation[:, None, None] * chroma)
    return (matrix @ images.flatten(2)).view(images.shape).clamp(0, 1)


def restain(images: Tensor, density: Tensor) -> Tensor:
    """Multiplies each channel's optical density by `density` (batch, 3), as more or less dye would."""
    return (images.clamp(min=1e-3).log() * density[:, :, None, None]).exp()
