"""The slide profile's settings, and its named recipes."""

from dataclasses import dataclass, field
from typing import Annotated

from cytoray.errors import UserError
from cytoray.evaluation.grading import GradingSettings
from cytoray.methods.backbones import Backbone
from cytoray.methods.cells.recipe import FINE_TUNING, ON_GPUS, ClassifierRecipe
from cytoray.recipes import Amount, Between, Count, Share, Whole, override
from cytoray.slides.scale import COARSEST, FINEST
from cytoray.training.task import Schedule

STRIDE = 32
"""The coarsest of common backbones. Crops are multiples of it, so that all tiles of a slide share one grid."""


@dataclass(frozen=True)
class UNetSettings:
    backbone: Backbone = field(default_factory=lambda: Backbone("resnet34.a1_in1k"))
    widths: tuple[Count, ...] = (256, 128, 64, 32)
    """Of the decoder's levels, from the coarsest. The encoder has one level more."""


@dataclass(frozen=True)
class SegmenterSettings:
    crop: Count = 256
    colour: Share = 0.5
    zoom: Share = 0.2
    dice: Amount = 1
    """The weight of the Dice loss, beside cross-entropy."""
    marks: Annotated[float, Between(0, 0.9)] = 0.2
    """The share of what it is shown that comes from the labelled cells, whose nuclei are marked and not outlined."""
    schedule: Schedule = field(default_factory=Schedule)


@dataclass(frozen=True)
class CRFSettings:
    sigma: Annotated[float, Between(0.01)] = 0.25
    """σ of equation 3, in patches."""
    rounds: Count = 3
    """Of mean-field inference."""


@dataclass(frozen=True)
class ContextSettings:
    enabled: bool = True
    crf: CRFSettings = field(default_factory=CRFSettings)
    frozen_layers: Whole | None = 0
    """Of its copy of the classifier's backbone. If null, all are."""
    schedule: Schedule = field(default_factory=Schedule)


@dataclass(frozen=True)
class Thresholds:
    """They act only when the model is used, so a search over them trains nothing twice."""

    nucleus: Share = 0.3
    """A pixel that is at least this likely to be in a nucleus is."""
    smallest_area: Amount = 4
    """Of a nucleus, in µm²."""
    waist: Share = 0.8
    """Two nuclei that touch are told apart if they join by less than this share of the smaller one's width."""
    suspicion: Share = 0.1
    """A cell that is at least this likely to be abnormal is judged again by the CRF."""
    hsil_area: Amount = 12.5
    """In µm². A smaller nucleus is inflammatory, and not HSIL."""
    scc_area: Amount = 6.25


@dataclass(frozen=True)
class ProfileRecipe(ClassifierRecipe):
    """The settings that it inherits are the classifier's."""

    mpp: Annotated[float, Between(FINEST, COARSEST)] = 0.25
    """The scale at which all networks work."""
    core: Count = 1024
    """The longest side of a tile, without its margins."""
    unet: UNetSettings = field(default_factory=UNetSettings)
    segmenter: SegmenterSettings = field(default_factory=SegmenterSettings)
    context: ContextSettings = field(default_factory=ContextSettings)
    thresholds: Thresholds = field(default_factory=Thresholds)
    grading: GradingSettings = field(default_factory=GradingSettings)

    def grading_settings(self) -> GradingSettings:
        return self.grading

    def check(self) -> None:
        for name, side in {"cells.size": self.cells.size, "segmenter.crop": self.segmenter.crop}.items():
            if side % STRIDE:
                raise UserError(f"{name} must be a multiple of {STRIDE}, not {side}.")
        if self.level != "finest" or self.cells.keep_size or self.cells.normalise_stain:
            raise UserError(
                "The slide profile cuts all cells at one scale from unchanged tiles, and counts the finest classes. "
                "Leave level, cells.keep_size and cells.normalise_stain as they are."
            )


_ADAM = {"weight_decay": 0, "warmup": 0, "decay": "none", "validations": 10}
PAPER = override(
    ProfileRecipe(),
    {
        "segmenter": {
            "crop": 768, "colour": 0, "zoom": 0, "dice": 0, "marks": 0,
            "schedule": {**_ADAM, "learning_rate": 1e-4, "epochs": 29, "batch_size": 8},
        },
        "cells.size": 256,
        "head.frozen_layers": 24,  # The stem and the first seven residual blocks of ResNet-50.
        "view": {"turn": "any", "elastic": 1},
        "loss.balance": 1,
        "schedule": {**_ADAM, "learning_rate": 1e-5, "epochs": 40, "batch_size": 32},
        "context": {
            "frozen_layers": 24,
            "schedule": {**_ADAM, "learning_rate": 1e-3, "backbone_rate": 0.01, "epochs": 5, "batch_size": 16},
        },
    },
)  # fmt: skip
QUICK = override(
    override(ProfileRecipe(), FINE_TUNING),
    {
        "mpp": 0.4,
        "core": 832,
        "unet": {"backbone.name": "resnet18.a1_in1k", "widths": [96, 48, 24]},
        "segmenter.crop": 96,
        "segmenter.schedule.validations": 0,  # The job scores its end anyway, on whole images.
        "segmenter.schedule": {"steps": 200, "batch_size": 16, "learning_rate": 3e-3, "backbone_rate": 0.5},
        "cells": {"size": 64, "keep_size": 0},
        "view.elastic": 0.5,
        "context": {"frozen_layers": None, "schedule": {"steps": 40, "batch_size": 16, "learning_rate": 3e-3}},
    },
)  # fmt: skip
BEST = override(
    QUICK,
    {
        "segmenter.schedule": {"steps": 2400, "average": 0.05},
        "cells.size": 96,
        "schedule.steps": 500,
        "context": {"frozen_layers": 36, "schedule": {"steps": 150, "backbone_rate": 0.03}},
    },
)
LARGE = override(
    override(BEST, ON_GPUS),
    {
        "mpp": 0.25,
        "core": 2048,
        "cells.size": 160,
        "unet": {"backbone.name": "resnet34.a1_in1k", "widths": [256, 128, 64, 32]},
        "segmenter": {"crop": 192, "schedule": {"steps": 5000, "batch_size": 64, "validations": 5}},
        "context.frozen_layers": 0,
        "context.schedule": {"steps": 500, "epochs": 3, "batch_size": 64, "backbone_rate": 0.01},
    },
)  # fmt: skip
RECIPES = {"quick": QUICK, "best": BEST, "large": LARGE, "paper": PAPER}
