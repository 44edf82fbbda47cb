"""Training the U-Net, as a task for the loop. A pixel's label may allow several classes."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from cytoray.augment.colour import recolour, restain
from cytoray.augment.geometry import orientation, warp_masks, warp_pixels
from cytoray.data.pixel_labels import ANY, BACKGROUND, CLASSES, CYTOPLASM
from cytoray.evaluation.segmentation import confusions, scores
from cytoray.methods.backbones import as_images
from cytoray.methods.slide_profile.recipe import SegmenterSettings, UNetSettings
from cytoray.methods.slide_profile.unet import UNet
from cytoray.training import collectives
from cytoray.training.contrastive import SharedBatchNorm
from cytoray.training.feed import Batch, Feed, split_batch
from cytoray.training.stages import START, Weights, under
from cytoray.training.task import Task

PREFIX = "segmenter."
_SHIFT = 0.15


@dataclass(frozen=True)
class TrainingSettings:
    unet: UNetSettings
    segmenter: SegmenterSettings
    showings: tuple[float, ...]
    """Of each training image, if it is one tile."""


class Segmenting(Task):
    model: UNet

    def __init__(self, settings: TrainingSettings, weights: Weights) -> None:
        super().__init__()
        self.settings, self.model = settings, UNet(settings.unet)
        self.model.body.load_state_dict(under(START + PREFIX, weights))

    def backbone_parameters(self) -> list[nn.Parameter]:
        return list(self.model.body.parameters())

    def showings(self, chunk: Batch, generator: torch.Generator) -> Tensor:
        """An image of many tiles is shown more than one of few, but not in proportion."""
        images = chunk["image"].cpu()
        expected = torch.tensor(self.settings.showings)[images] * torch.bincount(images)[images] ** -0.5
        return (expected + torch.rand(len(expected), generator=generator)).long()

    def augment(self, batch: Batch) -> Batch:
        pixels, settings = batch["pixels"], self.settings.segmenter
        count, size = len(pixels), (pixels.shape[2], pixels.shape[1])
        draws = torch.rand(count, 14, device=pixels.device)
        spread = 2 * draws - 1
        turns = torch.where(draws[:, 2] < 0.6, (draws[:, 3] * 4).floor() / 4, draws[:, 3])
        turn = orientation(draws[:, 0] < 0.5, draws[:, 1] < 0.5, 2 * math.pi * turns)
        view = (
            _middle(batch["mask"]) + spread[:, 4:6] * _SHIFT * size[0],
            turn,
            (1 + settings.zoom) ** spread[:, 6],
            size,
        )
        change = spread[:, 7:] * settings.colour
        images = restain(warp_pixels(pixels, *view), (0.3 * change[:, :3] + 0.8 * change[:, 3:4]).exp())
        images = recolour(images, 0.15 * change[:, 4], 1 + change[:, 5], 1 + 0.2 * change[:, 6])
        return {"images": images, "allowed": warp_masks(batch["mask"], *view).clamp(min=BACKGROUND)}

    def forward(self, batch: Batch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        with SharedBatchNorm.if_needed():
            logits = self.model(batch["images"]).float()
        dice = self.settings.segmenter.dice * dice_loss(logits, batch["allowed"])
        return {"pixels": partial_label_loss(logits, batch["allowed"]), "dice": dice}, {}

    def validate(self, feed: Feed) -> dict[str, float]:
        """On tiles, at the network's scale."""
        matrices = [
            matrix
            for chunk in feed.chunks("val")
            for batch in split_batch(chunk, 16)
            for matrix in confusions(
                batch["mask"].cpu().numpy(), self.model(as_images(batch["pixels"])).argmax(1).cpu().numpy()
            )
        ]
        metrics = scores([matrix for own in collectives.gathered(matrices) for matrix in own])
        found = {name: metrics[name] for name in ("dice_nucleus", "dice_cytoplasm") if math.isfinite(metrics[name])}
        return found | {"score": sum(found.values()) / len(found)}


def partial_label_loss(logits: Tensor, allowed: Tensor) -> Tensor:
    """Minus the log of the probability of any allowed class. Logits are (batch, 3, height, width)."""
    possible = logits.masked_fill(~_bits(allowed), -1e4)
    return (logits.logsumexp(1) - possible.logsumexp(1)).mean()


def dice_loss(logits: Tensor, allowed: Tensor) -> Tensor:
    """Per image, so that a small nucleus counts as much as a large one, and where the label settles the class."""
    bits = _bits(allowed)
    may_be = bits[:, 1:]
    is_sure = may_be & (bits.sum(1, keepdim=True) == 1)
    found = logits.softmax(1)[:, 1:] * (is_sure | ~may_be)
    shared, total = (found * is_sure).sum((2, 3)), (found + is_sure).sum((2, 3))
    return ((1 - 2 * shared / total.clamp(min=1)) * is_sure.any((2, 3))).mean()


def _bits(allowed: Tensor) -> Tensor:
    return torch.stack([allowed & (1 << bit) > 0 for bit in range(len(CLASSES))], 1)


def _middle(allowed: Tensor) -> Tensor:
    """x and y of the cells on each tile, which for a small image lie in a corner."""
    weight = functional.normalize(((allowed >= CYTOPLASM) & (allowed < ANY)).flatten(1) + 1e-6, p=1).view(allowed.shape)
    xs, ys = (torch.arange(side, device=allowed.device) + 0.5 for side in allowed.shape[:0:-1])
    return torch.stack([(weight.sum(1) * xs).sum(1), (weight.sum(2) * ys).sum(1)], 1)
