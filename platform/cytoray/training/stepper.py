"""One optimiser step, and the average of the weights over many."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LambdaLR

from cytoray.training import collectives
from cytoray.training.feed import Batch, joined
from cytoray.training.hardware import autocast
from cytoray.training.task import Runtime, Schedule, Task


class Stepper:
    """One optimiser step on this worker's part of the batch. Nothing in it waits for the device."""

    def __init__(self, task: Task, schedule: Schedule, steps: int, runtime: Runtime, device: torch.device) -> None:
        self.task, self.schedule, self.runtime, self.device = task, schedule, runtime, device
        self.weights = [weight for weight in task.parameters() if weight.requires_grad]
        self.optimizer = _optimizer(task, schedule)
        self.rate_factor = 1.0
        self.rates = LambdaLR(self.optimizer, lambda step: self.rate_factor * _rate(step, steps, schedule))
        self.scaler = torch.amp.GradScaler(device.type, enabled=runtime.precision == "fp16")
        self.parallel = None
        if collectives.world_size() > 1:
            self.parallel = DistributedDataParallel(task, broadcast_buffers=False, gradient_as_bucket_view=True)
        module: nn.Module = self.parallel or task
        # A head on frozen layers is too small to repay compiling, which each trial's settings would start again.
        self.forward = _compiled(module, runtime.compile and task.frozen_settings is None)
        self.augment, self.frozen = _compiled(task.augment, runtime.compile), _compiled(task.frozen, runtime.compile)

    def prepare(self, batch: Batch) -> Batch:
        """All that comes before the layers that train."""
        batch = self.augment(batch)
        if self.task.frozen_settings is None:
            return batch
        with torch.no_grad(), autocast(self.device, self.runtime.precision):
            return joined([self.frozen(piece) for piece in self._pieces(batch)])

    def __call__(self, prepared: Batch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """This worker's share of each loss, and the tallies of all workers."""
        losses: dict[str, Tensor] = {}
        tallies: dict[str, Tensor] = {}
        pieces = self._pieces(prepared)
        for piece in pieces:
            share = len(next(iter(piece.values()))) / self.schedule.batch_size
            with self.parallel.no_sync() if self.parallel and piece is not pieces[-1] else contextlib.nullcontext():
                with autocast(self.device, self.runtime.precision):
                    new_losses, new_tallies = self.forward(piece)
                # Gradients are averaged over workers, whose parts of the batch may differ in size.
                total = torch.stack(list(new_losses.values())).sum()
                self.scaler.scale(total * share * collectives.world_size()).backward()
            add_up(losses, {name: loss * share for name, loss in new_losses.items()})
            add_up(tallies, new_tallies)
        self.scaler.unscale_(self.optimizer)
        if self.schedule.clip_norm:
            nn.utils.clip_grad_norm_(self.weights, self.schedule.clip_norm, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.rates.step()
        tallies = {name: collectives.summed(tally) for name, tally in tallies.items()}
        self.task.after_step(tallies)
        return losses, tallies

    def state(self) -> dict[str, Any]:
        parts = {"task": self.task, "optimizer": self.optimizer, "rates": self.rates, "scaler": self.scaler}
        return {name: part.state_dict() for name, part in parts.items()} | {"rate_factor": self.rate_factor}  # type: ignore[attr-defined]

    def restore(self, state: dict[str, Any]) -> None:
        moments = {int(number): values for number, values in state["optimizer"]["state"].items()}
        self.task.load_state_dict(state["task"])
        self.optimizer.load_state_dict(state["optimizer"] | {"state": moments})
        self.rates.load_state_dict(state["rates"])
        self.scaler.load_state_dict(state["scaler"])
        self.rate_factor = state["rate_factor"]
        # Stored tensors are contiguous, and a fused step walks them in the memory order of their weight.
        for weight, values in self.optimizer.state.items():
            values |= {name: torch.empty_like(weight).copy_(each) for name, each in values.items() if each.ndim > 1}

    def _pieces(self, batch: Batch) -> list[Batch]:
        """As many on each worker, since a forward pass may wait for the others."""
        share = self.schedule.batch_size / collectives.world_size()
        count = min(math.ceil(math.ceil(share) / (self.runtime.micro_batch or math.inf)), math.floor(share))
        pieces = zip(*(values.tensor_split(max(1, count)) for values in batch.values()), strict=True)
        return [dict(zip(batch, piece, strict=True)) for piece in pieces] if count > 1 else [batch]


class WeightAverage:
    """An exponential moving average over about `span` steps. With a span of 1 it is the weights themselves."""

    def __init__(self, weights: list[nn.Parameter], span: float) -> None:
        self._weights, self._span = [weight.detach() for weight in weights], span
        self.values = [weight.clone() for weight in self._weights] if span > 1 else []

    def update(self, step: int) -> None:
        if self.values:
            # Early on the span is shorter, or the untrained weights would linger.
            torch._foreach_lerp_(self.values, self._weights, 1 / min(self._span, 1 + step / 4))

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        self.swap()
        yield
        self.swap()

    def swap(self) -> None:
        for weight, average in zip(self._weights, self.values, strict=False):
            kept = weight.clone()
            weight.copy_(average)
            average.copy_(kept)


def _compiled(function: Callable[..., Any], wanted: bool) -> Callable[..., Any]:
    if not wanted:
        return function
    # Past its limit of 8 versions, torch would run a campaign's later trials uncompiled and say nothing.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10**6
    return torch.compile(function, dynamic=False)


def add_up(totals: dict[str, Tensor], values: dict[str, Tensor]) -> None:
    for name, value in values.items():
        totals[name] = totals[name] + value.detach() if name in totals else value.detach()


def _rate(step: int, steps: int, schedule: Schedule) -> float:
    decayed = (1 + math.cos(math.pi * step / steps)) / 2 if schedule.decay == "cosine" else 1
    return min(1.0, (step + 1) / max(1.0, schedule.warmup * steps)) * decayed


def _optimizer(task: Task, schedule: Schedule) -> torch.optim.Optimizer:
    backbone = set(task.backbone_parameters())
    groups = [
        {
            "params": weights,
            "lr": schedule.learning_rate * (schedule.backbone_rate if in_backbone else 1),
            "weight_decay": schedule.weight_decay if decays else 0.0,
        }
        for in_backbone in (False, True)
        for decays in (True, False)
        if (
            weights := [
                w for w in task.parameters() if w.requires_grad and (w in backbone, w.ndim > 1) == (in_backbone, decays)
            ]
        )
    ]
    if schedule.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, fused=True)
    return torch.optim.AdamW(groups, fused=True)
