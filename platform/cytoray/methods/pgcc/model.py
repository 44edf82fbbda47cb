"""PGCC-Net: one proposal network, a head per group of cells, and a fusion head over their boxes (section 3.3)."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from cytoray.methods.backbones import BackboneSettings, Pyramid, as_images
from cytoray.methods.kind import Predictor
from cytoray.methods.pgcc.ccfs import FeatureCentres
from cytoray.methods.pgcc.groups import Group
from cytoray.methods.pgcc.recipe import DetectorSettings, PredictSettings
from cytoray.methods.rcnn import boxes, rpn
from cytoray.methods.rcnn.head import BOX_WEIGHTS, BoxHead, HeadOutput
from cytoray.methods.rcnn.pooling import RoIPool
from cytoray.training.hardware import narrowed

_MIRRORED_AXES = ((), (3,), (2,), (2, 3))
_FINAL_ROUNDS = 16


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build the network again."""

    classes: tuple[str, ...]
    groups: tuple[Group, ...]
    anchors: tuple[tuple[tuple[float, ...], ...], ...]
    backbone: BackboneSettings
    detector: DetectorSettings
    points: bool
    """Boxes are squares around points, and stay whole at the edge of a view."""
    fusion: bool = False
    merge: bool = False
    """Whether the fusion head looks at the group heads' boxes, rather than at the same proposals as they do."""


