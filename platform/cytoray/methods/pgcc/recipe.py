"""PGCC-Net's settings, and its four named recipes."""

from dataclasses import dataclass, field
from typing import Literal

from cytoray.data.tiling import TileSettings
from cytoray.errors import UserError
from cytoray.methods.backbones import BackboneSettings
from cytoray.methods.base import Recipe
from cytoray.methods.detection import OperatingPoint
from cytoray.recipes import Amount, Count, Share, override
from cytoray.training.task import Schedule


@dataclass(frozen=True)
class ViewSettings:
    """What is done to every training tile, with or without CBCD. The paper does nothing."""

    crop: Count | None = None
    """Train on squares of this side rather than on whole tiles."""
    focus: Share = 0
    """The share of crops that are placed on an abnormal cell."""
    turn: bool = False
    """Random flips and turns."""
    colour: Share = 0
    """The strength of random changes of stain and colour."""


@dataclass(frozen=True)
class BalanceSettings:
    """CBCD's transforms of the extra copies. The three weights count in proportion to one another."""

    alpha: Amount = 0.1
    """Colour: two of hue, saturation and brightness."""
    beta: Amount = 0.4
    """Shape: two of flip, scale and translation."""
    gamma: Amount = 0.5
    """Hybrid: Cutout or Mixup."""
    zoom: Share = 0.25
    """The largest change of scale. A nucleus's size is evidence, so more is not better."""


@dataclass(frozen=True)
class DetectorSettings:
    anchors: Count = 3
    """Shapes per level."""
    candidates: Count = 1000
    """Anchors per level that enter suppression."""
    proposals: Count = 1000
    fusion_proposals: Count = 300
    bins: Count = 7
    head_width: Count = 1024


@dataclass(frozen=True)
class LossSettings:
    anchors: Count = 256
    """Sampled per image."""
    regions: Count = 512
    """Sampled per image."""
    positive_share: Share = 0.25
    normal_cells: Literal["background", "hard_negatives", "proposed"] = "background"
    """Annotated normal cells are plain background, or always sampled as such, or also proposed and boxed."""
    proposal_box_weight: Amount = 1


@dataclass(frozen=True)
class CorrectionSettings:
    """CCFS."""

    threshold: Share = 0.95
    """T: a cell whose label has a higher probability is typical."""
    weight: Amount = 0.3
    """λ: the weight of the loss on corrected labels."""
    momentum: Share = 0.99
    """τ: how slowly the centres forget."""


@dataclass(frozen=True)
class PredictSettings:
    views: Literal[1, 2, 4] = 1
    """Mirror images over which scores and boxes are averaged."""
    context: Share = 0
    """The weight of a tile's other findings in the choice of a cell's class. It never changes what is flagged."""
    duplicate_iou: Share = 0.5
    breadth: Count = 1
    """Multiplies the numbers of candidates and proposals. A whole tile holds more cells than a training crop."""
    cells: Count = 300
    """The most cells per tile."""


@dataclass(frozen=True)
class PGCCRecipe(Recipe):
    """The defaults are the paper's."""

    cbcd: bool = True
    cellsgd: bool = True
    ccfs: bool = True
    joint: bool = False
    """Train everything in one stage, for the steps of both phases."""
    operating: OperatingPoint = field(default_factory=OperatingPoint)
    classes: tuple[str, ...] = ()
    """The classes to detect. If empty, all that are not normal."""
    group_table: str | None = None
    """A corrected `cell_groups.csv`."""
    tiles: TileSettings = field(default_factory=lambda: TileSettings(overlap=128))
    backbone: BackboneSettings = field(default_factory=BackboneSettings)
    detector: DetectorSettings = field(default_factory=DetectorSettings)
    view: ViewSettings = field(default_factory=ViewSettings)
    balance: BalanceSettings = field(default_factory=BalanceSettings)
    loss: LossSettings = field(default_factory=LossSettings)
    correction: CorrectionSettings = field(default_factory=CorrectionSettings)
    phase_one: Schedule = field(default_factory=Schedule)
    phase_two: Schedule = field(default_factory=Schedule)
    predict: PredictSettings = field(default_factory=PredictSettings)

    def check(self) -> None:
        if self.cbcd and not self.balance.alpha + self.balance.beta + self.balance.gamma:
            raise UserError("balance.alpha, beta and gamma are all 0. Raise one, or set cbcd=false.")


_SGD = {"optimizer": "sgd", "learning_rate": 0.005, "weight_decay": 1e-4, "batch_size": 8}
PAPER = override(
    PGCCRecipe(),
    {
        "classes": ["ASC-US", "LSIL", "ASC-H", "HSIL", "SCC"],
        "backbone.frozen_stride": 4,
        "phase_one": {**_SGD, "epochs": 50, "validations": 10},
        "phase_two": {**_SGD, "epochs": 12, "validations": 4},
    },
)
QUICK = override(
    PGCCRecipe(),
    {
        "compile": False,  # Too few steps to pay for it.
        "tiles": {"size": 768, "cell_size": 40, "overlap": None},
        "backbone": {
            "name": "convnext_pico.d1_in1k",
            "strides": [8, 16],
            "channels": 96,
            "frozen_stride": 4,
            "frozen_depthwise": True,
        },
        "detector": {
            "anchors": 1,
            "candidates": 200,
            "proposals": 100,
            "fusion_proposals": 64,
            "bins": 4,
            "head_width": 256,
        },
        "view": {"crop": 192, "focus": 0.7, "turn": True, "colour": 0.5},
        "balance": {"alpha": 0.2, "beta": 0.75, "gamma": 0.05, "zoom": 0.1},
        "loss": {"regions": 48, "positive_share": 0.5, "normal_cells": "proposed", "proposal_box_weight": 4},
        "phase_one": {"steps": 600, "learning_rate": 1e-3, "backbone_rate": 0.3, "average": 0.1},
        "phase_two": {"steps": 200, "learning_rate": 3e-4, "validations": 0},  # The job scores its end anyway.
        "predict": {"context": 0.3, "breadth": 4},
    },
)
BEST = override(
    QUICK,
    {
        "backbone.name": "convnext_tiny.fb_in22k",
        "phase_one": {"steps": 1200, "backbone_rate": 0.12, "average": 0.2},
        "phase_two.steps": 400,
        "predict.views": 4,
    },
)
LARGE = override(
    BEST,
    {
        "compile": None,
        "tiles": {"size": 1024, "cell_size": 48},
        "backbone": {"strides": [8, 16, 32], "channels": 192, "frozen_depthwise": False},
        "detector": {"anchors": 3, "candidates": 400, "proposals": 300, "fusion_proposals": 128, "head_width": 512},
        "view.crop": 320,
        "loss.regions": 128,
        "phase_one": {"steps": 2000, "epochs": 60, "batch_size": 32, "validations": 4},
        "phase_two": {"epochs": 12, "batch_size": 32},
    },
)
RECIPES = {"quick": QUICK, "best": BEST, "large": LARGE, "paper": PAPER}
