"""torchvision's colour operations and blur, with their own strength for each image.

Images are (batch, 3, height, width), from 0 to 1, and strengths are (batch,).
"""

import torch
from torch import Tensor


def grey(images: Tensor) -> Tensor:
    """One channel."""
    return 0.2989 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]


def adjust_brightness(images: Tensor, factor: Tensor) -> Tensor:
    return (images * _each(factor)).clamp(0, 1)


def adjust_contrast(images: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(grey(images).mean((1, 2, 3), keepdim=True), images, _each(factor)).clamp(0, 1)


def adjust_saturation(images: Tensor, factor: Tensor) -> Tensor:
    """A factor of 0 gives grey."""
    return torch.lerp(grey(images), images, _each(factor)).clamp(0, 1)


def adjust_hue(images: Tensor, turns: Tensor) -> Tensor:
    """Turns HSV's hue, which leaves each pixel's largest and smallest value as they are."""
    red, green, blue = images.split(1, 1)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    blue_or_green = torch.where(value == green, 2 * chroma + blue - red, 4 * chroma + red - green)
    sixths = torch.where(value == red, green - blue, blue_or_green) / chroma.clamp(min=1e-8) + 6 * _each(turns)
    sector = sixths + torch.arange(5, 0, -2, device=images.device).view(3, 1, 1)
    sector = sector - 6 * (sector / 6).floor()
    return value - chroma * sector.minimum(4 - sector).clamp(0, 1)


def blur(images: Tensor, sigma: Tensor, radius: int) -> Tensor:
    """Gaussian, with reflected edges, as two matrix products. A sigma near 0 changes nothing."""
    offsets = torch.arange(-radius, radius + 1, device=images.device)
    kernel = (-0.5 * (offsets / sigma[:, None]) ** 2).softmax(1)
    kernel = kernel * (kernel > 1e-7)  # Denormal numbers would slow a CPU down.

    def matrix(side: int) -> Tensor:
        places = torch.arange(side, device=images.device)
        sources = side - 1 - (side - 1 - (places[:, None] + offsets).abs()).abs()
        return torch.einsum("bk,iks->bis", kernel, (sources[..., None] == places).to(kernel.dtype))[:, None]

    return matrix(images.shape[2]) @ images @ matrix(images.shape[3]).transpose(2, 3)


def _each(values: Tensor) -> Tensor:
    return values[:, None, None, None]
