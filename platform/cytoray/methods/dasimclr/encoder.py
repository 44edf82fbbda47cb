"""A timm model, as the features of a tile and of each place in it."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from cytoray.errors import UserError
from cytoray.methods.backbones import Backbone, create, fetch_weights
from cytoray.methods.dasimclr.recipe import FeatureSettings
from cytoray.training.stages import Weights


class Encoder(nn.Module):
    """Takes images from 0 to 1."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, backbone: Backbone, pretrained: bool = False) -> None:
        super().__init__()
        self.body = create(backbone, pretrained, num_classes=0)
        for name, key in (("mean", "mean"), ("deviation", "std")):
            self.register_buffer(name, torch.tensor(self.body.pretrained_cfg[key]).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.body(self._standardised(images))

    def places(self, images: Tensor, settings: FeatureSettings) -> Tensor:
        """(batch, width, rows, columns)."""
        (features,) = self.body.forward_intermediates(
            self._standardised(images), indices=[settings.layer], intermediates_only=True, stop_early=True
        )
        side = settings.neighbourhood
        return functional.avg_pool2d(features, side, 1, side // 2, count_include_pad=False) if side > 1 else features

    def _standardised(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)


def starting_weights(backbone: Backbone, seed: int) -> Weights:
    return fetch_weights(backbone, seed, lambda pretrained: Encoder(backbone, pretrained))


def check_features(backbone: Backbone, settings: FeatureSettings, sides: list[tuple[int, int]]) -> None:
    """Before any training, and without any memory."""
    if not timm.is_model(backbone.name):
        return  # Fetching its weights has the better message.
    try:
        with torch.device("meta"):
            encoder = Encoder(backbone)
            for width, height in sides:
                encoder.places(torch.zeros(2, 3, height, width), settings)
    except (RuntimeError, AssertionError, TypeError, AttributeError, IndexError, ValueError) as error:
        raise UserError(
            f"{backbone.name} gives no features at features.layer={settings.layer} ({str(error).splitlines()[0]}). "
            "Choose another layer or backbone. A transformer needs --set 'backbone.options={dynamic_img_size: true}'."
        ) from error
