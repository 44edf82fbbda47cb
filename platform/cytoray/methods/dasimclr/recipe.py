"""DA-SimCLR's settings. The defaults are the paper's."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from cytoray.augment.contrastive import Shift, ViewSettings
from cytoray.errors import UserError
from cytoray.methods.backbones import Backbone
from cytoray.methods.base import Recipe
from cytoray.methods.screening import OperatingPoint
from cytoray.recipes import Amount, Between, Count, Share, Whole, override
from cytoray.slides.scale import COARSEST, FINEST
from cytoray.training.task import Schedule

Positive = Annotated[float, Between(1e-3)]


@dataclass(frozen=True)
class TileSettings:
    size: Annotated[int, Between(64)] = 256
    mpp: Annotated[float, Between(FINEST, COARSEST)] = 0.5
    """Images that state no scale are taken as they are."""
    normalise_stain: bool = False


@dataclass(frozen=True)
class ContrastSettings:
    shift: Shift = "colour"
    temperature: Positive = 0.2
    hidden_layers: Whole = 8
    """Of the projection head."""
    width: Count = 512
    most_background: Share = 0.5
    """Tiles with more are not pretrained on."""


@dataclass(frozen=True)
class FeatureSettings:
    layer: int = -1
    """The backbone's stage or block, as timm counts them."""
    local: bool = False
    """Scores each place of the feature map, rather than their mean."""
    neighbourhood: Literal[1, 3, 5] = 1
    """Each place is averaged with those in a square of this side."""
    nuclei: Amount = 0
    """Each place's score is multiplied by the darkness of the nucleus in it, to this power."""
    top: Share = 0
    """A tile's score is the mean of this share of its places, the worst first. 0 takes the worst alone."""


@dataclass(frozen=True)
class OneClassSettings:
    model: Literal["kde", "ocsvm", "gmm"] = "kde"
    bandwidth: Positive = 0.05
    """Of KDE's and OC-SVM's kernel, exp((cosine − 1) / bandwidth)."""
    nu: Annotated[float, Between(1e-3, 1)] = 0.5
    components: Count = 4
    references: Annotated[int, Between(10)] = 20_000
    """The most normal features that are kept, drawn evenly from all."""


@dataclass(frozen=True)
class DASimCLRRecipe(Recipe):
    operating: OperatingPoint = field(default_factory=OperatingPoint)
    lesions: tuple[str, ...] = ("ASC-H", "HSIL")
    """What makes a tile abnormal in the figures. If the data has none of these, any abnormal class does."""
    tiles: TileSettings = field(default_factory=TileSettings)
    backbone: Backbone = field(default_factory=lambda: Backbone("resnet18.a1_in1k", "random"))
    pretrain: bool = True
    contrast: ContrastSettings = field(default_factory=ContrastSettings)
    view: ViewSettings = field(default_factory=ViewSettings)
    schedule: Schedule = field(default_factory=Schedule)
    features: FeatureSettings = field(default_factory=FeatureSettings)
    one_class: OneClassSettings = field(default_factory=OneClassSettings)

    def check(self) -> None:
        if self.micro_batch is not None:
            raise UserError("micro_batch would take away negatives. Lower schedule.batch_size, or add workers.")
        if self.pretrain and self.schedule.batch_size < 2:
            raise UserError("schedule.batch_size must be at least 2, or a tile has no other to differ from.")


# 11 tiles under three shifts are the nearest to the paper's batch of 32.
_SGD = {"optimizer": "sgd", "learning_rate": 0.01, "weight_decay": 1e-4, "warmup": 0, "clip_norm": 0}
PAPER = override(DASimCLRRecipe(), {"schedule": {**_SGD, "batch_size": 11, "epochs": 100}})
QUICK = override(
    PAPER,
    {
        "compile": False,  # Too few steps to pay for it.
        "backbone.weights": "pretrained",
        "contrast.hidden_layers": 1,  # Eight learn nothing in so few steps.
        "view": {"size": 96, "least_area": 0.1},
        "schedule": {
            "optimizer": "adamw",
            "learning_rate": 1e-3,
            "backbone_rate": 0.3,
            "warmup": 0.05,
            "epochs": 0,
            "steps": 80,
        },
        "features": {"layer": 3, "local": True, "nuclei": 1},
        "one_class": {"bandwidth": 0.01, "references": 8000},
    },
)
BEST = override(QUICK, {"schedule.steps": 300, "one_class.references": 20_000})
LARGE = override(
    BEST,
    {
        "compile": None,
        "view.size": 160,
        "schedule": {"batch_size": 128, "epochs": 30},
        "one_class.references": 100_000,
    },
)
RECIPES = {"quick": QUICK, "best": BEST, "large": LARGE, "paper": PAPER}
