"""The ensemble training strategy: folds of the training split in turn, each starting from the last one's weights."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from cytoray.data.cells import group_folds
from cytoray.data.samples import Dataset, Sample
from cytoray.errors import UserError
from cytoray.methods.base import Method, Plan
from cytoray.methods.cells import network
from cytoray.methods.cells.recipe import FINE_TUNING, LONGER, ON_GPUS, ClassifierRecipe
from cytoray.methods.cells.task import Classifying, TrainingSettings
from cytoray.methods.classification import CLASSIFIER
from cytoray.methods.kind import surveyed
from cytoray.recipes import Amount, Count, override
from cytoray.training import collectives
from cytoray.training.feed import Batch, Feed
from cytoray.training.stages import Stage, Weights


@dataclass(frozen=True)
class ETSRecipe(ClassifierRecipe):
    sequence: Count = 5
    """The number of folds, which share the schedule's steps. 1 is training without ETS."""
    most_gap: Amount = 5
    """Above this ratio of validation loss to training loss, the learning rate falls to a tenth."""

    def check(self) -> None:
        if self.head.frozen_layers is None:
            raise UserError("ETS fine-tunes its backbone. Set head.frozen_layers to a number, or use cytoray lcc.")


@dataclass(frozen=True)
class FoldSettings:
    training: TrainingSettings
    most_gap: float
    held: tuple[bool, ...] | None
    """For each training cell, whether this fold validates on it. If None, the validation split does."""


class Fold(Classifying):
    held: Tensor

    def __init__(self, validation: Sequence[Sample], settings: FoldSettings, weights: Weights) -> None:
        super().__init__(validation, settings.training, weights)
        self.most_gap, self.rotates = settings.most_gap, settings.held is not None
        self.register_buffer("held", torch.tensor(settings.held or [False]), persistent=False)

    def showings(self, chunk: Batch, generator: torch.Generator) -> Tensor:
        showings = super().showings(chunk, generator)
        return showings * ~self.held[chunk["image"]].cpu() if self.rotates else showings

    def validate(self, feed: Feed) -> dict[str, float]:
        """Early stopping goes by the loss."""
        sums, predictor = torch.zeros(2, device=feed.device), network.predictor(self.model, 1)
        rotating = surveyed(predictor, feed, "train", lambda chunk: self.held[chunk["image"]])
        for batch in rotating if self.rotates else surveyed(predictor, feed, "val"):
            losses = functional.cross_entropy(batch["logits"], self.index[batch["labels"][:, 0]], reduction="none")
            sums += torch.stack([losses.sum(), torch.ones_like(losses).sum()])
        total, count = collectives.summed(sums).tolist()
        return {"loss": total / count, "score": -total / count}

    def rate_change(self, training_loss: float, validation: dict[str, float]) -> float:
        return 0.1 if validation["loss"] > self.most_gap * training_loss else 1


def plan(recipe: ETSRecipe, dataset: Dataset) -> Plan:
    architecture, taxonomy, tiling = network.design(recipe, dataset)
    training, count = dataset.part("train"), recipe.sequence
    if len({sample.group for sample in training}) < count:
        raise UserError(f"The training split has fewer groups than the {count} folds. Add data, or lower sequence.")
    folds, whole = group_folds(training, count), recipe.schedule
    schedule = dataclasses.replace(whole, steps=math.ceil(whole.steps / count), epochs=whole.epochs / count)
    settings = TrainingSettings(architecture, taxonomy, recipe.head, recipe.view, recipe.loss)
    stages = [
        Stage(
            f"fold_{fold + 1}",
            schedule,
            FoldSettings(settings, recipe.most_gap, tuple((folds == fold).tolist()) if count > 1 else None),
            partial(Fold, dataset.part("val")),
        )
        for fold in range(count)
    ]
    return Plan(taxonomy.finest, tiling, stages, network.describe(architecture, taxonomy, recipe), recipe.backbone)


PAPER = override(
    ETSRecipe(),
    {
        "level": "binary",
        "cells.normalise_stain": True,
        "backbone.name": "vgg16.tv_in1k",
        "head.frozen_layers": 7,
        "schedule": {
            "optimizer": "sgd", "learning_rate": 0.01, "weight_decay": 0, "warmup": 0, "decay": "none", "clip_norm": 1,
            "batch_size": 32, "steps": 2000, "validations": 8, "patience": 3,
        },
    },
)  # fmt: skip
QUICK = override(override(PAPER, FINE_TUNING), {"schedule.clip_norm": 10})
BEST = override(override(QUICK, LONGER), {"schedule.validations": 2})

METHOD = Method(
    name="ets",
    title="ETS",
    kind=CLASSIFIER,
    recipes={"quick": QUICK, "best": BEST, "large": override(BEST, ON_GPUS), "paper": PAPER},
    plan=plan,
    load=network.load,
    fit=network.calibrate,
    fixed=("level",),
    ablations={"full": {}, "no-ets": {"sequence": 1}},
)
