"""LCC-Net's settings."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from cytoray.errors import UserError
from cytoray.methods.cells.recipe import FINE_TUNING, LONGER, ON_GPUS, ClassifierRecipe
from cytoray.recipes import Between, override
from cytoray.training.task import Schedule


@dataclass(frozen=True)
class CorrectionSettings:
    method: Literal["clusters", "posterior", "none"] = "clusters"
    typical: str | None = None
    """A table of cells whose labels are certain, from which the clusters start."""
    layer: int | None = None
    """The backbone's stage or block that labels are judged by. If null, or if the head is frozen, its output."""


@dataclass(frozen=True)
class LCCRecipe(ClassifierRecipe):
    pretrain: bool = True
    """Trains two encoders by contrast. Without it there is one, with the starting weights."""
    temperature: Annotated[float, Between(1e-3)] = 0.05
    contrast: Schedule = field(default_factory=Schedule)
    correction: CorrectionSettings = field(default_factory=CorrectionSettings)

    def check(self) -> None:
        if self.pretrain and (self.micro_batch is not None or self.contrast.batch_size < 2):
            raise UserError("Pretraining needs negatives: unset micro_batch, and keep contrast.batch_size above 1.")
        if self.correction.typical and self.correction.method != "clusters":
            raise UserError("correction.typical starts the clusters. Add --set correction.method=clusters.")


_SGD = {"optimizer": "sgd", "learning_rate": 0.005, "weight_decay": 1e-4, "batch_size": 256, "epochs": 100}
PAPER = override(
    LCCRecipe(),
    {
        "backbone.name": "mobilenetv3_large_100.ra_in1k",
        "head": {"hidden": 512, "frozen_layers": None},
        "loss.name": "wsgl",
        "contrast": _SGD,
        "schedule": _SGD,
    },
)
_OURS = {
    "pretrain": False,
    "schedule.validations": 0,  # The job scores its end anyway.
    "correction": {"method": "posterior", "layer": -2},
    "contrast": {"batch_size": 32, "steps": 60, "epochs": 0},
}
QUICK = override(override(PAPER, FINE_TUNING), _OURS)
BEST = override(QUICK, LONGER)
RECIPES = {"quick": QUICK, "best": BEST, "large": override(BEST, ON_GPUS), "paper": PAPER}