class PGCCNet(nn.Module):
    local_labels: Tensor
    """(groups, 1 + classes, 2): what a group's head calls an individual or a cluster of a class; 0 if not its own."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        backbone, detector, classes = architecture.backbone, architecture.detector, architecture.classes
        inputs = backbone.channels * detector.bins**2
        self.pyramid = Pyramid(backbone)
        self.rpn = rpn.ProposalNetwork(backbone.channels, backbone.strides, architecture.anchors)
        self.heads = nn.ModuleList(
            BoxHead(inputs, detector.head_width, len(group.classes)) for group in architecture.groups
        )
        self.fusion = BoxHead(inputs, detector.head_width, len(classes)) if architecture.fusion else None
        self.centres = FeatureCentres(len(classes), detector.head_width) if architecture.fusion else None
        self.register_buffer(
            "local_labels", torch.tensor([g.local_labels(classes) for g in architecture.groups]), persistent=False
        )

    def look(self, images: Tensor, breadth: int = 1) -> tuple[RoIPool, list[rpn.Level], Tensor, Tensor]:
        """The pool of features, the proposal network's output, its proposals, and which of those are real."""
        maps = self.pyramid(images)
        levels = self.rpn(maps)
        detector = self.architecture.detector
        size = None if self.architecture.points else (images.shape[2], images.shape[3])
        return (
            self._pool(maps),
            levels,
            *rpn.propose(levels, breadth * detector.candidates, breadth * detector.proposals, size),
        )

    @torch.no_grad()
    def fusion_proposals(
        self, pool: RoIPool, proposals: Tensor, real: Tensor, breadth: int = 1
    ) -> tuple[Tensor, Tensor]:
        """The group heads' boxes, merged: of each proposal, the version of the head that is surest of it."""
        if not self.architecture.merge:
            return proposals, real
        pooled = pool(proposals)
        outputs = [head(pooled) for head in self.heads]
        # Log odds of any class against background, which do not saturate as probabilities do.
        odds = torch.stack([out.logits[..., 1:].logsumexp(-1) - out.logits[..., 0] for out in outputs], -1)
        scores, surest = odds.max(-1)
        surest = surest[..., None, None].expand(-1, -1, 4, 1)  # take_along_dim would tie an export to one batch size.
        offsets = torch.stack([out.offsets for out in outputs], -1).gather(-1, surest)[..., 0]
        refined = boxes.decode(offsets, proposals, BOX_WEIGHTS)
        count = breadth * self.architecture.detector.fusion_proposals
        best, real = boxes.best_distinct(
            refined, scores.masked_fill(~real, -math.inf), rpn.DUPLICATE_IOU, count, rpn.SUPPRESSION_ROUNDS
        )
        return boxes.take(refined, best), real

    def group_probabilities(self, outputs: list[HeadOutput]) -> Tensor:
        """Each head's probability of each class, (groups, batch, regions, 1 + classes); 0 for classes not its own."""
        columns = self.local_labels.amax(2)
        return torch.stack(
            [out.logits.softmax(-1)[..., own] * (own > 0) for out, own in zip(outputs, columns, strict=True)]
        )

    def detector(self, settings: PredictSettings) -> Predictor:
        """uint8 tiles (batch, height, width, 3) give boxes (batch, cells, 4) and probabilities (batch, cells, classes).

        Rows past a tile's last cell have probability 0.
        """
        surveyed_by = [self.architecture, settings.views, settings.breadth]
        return Predictor(partial(self._survey, settings), partial(self._decide, settings), surveyed_by)

    def _survey(self, settings: PredictSettings, pixels: Tensor) -> dict[str, Tensor]:
        """The regions to judge, and their features in each mirror image."""
        images = as_images(pixels)
        pool, _, regions, real = self.look(images, settings.breadth)
        if self.fusion is not None:
            regions, real = self.fusion_proposals(pool, regions, real, settings.breadth)
        survey = {"regions": regions, "real": real}
        for view, axes in enumerate(_MIRRORED_AXES[: settings.views]):
            pool = self._pool(self.pyramid(images.flip(axes))) if axes else pool
            survey[f"view{view}"] = narrowed(pool(_mirror(regions, axes, images)))
        return survey

    def _decide(self, settings: PredictSettings, survey: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        views = [self._judge(survey[f"view{view}"]) for view in range(settings.views)]
        moved = [
            boxes.decode(_mirror_offsets(offsets, axes), survey["regions"], BOX_WEIGHTS)
            for (offsets, _), axes in zip(views, _MIRRORED_AXES, strict=False)
        ]
        found, probabilities = torch.stack(moved).mean(0), torch.stack([view[1] for view in views]).mean(0)
        scores = probabilities.sum(-1).masked_fill(~survey["real"], -math.inf)
        best, real = boxes.best_distinct(found, scores, settings.duplicate_iou, settings.cells, _FINAL_ROUNDS)
        return boxes.take(found, best), in_context(boxes.take(probabilities, best) * real[..., None], settings.context)

    def _pool(self, maps: list[Tensor]) -> RoIPool:
        return RoIPool(maps, self.architecture.backbone.strides, self.architecture.detector.bins)

    def _judge(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """Offsets and probabilities, by the fusion head or, until there is one, by the group heads together."""
        if self.fusion is not None:
            output = self.fusion(pooled)
            return output.offsets, output.logits.softmax(-1)[..., 1:]
        outputs = [head(pooled) for head in self.heads]
        by_group = self.group_probabilities(outputs)[..., 1:]
        say = functional.normalize(by_group.sum(-1, keepdim=True) + 1e-12, p=1, dim=0)
        offsets = (say * torch.stack([output.offsets for output in outputs])).sum(0)
        total = by_group.sum((0, 3)).clamp(min=1)  # Several heads may each be sure of one cell.
        return offsets, by_group.sum(0) / total[..., None]


def in_context(probabilities: Tensor, weight: float) -> Tensor:
    """Neighbouring cells tend to share a grade. Moves each cell's split between classes towards its tile's.

    `probabilities` is (batch, cells, classes). Each cell's sum stays, and sure cells count most.
    """
    scores = probabilities.sum(-1, keepdim=True)
    typical = functional.normalize((scores * probabilities).sum(1, keepdim=True), p=1, dim=-1)
    return probabilities.lerp(scores * typical, weight)


def _mirror(regions: Tensor, axes: tuple[int, ...], images: Tensor) -> Tensor:
    x0, y0, x1, y1 = regions.unbind(-1)
    if 3 in axes:
        x0, x1 = images.shape[3] - x1, images.shape[3] - x0
    if 2 in axes:
        y0, y1 = images.shape[2] - y1, images.shape[2] - y0
    return torch.stack([x0, y0, x1, y1], -1)


def _mirror_offsets(offsets: Tensor, axes: tuple[int, ...]) -> Tensor:
    dx, dy, *growth = offsets.unbind(-1)
    return torch.stack([-dx if 3 in axes else dx, -dy if 2 in axes else dy, *growth], -1)
