"""Training the classifier, as a task for the loop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from operator import is_not

import torch
from torch import Tensor, nn
from torch.nn import functional

from cytoray.augment.colour import recolour, restain
from cytoray.augment.geometry import elastic_field, orientation, warp_pixels
from cytoray.data.samples import Sample
from cytoray.evaluation.classification import LEVELS, CellScores, Classification, Taxonomy
from cytoray.methods.cells.losses import LevelWeights, level_loss
from cytoray.methods.cells.network import Architecture, CellNet, predictor
from cytoray.methods.cells.recipe import HeadSettings, LossSettings, ViewSettings
from cytoray.methods.classification import CLASSIFIER
from cytoray.training.contrastive import SharedBatchNorm
from cytoray.training.feed import Batch, Feed
from cytoray.training.stages import Weights
from cytoray.training.task import Task

_SHIFT, _BEND = 0.04, 0.02


@dataclass(frozen=True)
class TrainingSettings:
    architecture: Architecture
    taxonomy: Taxonomy
    head: HeadSettings
    view: ViewSettings
    loss: LossSettings


class Classifying(Task):
    """Earlier stages may have left each training cell's `features`, `targets`, and `trusted` levels."""

    model: CellNet
    index: Tensor

    def __init__(
        self, validation: Sequence[Sample], settings: TrainingSettings, weights: Weights, model: CellNet | None = None
    ) -> None:
        super().__init__()
        self.validation, self.settings, self.model = validation, settings, model or CellNet(settings.architecture)
        self.model.take(weights)
        self._freeze(settings.head)
        taxonomy, is_frozen = settings.taxonomy, settings.head.frozen_layers is None
        self.levels = list(taxonomy.levels)[: 1 if settings.loss.name == "ce" else None]
        self.level_weights = LevelWeights(len(self.levels)) if settings.loss.name == "wsgl" else None
        kept = {name: weights.get(f"cells.{name}") for name in ("targets", "trusted")}
        kept |= {
            "features": weights.get("cells.features") if is_frozen else None,
            "index": torch.from_numpy(taxonomy.index(taxonomy.level)),
        }
        for name, value in (
            kept | {level: torch.from_numpy(taxonomy.levels[level]).float() for level in self.levels}
        ).items():
            self.register_buffer(name, value, persistent=False)

    def backbone_parameters(self) -> list[nn.Parameter]:
        return list(self.model.encoders.parameters())

    def showings(self, chunk: Batch, generator: torch.Generator) -> Tensor:
        counts = torch.bincount(self.index.cpu(), torch.tensor(self.settings.taxonomy.counts).double())
        often = ((counts.max() / counts) ** self.settings.loss.balance).float()
        expected = self._targets(chunk).cpu() @ often
        return (expected + torch.rand(len(expected), generator=generator)).long()

    def augment(self, batch: Batch) -> Batch:
        labels = {"targets": self._targets(batch)}
        if isinstance(trusted := self._buffers["trusted"], Tensor):
            labels["trusted"] = trusted[batch["image"]]
        if isinstance(features := self._buffers["features"], Tensor):
            return labels | {"features": features[batch["image"]].float()}
        return labels | {"images": _view(batch["pixels"], self.settings.view)}

    def forward(self, batch: Batch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        with SharedBatchNorm.if_needed():
            features = batch["features"] if "features" in batch else self.model.features(batch["images"])
            logits = self.model.logits(features)
        targets = torch.lerp(
            batch["targets"], torch.full_like(batch["targets"], 1 / logits.shape[1]), self.settings.loss.smoothing
        )
        trusted = {
            level: batch["trusted"][:, LEVELS.index(level)] if "trusted" in batch else 1 for level in self.levels
        }
        losses = torch.stack(
            [(level_loss(logits, targets, self.get_buffer(level)) * trusted[level]).mean() for level in self.levels]
        )
        if self.level_weights is None:
            return dict(zip(self.levels, losses, strict=True)), {}
        weighted, uncertainty = self.level_weights(losses)
        return {**dict(zip(self.levels, weighted, strict=True)), "uncertainty": uncertainty}, {}

    def after_step(self, tallies: dict[str, Tensor]) -> None:
        if self.level_weights is not None:
            self.level_weights.update()

    def readings(self) -> dict[str, float]:
        weights = [] if self.level_weights is None else self.level_weights.weights.tolist()
        return {f"weight_{level}": weight for level, weight in zip(self.levels, weights, strict=False)}

    def validate(self, feed: Feed) -> dict[str, float]:
        found = CLASSIFIER.score_split(predictor(self.model, 1), feed, "val", self.validation)
        scores = [CellScores(torch.from_numpy(logits).softmax(0).numpy(), features) for logits, features in found]
        metrics = Classification(self.validation, self.settings.taxonomy, scores, 0).overall(0.5)
        return {name: metrics[name] for name in ("score", "accuracy", "balanced_accuracy")}

    def _targets(self, batch: Batch) -> Tensor:
        if isinstance(targets := self._buffers["targets"], Tensor):
            return targets[batch["image"]]
        return functional.one_hot(self.index[batch["labels"][:, 0]], self.settings.architecture.outputs).float()

    def _freeze(self, head: HeadSettings) -> None:
        for encoder in self.model:
            layers = [module for module in encoder.modules() if isinstance(module, nn.Conv2d | nn.Linear)]
            trained = [] if head.frozen_layers is None else layers[head.frozen_layers :]
            first = trained[0].weight if trained else None
            for weight in takewhile(partial(is_not, first), encoder.parameters()) if head.frozen_layers != 0 else ():
                weight.requires_grad_(False)
            for layer in layers if head.frozen_depthwise else ():
                if isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels:
                    layer.requires_grad_(False)


def _view(pixels: Tensor, view: ViewSettings) -> Tensor:
    """Nothing is scaled or stretched, since the size of a nucleus is the point."""
    count, side = pixels.shape[:2]
    draws = torch.rand(count, 11, device=pixels.device)
    turns = {"flips": draws[:, 2] * 0, "quarters": (draws[:, 2] * 4).floor() / 4, "any": draws[:, 2]}[view.turn]
    turn = orientation(draws[:, 0] < 0.5, draws[:, 1] < 0.5, 2 * math.pi * turns)
    # By whole pixels, so that training sees no blur that prediction would not.
    centre = side / 2 + ((2 * draws[:, 3:5] - 1) * side * _SHIFT * (view.turn != "flips")).round()
    bend = elastic_field(count, side, view.elastic * _BEND, pixels.device) if view.elastic else None
    images = warp_pixels(pixels, centre, turn, torch.ones_like(turns), (side, side), bend)
    if not view.colour:
        return images
    change = (2 * draws[:, 5:] - 1) * view.colour
    return recolour(
        restain(images, (0.5 * change[:, :3]).exp()), 0.1 * change[:, 3], 1 + change[:, 4], 1 + 0.2 * change[:, 5]
    )
