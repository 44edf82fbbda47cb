"""The region proposal network."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cytoray.methods.rcnn import boxes, targets
from cytoray.methods.rcnn.anchors import lay_anchors

BACKGROUND_IOU, OBJECT_IOU, DUPLICATE_IOU = 0.3, 0.7, 0.7
SUPPRESSION_ROUNDS = 8


class Level(NamedTuple):
    logits: Tensor
    """(batch, anchors)"""
    offsets: Tensor
    """(batch, anchors, 4)"""
    anchors: Tensor
    """(anchors, 4)"""


class ProposalNetwork(nn.Module):
    shapes: Tensor

    def __init__(self, channels: int, strides: Sequence[int], shapes: Sequence[Sequence[Sequence[float]]]) -> None:
        super().__init__()
        self.strides = strides
        self.register_buffer("shapes", torch.tensor(shapes), persistent=False)
        self.hidden = nn.Conv2d(channels, channels, 3, padding=1)
        self.output = nn.Conv2d(channels, 5 * len(shapes[0]), 1)
        nn.init.normal_(self.output.weight, std=0.01)

    def forward(self, maps: list[Tensor]) -> list[Level]:
        levels = []
        for level, features in enumerate(maps):
            output = self.output(self.hidden(features).relu()).permute(0, 2, 3, 1)
            output = output.reshape(features.shape[0], -1, 5).float()
            anchors = lay_anchors(self.shapes[level], self.strides[level], features.shape[2], features.shape[3])
            levels.append(Level(output[..., 0], output[..., 1:], anchors))
        return levels


@torch.no_grad()
def propose(levels: list[Level], candidates: int, count: int, size: tuple[int, int] | None) -> tuple[Tensor, Tensor]:
    """The best `count` boxes, from the best `candidates` of each level, and which are real. `size` clips them."""
    proposals, scores = [], []
    for level in levels:
        logits, best = level.logits.topk(min(candidates, level.logits.shape[1]))
        moved = boxes.decode(boxes.take(level.offsets, best), level.anchors[best])
        moved = boxes.clip(moved, *size) if size else moved
        sizable = (moved[..., 2:] - moved[..., :2] >= 1e-3).all(-1)
        proposals.append(moved)
        scores.append(logits.masked_fill(~boxes.suppress(moved, sizable, DUPLICATE_IOU, SUPPRESSION_ROUNDS), -math.inf))
    merged = torch.cat(scores, 1)
    merged, best = merged.topk(min(count, merged.shape[1]))
    return boxes.take(torch.cat(proposals, 1), best), merged > -math.inf


def proposal_losses(
    levels: list[Level], truth: Tensor, wanted: Tensor, ignored: Tensor, samples: int
) -> tuple[Tensor, Tensor]:
    """Objectness and box loss. `wanted` and `ignored`, (batch, cells), mark rows of `truth`; others are background."""
    logits, offsets = (
        torch.cat([level.logits for level in levels], 1),
        torch.cat([level.offsets for level in levels], 1),
    )
    anchors = torch.cat([level.anchors for level in levels])
    matches = targets.match(truth, wanted | ignored, anchors[None], BACKGROUND_IOU, OBJECT_IOU, rescue=True)
    positive = (matches >= 0) & wanted.gather(1, matches.clamp(min=0))
    chosen, real = targets.sample(positive, matches == targets.BELOW, samples, 0.5)
    positive = positive.gather(1, chosen) & real
    objectness = functional.binary_cross_entropy_with_logits(
        logits.gather(1, chosen), positive.float(), reduction="none"
    )
    goal = boxes.encode(boxes.take(truth, matches.gather(1, chosen).clamp(min=0)), anchors[chosen])
    return targets.masked_mean(objectness, real, real), targets.box_loss(
        boxes.take(offsets, chosen), goal, positive, real
    )
