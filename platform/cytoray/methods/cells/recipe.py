"""The settings of any cell classifier."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from cytoray.evaluation.classification import Level
from cytoray.methods.backbones import Backbone
from cytoray.methods.base import Recipe
from cytoray.methods.classification import OperatingPoint
from cytoray.recipes import Between, Share, Whole
from cytoray.training.task import Schedule


@dataclass(frozen=True)
class CellSettings:
    size: Annotated[int, Between(16)] = 224
    keep_size: Share = 0
    """0 enlarges every cell to fill the input. 1 keeps their sizes in proportion, which are a sign of their class."""
    normalise_stain: bool = False


@dataclass(frozen=True)
class HeadSettings:
    hidden: Whole = 0
    """The width of a hidden layer; 0 for none."""
    frozen_layers: Whole | None = 0
    """So many of the backbone's first convolutions and linear layers are not trained. If null, none of it is."""
    frozen_depthwise: bool = False


@dataclass(frozen=True)
class ViewSettings:
    turn: Literal["flips", "quarters", "any"] = "flips"
    colour: Share = 0
    elastic: Share = 0


@dataclass(frozen=True)
class LossSettings:
    name: Literal["ce", "sgl", "wsgl"] = "ce"
    smoothing: Share = 0
    balance: Share = 0
    """Rare classes are shown more often: with 1, as often as the commonest."""


@dataclass(frozen=True)
class PredictSettings:
    views: Literal[1, 2, 4] = 1
    """Mirror images to average."""
    balance: Share = 0
    """How much rare classes are favoured in choosing the label. The probabilities do not change."""


@dataclass(frozen=True)
class ClassifierRecipe(Recipe):
    operating: OperatingPoint = field(default_factory=OperatingPoint)
    level: Level = "finest"
    cells: CellSettings = field(default_factory=CellSettings)
    backbone: Backbone = field(default_factory=Backbone)
    head: HeadSettings = field(default_factory=HeadSettings)
    view: ViewSettings = field(default_factory=ViewSettings)
    loss: LossSettings = field(default_factory=LossSettings)
    schedule: Schedule = field(default_factory=Schedule)
    predict: PredictSettings = field(default_factory=PredictSettings)


FINE_TUNING = {
    "compile": False,
    "level": "finest",
    "cells": {"size": 96, "keep_size": 0.25, "normalise_stain": False},
    "backbone.name": "convnext_pico.d1_in1k",
    "head": {"hidden": 0, "frozen_layers": 7, "frozen_depthwise": True},
    "view": {"turn": "quarters", "colour": 0.3},
    "loss": {"smoothing": 0.05, "balance": 0.5},
    "schedule": {
        "optimizer": "adamw", "learning_rate": 1e-3, "backbone_rate": 0.3, "weight_decay": 0.05, "warmup": 0.1,
        "decay": "cosine", "batch_size": 32, "steps": 150, "epochs": 0, "validations": 1, "patience": 0,
    },
    "predict.balance": 0.5,
}  # fmt: skip
"""What `quick` is in both methods."""
LONGER = {"cells.size": 128, "schedule.steps": 500, "predict.views": 4}
ON_GPUS = {
    "compile": None,
    "cells.size": 224,
    "backbone.name": "convnext_tiny.fb_in22k",
    "head": {"frozen_layers": 0, "frozen_depthwise": False},
    "schedule": {"batch_size": 64, "steps": 1000, "epochs": 20, "backbone_rate": 0.15},
}
