"""Which anchors and proposals train, towards what, and with which loss."""

import torch
from torch import Tensor
from torch.nn import functional

from cytoray.methods.rcnn.boxes import pairwise_iou

BELOW, BETWEEN = -1, -2
_QUADRATIC_BELOW = 1 / 9


def match(truth: Tensor, present: Tensor, candidates: Tensor, low: float, high: float, rescue: bool = False) -> Tensor:
    """For each candidate, (batch, n), the index of the annotated box that it overlaps most, or BELOW or BETWEEN.

    `truth` is (batch, cells, 4), with `present` false on padding. `rescue` keeps each box's best candidates
    even if they are under `high`.
    """
    iou = pairwise_iou(truth * present[..., None], candidates)
    best, index = iou.max(1)
    matches = index.masked_fill(best < high, BETWEEN).masked_fill(best < low, BELOW)
    if rescue:
        matches = torch.where((iou == iou.amax(2, keepdim=True).clamp(min=1e-6)).any(1), index, matches)
    return matches


def sample(
    positive: Tensor, negative: Tensor, count: int, share: float, urgent: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Random indices (batch, count), and which of them are real. At most `share` are positive, and those come first.

    `urgent` negatives are taken before the others.
    """
    count = min(count, positive.shape[1])
    luck = torch.rand(positive.shape, device=positive.device)
    chosen = luck.masked_fill(~positive, -1).topk(max(1, int(count * share)), sorted=False).indices
    positive = positive & torch.zeros_like(positive).scatter(1, chosen, True)
    priority = 6.0 * positive + 2.0 * negative + (0 if urgent is None else 2.0 * (urgent & negative))
    priority, indices = (priority + luck).topk(count)
    return indices, priority >= 2


def masked_mean(losses: Tensor, counted: Tensor, among: Tensor) -> Tensor:
    """The sum of the counted losses over the number of samples."""
    return torch.where(counted, losses, 0).sum() / among.sum().clamp(min=1)


def class_loss(logits: Tensor, labels: Tensor, counted: Tensor, among: Tensor) -> Tensor:
    losses = functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten().clamp(min=0), reduction="none")
    return masked_mean(losses.view_as(labels), counted, among)


def box_loss(offsets: Tensor, wanted: Tensor, counted: Tensor, among: Tensor) -> Tensor:
    losses = functional.smooth_l1_loss(offsets.float(), wanted, beta=_QUADRATIC_BELOW, reduction="none")
    return masked_mean(losses.sum(-1), counted, among)
