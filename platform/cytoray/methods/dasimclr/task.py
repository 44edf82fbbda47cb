"""Pretraining, as a task for the loop."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cytoray.augment.contrastive import ViewSettings, two_views
from cytoray.methods.backbones import Backbone, Encoder
from cytoray.methods.dasimclr.recipe import ContrastSettings
from cytoray.methods.screening import is_normal, stained_share
from cytoray.training.contrastive import SharedBatchNorm, mean_loss, nt_xent
from cytoray.training.feed import Batch, Feed
from cytoray.training.stages import Weights
from cytoray.training.task import Task

_PROJECTED = 128


@dataclass(frozen=True)
class PretrainSettings:
    backbone: Backbone
    contrast: ContrastSettings
    view: ViewSettings
    batch_size: int


class Pretraining(Task):
    """The projection head is not part of `model`, and so is not kept."""

    model: Encoder

    def __init__(self, settings: PretrainSettings, weights: Weights) -> None:
        super().__init__()
        self.settings, self.model = settings, Encoder(settings.backbone)
        self.model.load_state_dict(weights)
        layers, width = list[nn.Module](), self.model.width
        for _ in range(settings.contrast.hidden_layers):
            layers += [nn.Linear(width, width := settings.contrast.width, bias=False), nn.BatchNorm1d(width), nn.ReLU()]
        self.head = nn.Sequential(*layers, nn.Linear(width, _PROJECTED))

    def backbone_parameters(self) -> list[nn.Parameter]:
        return list(self.model.parameters())

    def showings(self, chunk: Batch, generator: torch.Generator) -> Tensor:
        """Normal tiles that are not mostly glass or, if a sparse deposit has none, all normal ones."""
        normal = is_normal(chunk)
        stained = torch.cat([stained_share(pixels) for pixels in chunk["pixels"].split(256)])
        full = normal & (stained >= 1 - self.settings.contrast.most_background)
        return (full if full.sum() >= self.settings.batch_size else normal).long().cpu()

    def augment(self, batch: Batch) -> Batch:
        return {"views": torch.stack(two_views(batch["pixels"], self.settings.contrast.shift, self.settings.view), 2)}

    def forward(self, batch: Batch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        with SharedBatchNorm.if_needed():
            projected = self._project(batch["views"])
        return {"contrast": nt_xent(projected, self.settings.contrast.temperature, self.settings.batch_size)}, {}

    def validate(self, feed: Feed) -> dict[str, float]:
        def loss(batch: Batch) -> Tensor:
            return nt_xent(self._project(batch["views"]), self.settings.contrast.temperature)

        return mean_loss(feed, self.settings.batch_size, self.augment, loss)

    def _project(self, views: Tensor) -> Tensor:
        return self.head(self.model(views.flatten(0, 2))).unflatten(0, views.shape[:3])
