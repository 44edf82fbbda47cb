"""Box arithmetic. Boxes are x0, y0, x1, y1 in the last dimension, under any leading ones."""

import math

import torch
from torch import Tensor

_LARGEST_GROWTH = math.log(1000 / 16)


def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """(…, n, 4) and (…, m, 4) give (…, n, m)."""
    ax0, ay0, ax1, ay1 = first.movedim(-1, 0).contiguous()[..., None]
    bx0, by0, bx1, by1 = second.movedim(-1, 0).contiguous()[..., None, :]
    shared = (ax1.minimum(bx1) - ax0.maximum(bx0)).clamp_(min=0) * (ay1.minimum(by1) - ay0.maximum(by0)).clamp_(min=0)
    return shared / ((ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0) - shared).clamp_(min=1e-6)


def encode(boxes: Tensor, references: Tensor, weights: tuple[float, float] = (1, 1)) -> Tensor:
    """The shift, in reference sizes, and the log growth that turn references into boxes."""
    (centre, size), (reference_centre, reference_size) = _centre_and_size(boxes), _centre_and_size(references)
    return torch.cat(
        [weights[0] * (centre - reference_centre) / reference_size, weights[1] * (size / reference_size).log()], -1
    )


def decode(offsets: Tensor, references: Tensor, weights: tuple[float, float] = (1, 1)) -> Tensor:
    centre, size = _centre_and_size(references)
    offsets = offsets.float()
    centre = centre + offsets[..., :2] / weights[0] * size
    half = size * (offsets[..., 2:] / weights[1]).clamp(max=_LARGEST_GROWTH).exp() / 2
    return torch.cat([centre - half, centre + half], -1)


def clip(boxes: Tensor, height: int, width: int) -> Tensor:
    return torch.stack(
        [edge.clamp(0, limit) for edge, limit in zip(boxes.unbind(-1), (width, height) * 2, strict=True)], -1
    )


def take(values: Tensor, indices: Tensor) -> Tensor:
    """Rows of `values` (batch, n, …) at `indices` (batch, k)."""
    return values[torch.arange(values.shape[0], device=values.device)[:, None], indices]


def suppress(boxes: Tensor, valid: Tensor, threshold: float, rounds: int) -> Tensor:
    """Non-maximum suppression of boxes (batch, n, 4) in falling order of score, as a mask.

    Each round strikes the boxes that overlap a better one which survived the round before. The result equals
    greedy suppression unless a chain of boxes, each overlapping the next, is longer than `rounds`.
    """
    beats = (pairwise_iou(boxes, boxes) > threshold).triu(1).float()
    kept = valid
    with torch.autocast(boxes.device.type, enabled=False):
        for _ in range(rounds):
            kept = valid & ((kept[:, None].float() @ beats)[:, 0] == 0)
    return kept


def best_distinct(boxes: Tensor, scores: Tensor, threshold: float, count: int, rounds: int) -> tuple[Tensor, Tensor]:
    """Indices (batch, count) of the best boxes after suppression, and which of them are real. −inf marks padding."""
    scores, order = scores.sort(descending=True)
    kept = suppress(take(boxes, order), scores > -math.inf, threshold, rounds)
    scores, best = scores.masked_fill(~kept, -math.inf).topk(min(count, scores.shape[1]))
    return order.gather(1, best), scores > -math.inf


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3)
