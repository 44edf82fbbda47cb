"""Label credibility correction: which training labels to trust, and at which levels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cytoray.evaluation.classification import LEVELS, Taxonomy
from cytoray.methods.base import Audit
from cytoray.methods.cells.network import per_cell
from cytoray.methods.lcc.posterior import infer_classes
from cytoray.training.feed import Feed
from cytoray.training.stages import StageResult, Weights, read_weights

FOLDS = 5
_TYPICAL_SHARE, _MOST_TYPICAL = 0.3, 1000


@dataclass(frozen=True)
class Correction:
    method: str
    taxonomy: Taxonomy
    folds: tuple[int, ...]
    typical: tuple[int, ...]
    """The user's typical cells, by position."""


def correct_stage(settings: Correction, weights: Weights, feed: Feed) -> tuple[Weights, dict[str, float]]:
    return correct(settings, weights["cells.features"], per_cell(feed.chunks("train"), "labels")[:, 0])


def correct(settings: Correction, features: Tensor, labels: Tensor) -> tuple[Weights, dict[str, float]]:
    """Per cell: the `targets` that train, the levels that are `trusted`, the class `suggested` and the `doubt`."""
    taxonomy, count = settings.taxonomy, len(settings.taxonomy.finest)
    with torch.autocast(features.device.type, enabled=False):
        belief = infer_classes(features, labels, count, torch.tensor(settings.folds))
    given, tallies = functional.one_hot(labels, count).float(), {"flip_rate": belief.flip_rate}
    if settings.method == "posterior":
        suggested, doubt, targets = belief.doubting.argmax(1), 1 - (belief.doubting * given).sum(1), belief.posterior
        trusted = torch.ones(len(labels), len(LEVELS), dtype=torch.bool)
        survives = targets.argmax(1) == labels
    else:
        support = (belief.unlabelled * given).sum(1)
        typical = _typical(labels, support, settings.typical)
        suggested, doubt, targets = cluster_classes(features, labels, typical, count), 1 - support, given
        trusted = agreement(taxonomy, labels, suggested)
        survives = suggested == labels
        tallies = {"model_chosen": float(len({*range(count)} - {*labels[list(settings.typical)].tolist()}))}
    for emptied in {*range(count)} - {*labels[survives].tolist()}:
        targets[labels == emptied], trusted[labels == emptied] = given[labels == emptied], True
        tallies[f"spared/{taxonomy.finest[emptied]}"] = 1
    members = functional.one_hot(torch.from_numpy(taxonomy.index(taxonomy.level))).float()
    agrees = agreement(taxonomy, labels, suggested)
    tallies |= {"typical": float(agrees[:, 0].sum()), "noisy": float((~agrees.any(1)).sum()), "cells": len(labels)}
    results = {
        "targets": (targets[..., None] * members).sum(1),
        "trusted": trusted.float(),
        "suggested": suggested,
        "doubt": doubt,
    }
    return {f"cells.{name}": value for name, value in results.items()}, tallies


def agreement(taxonomy: Taxonomy, labels: Tensor, suggested: Tensor) -> Tensor:
    """(cells, levels). Agreeing at a level that has only one name counts for nothing."""
    indices = [torch.from_numpy(taxonomy.index(level)) for level in LEVELS]
    return torch.stack(
        [(index[labels] == index[suggested]) & ((index.max() > 0) | (labels == suggested)) for index in indices], 1
    )


def cluster_classes(features: Tensor, labels: Tensor, typical: Tensor, count: int) -> Tensor:
    """k-means from the centres of the typical cells, and then the class that each cell's cluster stands for."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.cluster import KMeans

    points = functional.normalize(features.double() - features.double().mean(0))
    centres = torch.stack([points[typical & (labels == label)].mean(0) for label in range(count)])
    clusters = KMeans(count, init=centres.numpy(), n_init=1).fit(points.numpy())
    classes = linear_sum_assignment(torch.cdist(torch.from_numpy(clusters.cluster_centers_), centres))[1]
    return torch.from_numpy(classes[clusters.labels_])


def audit_of(weights: Weights, taxonomy: Taxonomy, labels: Tensor) -> Audit:
    agrees = agreement(taxonomy, labels, suggested := weights["cells.suggested"]).numpy()
    statuses = np.where(agrees[:, 0], "typical", np.where(agrees.any(1), "confusable", "noisy"))
    return Audit([taxonomy.finest[label] for label in suggested], weights["cells.doubt"].tolist(), statuses.tolist())


def stored(stages: Sequence[StageResult]) -> Weights | None:
    return next((read_weights(stage.weights[-1]) for stage in stages if stage.name == "correction"), None)


def _typical(labels: Tensor, support: Tensor, listed: tuple[int, ...]) -> Tensor:
    """The user's. For a class without any, those whose label an out-of-fold classifier supports most."""
    typical = torch.zeros(len(labels), dtype=torch.bool)
    typical[list(listed)] = True
    for label in {*labels.tolist()} - {*labels[typical].tolist()}:
        count = min(_MOST_TYPICAL, max(1, round(_TYPICAL_SHARE * int((labels == label).sum()))))
        typical[support.masked_fill(labels != label, -1).topk(count).indices] = True
    return typical
