"""The losses of the group heads and the fusion head (equations 10 and 11)."""

from typing import NamedTuple

import torch
from torch import Tensor

from cytoray.data.training_tiles import IGNORED
from cytoray.methods.pgcc.model import PGCCNet
from cytoray.methods.pgcc.recipe import CorrectionSettings, LossSettings
from cytoray.methods.rcnn import boxes, targets
from cytoray.methods.rcnn.head import BOX_WEIGHTS
from cytoray.training.feed import Batch

NORMAL = 0
OBJECT_IOU = 0.5


class Regions(NamedTuple):
    """Sampled proposals, (batch, regions, …), with what each should become."""

    boxes: Tensor
    real: Tensor
    labels: Tensor
    clusters: Tensor
    offsets: Tensor
    on_normal_cell: Tensor


def annotated_cells(labels: Tensor, settings: LossSettings) -> Tensor:
    """The cells whose boxes the network learns to find."""
    return labels >= NORMAL if settings.normal_cells == "proposed" else labels > NORMAL


@torch.no_grad()
def sample_regions(proposals: Tensor, real: Tensor, batch: Batch, settings: LossSettings) -> Regions:
    truth, labels = batch["boxes"], batch["labels"]
    known = labels > NORMAL if settings.normal_cells == "background" else labels >= NORMAL
    candidates, real = torch.cat([proposals, truth], 1), torch.cat([real, known], 1)
    matches = targets.match(truth, known | (labels == IGNORED), candidates, OBJECT_IOU, OBJECT_IOU)
    cell = matches.clamp(min=0)
    label = labels.gather(1, cell) * (matches >= 0)
    on_normal = (matches >= 0) & (label == NORMAL)
    chosen, real = targets.sample(
        real & (label > NORMAL), real & (label == NORMAL), settings.regions, settings.positive_share, on_normal
    )
    regions, cell = boxes.take(candidates, chosen), cell.gather(1, chosen)
    return Regions(
        regions,
        real,
        label.gather(1, chosen) * real,
        batch["clusters"].gather(1, cell).long(),
        boxes.encode(boxes.take(truth, cell), regions, BOX_WEIGHTS),
        on_normal.gather(1, chosen) & real & (settings.normal_cells == "proposed"),
    )


def group_losses(model: PGCCNet, pooled: Tensor, regions: Regions) -> dict[str, Tensor]:
    """l_G, term by term. To each head, the cells of other groups are background. Every head always has a loss."""
    losses = {}
    for group, head, local in zip(model.architecture.groups, model.heads, model.local_labels, strict=True):
        output, labels = head(pooled), local[regions.labels, regions.clusters]
        losses[f"{group.name}_class"] = targets.class_loss(output.logits, labels, regions.real, regions.real)
        boxed = (labels > 0) | regions.on_normal_cell
        losses[f"{group.name}_box"] = targets.box_loss(output.offsets, regions.offsets, boxed, regions.real)
    return losses


@torch.no_grad()
def label_confidence(model: PGCCNet, pooled: Tensor, regions: Regions) -> Tensor:
    """The probability that each region's own group's head gives to its label, (batch, regions)."""
    by_group = model.group_probabilities([head(pooled) for head in model.heads])
    own_group = model.local_labels[:, regions.labels, regions.clusters] > 0
    return (by_group.take_along_dim(regions.labels[None, ..., None], -1)[..., 0] * own_group).sum(0)


def fusion_losses(
    model: PGCCNet, pooled: Tensor, regions: Regions, confidence: Tensor, correction: CorrectionSettings | None
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """l_T + λ·l_C + l_reg, and CCFS's tallies."""
    assert model.fusion is not None and model.centres is not None
    output, labels, abnormal = model.fusion(pooled), regions.labels, regions.labels > NORMAL
    losses = {
        "fusion_class": targets.class_loss(output.logits, labels, regions.real, regions.real),
        "fusion_box": targets.box_loss(
            output.offsets, regions.offsets, abnormal | regions.on_normal_cell, regions.real
        ),
    }
    if correction is None:
        return losses, {}
    with torch.no_grad():
        typical = abnormal & (confidence > correction.threshold)
        corrected, judged = model.centres.correct(output.features, labels)
        confusing = abnormal & ~typical & judged
    losses["corrected_class"] = correction.weight * targets.class_loss(
        output.logits, corrected, confusing, regions.real
    )
    return losses, {
        "centres": model.centres.tally(output.features, labels, regions.clusters, typical),
        "cells": abnormal.sum(),
        "typical": typical.sum(),
        "moved": (confusing & (corrected != labels)).sum(),
    }
