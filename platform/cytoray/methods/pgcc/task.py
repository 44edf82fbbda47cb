"""PGCC-Net's phases, as tasks for the loop."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from cytoray.data.samples import Sample
from cytoray.data.training_tiles import IGNORED, PADDING
from cytoray.evaluation.detection import Evaluation, selection_score
from cytoray.methods.detection import DETECTION
from cytoray.methods.pgcc import losses
from cytoray.methods.pgcc.augmentation import augment
from cytoray.methods.pgcc.cbcd import copy_probability, draw_showings
from cytoray.methods.pgcc.model import Architecture, PGCCNet
from cytoray.methods.pgcc.recipe import BalanceSettings, CorrectionSettings, LossSettings, PredictSettings, ViewSettings
from cytoray.methods.rcnn.pooling import RoIPool
from cytoray.methods.rcnn.rpn import proposal_losses
from cytoray.training.feed import Batch, Feed
from cytoray.training.hardware import narrowed
from cytoray.training.stages import Weights
from cytoray.training.task import Task


@dataclass(frozen=True)
class PhaseSettings:
    architecture: Architecture
    labels: tuple[int, ...]
    """For each class of the training tiles: its number among the detected classes, NORMAL, or IGNORED if excluded."""
    class_counts: tuple[int, ...]
    view: ViewSettings
    balance: BalanceSettings | None
    loss: LossSettings
    breadth: int
    """Of validation, which otherwise ignores the settings of prediction, so that changing those trains nothing."""
    correction: CorrectionSettings | None = None
    frozen: bool = False
    """Only the fusion head trains."""


class Phase(Task):
    model: PGCCNet
    recode: Tensor

    def __init__(self, validation: Sequence[Sample], settings: PhaseSettings, weights: Weights) -> None:
        super().__init__()
        self.validation, self.settings = validation, settings
        self.model = PGCCNet(settings.architecture)
        # The store's two negative labels index from the end, and so stay what they are.
        self.register_buffer("recode", torch.tensor([*settings.labels, PADDING, IGNORED]), persistent=False)
        if settings.frozen:
            self._start_fusion(weights)
            self.frozen_settings = replace(settings, correction=None)
        else:
            self.model.pyramid.body.load_state_dict(weights)

    def _start_fusion(self, weights: Weights) -> None:
        """The fusion head begins as the busiest group's, so that its features mean something from the first step."""
        model, architecture = self.model, self.settings.architecture
        assert model.fusion is not None
        model.load_state_dict(model.state_dict() | weights)
        model.requires_grad_(False)
        model.fusion.requires_grad_(True)
        counts = dict(zip(architecture.classes, self.settings.class_counts, strict=True))
        sizes = [sum(counts[name] for name in group.classes) for group in architecture.groups]
        head = model.heads[sizes.index(max(sizes))].state_dict()
        if len(sizes) > 1:
            head = {name: value for name, value in head.items() if not name.startswith("classify")}
        model.fusion.load_state_dict(model.fusion.state_dict() | head)

    def train(self, mode: bool = True) -> "Phase":
        return super().train(mode and not self.settings.frozen)

    def backbone_parameters(self) -> list[nn.Parameter]:
        return list(self.model.pyramid.body.parameters())

    def showings(self, chunk: Batch, generator: torch.Generator) -> Tensor:
        if self.settings.balance is None:
            return super().showings(chunk, generator)
        totals = torch.tensor(self.settings.class_counts)
        counts = (self.recode[chunk["labels"]].cpu()[..., None] == torch.arange(1, len(totals) + 1)).sum(1)
        return draw_showings(copy_probability(counts, totals), generator)

    def augment(self, batch: Batch) -> Batch:
        recoded = batch | {"labels": self.recode[batch["labels"]]}
        return augment(recoded, self.settings.view, self.settings.balance, self.settings.architecture.points)

    def frozen(self, batch: Batch) -> Batch:
        pool, _, proposals, real = self.model.look(batch["images"])
        return self._fusion_inputs(pool, proposals, real, batch)

    def forward(self, batch: Batch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        model, settings, labels = self.model, self.settings, batch["labels"]
        if settings.frozen:
            return self._fusion_losses(batch)
        pool, levels, proposals, real = model.look(batch["images"])
        wanted = losses.annotated_cells(labels, settings.loss)
        objectness, box = proposal_losses(levels, batch["boxes"], wanted, labels == IGNORED, settings.loss.anchors)
        terms = {"proposal_class": objectness, "proposal_box": settings.loss.proposal_box_weight * box}
        regions = losses.sample_regions(proposals, real, batch, settings.loss)
        terms |= losses.group_losses(model, pool(regions.boxes), regions)
        if model.fusion is None:
            return terms, {}
        fusion_terms, tallies = self._fusion_losses(self._fusion_inputs(pool, proposals, real, batch))
        return terms | fusion_terms, tallies

    def _fusion_inputs(self, pool: RoIPool, proposals: Tensor, real: Tensor, batch: Batch) -> Batch:
        regions = losses.sample_regions(*self.model.fusion_proposals(pool, proposals, real), batch, self.settings.loss)
        pooled = narrowed(pool(regions.boxes))
        confidence = losses.label_confidence(self.model, pooled, regions)
        return {"pooled": pooled, "confidence": confidence, **dict(zip(regions._fields, regions, strict=True))}

    def _fusion_losses(self, inputs: Batch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        regions = losses.Regions(*(inputs[name] for name in losses.Regions._fields))
        return losses.fusion_losses(
            self.model, inputs["pooled"], regions, inputs["confidence"], self.settings.correction
        )

    def after_step(self, tallies: dict[str, Tensor]) -> None:
        if self.settings.correction and self.model.centres is not None:
            self.model.centres.update(tallies["centres"], self.settings.correction.momentum)

    def validate(self, feed: Feed) -> dict[str, float]:
        detector = self.model.detector(PredictSettings(breadth=self.settings.breadth))
        found = DETECTION.score_split(detector, feed, "val", self.validation)
        metrics = Evaluation.of(self.validation, self.settings.architecture.classes, found).headline()
        return {**metrics, "score": selection_score(metrics)}
