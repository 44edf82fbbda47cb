"""The U-Net with a residual encoder, which tells nucleus, cytoplasm and background apart."""

import torch
from torch import Tensor, nn

from cytoray.data.pixel_labels import CLASSES
from cytoray.errors import UserError
from cytoray.methods.backbones import create, feature_maps, standardised
from cytoray.methods.slide_profile.recipe import UNetSettings


class UNet(nn.Module):
    """Images from 0 to 1 in, and logits (batch, 3, height, width) out."""

    def __init__(self, settings: UNetSettings, pretrained: bool = False) -> None:
        super().__init__()
        levels = len(settings.widths) + 1
        self.body = create(settings.backbone, pretrained, features_only=True, out_indices=range(levels))
        if self.body.feature_info.reduction() != [2 ** (level + 1) for level in range(levels)]:
            raise UserError(
                f"unet.backbone: {settings.backbone.name} has no {levels} levels that halve the size in turn. "
                "Choose a ResNet, and give unet.widths at most four numbers."
            )
        deepest, *skips = reversed(self.body.feature_info.channels())
        inputs = [deepest, *settings.widths]
        self.up = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, 2) for pair in zip(inputs, settings.widths, strict=False))
        self.join = nn.ModuleList(
            _block(width + skip, width) for width, skip in zip(settings.widths, skips, strict=True)
        )
        self.last = nn.ConvTranspose2d(inputs[-1], len(CLASSES), 4, 2, 1)

    def forward(self, images: Tensor) -> Tensor:
        features, *skips = reversed(feature_maps(self.body, standardised(images, self.body)))
        for up, join, skip in zip(self.up, self.join, skips, strict=True):
            features = join(torch.cat([up(features), skip], 1))
        return self.last(features)


def _block(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(
        *(
            layer
            for before in (inputs, width)
            for layer in (nn.Conv2d(before, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU(True))
        )
    )
