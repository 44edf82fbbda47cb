"""Cutout and Mixup for detection. Images are (batch, 3, height, width), boxes (batch, cells, 4)."""

import torch
from torch import Tensor

from cytoray.data.training_tiles import IGNORED, PADDING


def cut_out(images: Tensor, boxes: Tensor, labels: Tensor, holes: Tensor) -> tuple[Tensor, Tensor]:
    """Paints one box per image white. A cell that loses half of its area, or its centre, is no longer an example."""
    xs, ys = (torch.arange(side, device=images.device) + 0.5 for side in (images.shape[3], images.shape[2]))
    across = (xs > holes[:, 0, None]) & (xs < holes[:, 2, None])
    down = (ys > holes[:, 1, None]) & (ys < holes[:, 3, None])
    low, high = holes[:, None, :2], holes[:, None, 2:]
    covered = (boxes[..., 2:].minimum(high) - boxes[..., :2].maximum(low)).clamp(min=0).prod(-1)
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    lost = (2 * covered > (boxes[..., 2:] - boxes[..., :2]).prod(-1)) | ((centres > low) & (centres < high)).all(-1)
    images = images.masked_fill(down[:, None, :, None] & across[:, None, None], 1)
    return images, labels.masked_fill(lost & (labels != PADDING), IGNORED)


def mix_up(images: Tensor, labels: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Blends in `weight` of the previous image of the batch. The labels double: its own, then the other's."""
    others = labels.roll(1, 0).masked_fill(weight[:, None] == 0, PADDING)
    return images.lerp(images.roll(1, 0), weight[:, None, None, None]), torch.cat([labels, others], 1)


def with_partner(values: Tensor) -> Tensor:
    """Any other per-cell values, lined up with the labels of `mix_up`."""
    return torch.cat([values, values.roll(1, 0)], 1)
