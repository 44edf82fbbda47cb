"""The two contrastive encoders, and the features that any encoders make of the training cells."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cytoray.augment.contrastive import five_positives
from cytoray.methods.backbones import Backbone, as_images
from cytoray.methods.cells.network import Encoders, per_cell
from cytoray.methods.kind import Predictor, surveyed
from cytoray.training.contrastive import SharedBatchNorm, info_nce, mean_loss
from cytoray.training.feed import Batch, Feed
from cytoray.training.stages import Weights
from cytoray.training.task import Task

_HIDDEN, _PROJECTED = 512, 128


@dataclass(frozen=True)
class ContrastSettings:
    backbone: Backbone
    temperature: float
    batch_size: int


class Contrast(Task):
    """The first encoder sees each cell as it is, and the second its five positives."""

    model: Encoders

    def __init__(self, settings: ContrastSettings, weights: Weights) -> None:
        super().__init__()
        self.settings, self.model = settings, Encoders(settings.backbone, 2)
        self.model.take(weights)
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(encoder.width, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, _PROJECTED))
            for encoder in self.model
        )

    def backbone_parameters(self) -> list[nn.Parameter]:
        return list(self.model.parameters())

    def augment(self, batch: Batch) -> Batch:
        return {"images": (images := as_images(batch["pixels"])), "positives": five_positives(images)}

    def forward(self, batch: Batch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        with SharedBatchNorm.if_needed():
            return {"contrast": self._loss(batch, self.settings.batch_size)}, {}

    def validate(self, feed: Feed) -> dict[str, float]:
        return mean_loss(feed, self.settings.batch_size, self.augment, self._loss)

    def _loss(self, batch: Batch, total: int | None = None) -> Tensor:
        first, second = self.model
        anchors = self.heads[0](first(batch["images"]))
        positives = self.heads[1](second(batch["positives"].flatten(0, 1))).unflatten(0, (len(anchors), -1))
        return info_nce(anchors, positives, self.settings.temperature, total)


def extract_features(
    settings: tuple[Backbone, int, int | None], weights: Weights, feed: Feed
) -> tuple[Weights, dict[str, float]]:
    """Of each training cell as it is."""
    look = looker(*settings, weights, feed.device)
    predictor = Predictor(lambda pixels: {"features": look(pixels)}, lambda _: (), None)
    return {"cells.features": per_cell(surveyed(predictor, feed, "train"), "features")}, {}


def looker(
    backbone: Backbone, count: int, layer: int | None, weights: Weights, device: torch.device
) -> Callable[[Tensor], Tensor]:
    """From uint8 cells to their final features, or to the mean of one layer's map."""
    encoders = Encoders(backbone, count)
    encoders.take(weights)
    encoders.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    if layer is None:
        return lambda pixels: encoders.features(as_images(pixels)).half()
    return lambda pixels: torch.cat(
        [each.places(as_images(pixels), layer, 1).mean((2, 3)) for each in encoders], 1
    ).half()
