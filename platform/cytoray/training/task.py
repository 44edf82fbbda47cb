"""What a method hands to the loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from cytoray.recipes import Amount, Count, Share, Whole
from cytoray.training.feed import Batch, Feed
from cytoray.training.hardware import Precision


@dataclass(frozen=True)
class Schedule:
    steps: Count = 1
    epochs: Amount = 0
    """Training lasts `steps`, or this many passes over the tiles if that is longer. Extra showings do not count."""
    batch_size: Count = 8
    """Over all workers together."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    learning_rate: Amount = 1e-3
    backbone_rate: Amount = 1
    """The backbone's learning rate, as a multiple of the rest's."""
    weight_decay: Amount = 0.05
    warmup: Share = 0.05
    """The share of steps over which the rate rises."""
    decay: Literal["cosine", "none"] = "cosine"
    clip_norm: Amount = 10
    """The largest norm of the gradient; 0 for no limit."""
    average: Share = 0
    """If above 0, the result is a moving average of the weights over about this share of the steps."""
    validations: Whole = 1
    """How often to score on validation data. The best weights are kept; with 0, the last."""
    patience: Whole = 0
    """Stop after this many validations without a gain; 0 never stops early."""

    def total_steps(self, tiles: int) -> int:
        return max(self.steps, round(self.epochs * tiles / self.batch_size))


@dataclass(frozen=True)
class Runtime:
    """How the loop runs, as opposed to what it trains."""

    seed: int = 0
    precision: Precision = "fp32"
    compile: bool = False
    micro_batch: int | None = None
    checkpoint_seconds: float = 120


@dataclass(frozen=True)
class Progress:
    stage: str
    step: int
    steps: int
    metrics: dict[str, float]


Reporter = Callable[[Progress], None]


class Task(nn.Module, ABC):
    """A model with its losses. The weights of `model` are what a stage publishes."""

    model: nn.Module
    frozen_settings: Any = None
    """If the task has a `frozen` part: all the settings that decide its output, those of `augment` included."""

    def showings(self, chunk: Batch, generator: torch.Generator) -> Tensor:
        """How often one epoch shows each tile, on the CPU."""
        return torch.ones(len(chunk["pixels"]), dtype=torch.long)

    @abstractmethod
    def augment(self, batch: Batch) -> Batch:
        """From uint8 tiles to the input of `forward`, on the device and in full precision."""

    def frozen(self, batch: Batch) -> Batch:
        """The layers that stay as the stage before left them. They run between `augment` and `forward`."""
        return batch

    @abstractmethod
    def forward(self, batch: Batch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Named losses, and named tallies, which are summed over the workers."""

    def after_step(self, tallies: dict[str, Tensor]) -> None:
        """Receives one step's tallies, the same on every worker."""

    @abstractmethod
    def validate(self, feed: Feed) -> dict[str, float]:
        """Metrics that are the same on every worker. `score`, higher being better, chooses the weights."""

    def readings(self) -> dict[str, float]:
        """Logged beside the losses."""
        return {}

    def rate_change(self, training_loss: float, validation: dict[str, float]) -> float:
        """What the learning rate is multiplied by from this validation on."""
        return 1

    def backbone_parameters(self) -> list[nn.Parameter]:
        return []
