"""What the platform needs to know about a method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import torch

from cytoray.data.samples import Dataset
from cytoray.data.tiling import Tiling
from cytoray.data.training_tiles import TrainingTiles, Writer, build_tiles, write_here
from cytoray.evaluation.grading import GradingSettings
from cytoray.methods.backbones import encoder_weights
from cytoray.methods.kind import Kind, Objective, Predictor
from cytoray.recipes import Amount, Count
from cytoray.training.feed import Feed
from cytoray.training.stages import Computation, Stage, StageResult, Weights


@dataclass(frozen=True)
class Recipe:
    """The settings that all methods have."""

    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    compile: bool | None = None
    """Use torch.compile. If null, on GPUs only."""
    micro_batch: Count | None = None
    """The most images in one pass on one worker. Larger batches are accumulated."""
    checkpoint_seconds: Amount = 120
    """Between two checkpoints, and so about the most work that a kill costs."""
    operating: Any = None
    """How the threshold is chosen. Each kind of model has its own settings."""

    def check(self) -> None:
        """Raises UserError if settings contradict one another."""

    def grading_settings(self) -> GradingSettings:
        return GradingSettings()


class StageData(NamedTuple):
    dataset: Dataset
    tiling: Tiling
    masks: bool = False


@dataclass(frozen=True)
class Plan:
    """A recipe applied to a data set."""

    classes: tuple[str, ...]
    tiling: Tiling
    stages: Sequence[Stage | Computation]
    network: dict[str, Any]
    """JSON from which the method's `load` builds the trained network."""
    start_settings: Any
    """The part of the recipe that decides the starting weights."""
    facts: dict[str, Any] = field(default_factory=dict)
    """For `metrics.json`."""
    files: dict[str, bytes] = field(default_factory=dict)
    """Written beside the report."""
    data: Mapping[str, StageData] = field(default_factory=dict)
    """For the stages that name other tiles than the job's own."""
    assess: Callable[[Weights, torch.device], dict[str, Any]] | None = None
    """More for `metrics.json`, which the workers measure together once the model is final."""

    def cut(self, dataset: Dataset, root: str, write: Writer = write_here) -> TrainingTiles:
        others = {
            name: build_tiles(own, tiling, root, write, masks) for name, (own, tiling, masks) in self.data.items()
        }
        if self.stages and all(stage.data for stage in self.stages):
            dataset = replace(dataset, samples=[*dataset.part("val"), *dataset.part("test")])
        return replace(build_tiles(dataset, self.tiling, root, write), others=others)

    @property
    def batch_size(self) -> int:
        """The smallest of any stage, and so the most workers that can share it."""
        return min((stage.schedule.batch_size for stage in self.stages if stage.schedule), default=1024)


@dataclass(frozen=True)
class Audit:
    """What a method makes of each cell's label."""

    suggested: list[str]
    doubt: list[float]
    statuses: list[str]


@dataclass(frozen=True)
class Method:
    name: str
    title: str
    kind: Kind[Any]
    recipes: Mapping[str, Recipe]
    """`quick`, `best`, `large` and `paper`."""
    plan: Callable[[Any, Dataset], Plan]
    load: Callable[[dict[str, Any], Weights, torch.device], Predictor]
    starting_weights: Callable[[Any, int], Weights] = lambda recipe, seed: encoder_weights(recipe.backbone, seed)
    """From the recipe and the seed. The first stage receives them."""
    fixed: tuple[str, ...] = ()
    """Settings that define the task, and that a campaign may therefore not vary. Nor may it vary `operating`."""
    remarks: Callable[[Sequence[StageResult]], list[str]] | None = None
    """What the user should know about how training went."""
    fit: Callable[[dict[str, Any], Weights, Feed, int], Weights] | None = None
    """Weights that are fitted after the stages, without gradients, from the network, its weights and the seed."""
    analyse: Callable[[Any, Any], tuple[dict[str, Any], dict[str, bytes]]] | None = None
    """More for `metrics.json`, and files, from the recipe and the results on validation and test together."""
    audit: Callable[[dict[str, Any], Sequence[StageResult], Dataset], Audit | None] | None = None
    """Of the training cells, from the network, the stages and the data."""
    segments: bool = False
    """Whether it has a use for `--masks`."""
    ablations: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By row, the settings of `cytoray ablate`. The first makes the full method, which each other one changes."""

    @property
    def objectives(self) -> Mapping[str, Objective]:
        return self.kind.objectives
