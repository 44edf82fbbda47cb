"""The training loop of every method, for one worker or many."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LambdaLR

from cytoray.errors import Diverged
from cytoray.training import collectives
from cytoray.training.feed import Batch, Feed, joined
from cytoray.training.hardware import autocast
from cytoray.training.task import Progress, Reporter, Runtime, Schedule, Task

_STEPS_PER_REPORT = 10  # Reading a loss waits for the device, so it is not done at every step.


@dataclass(frozen=True)
class Outcome:
    steps: int
    seconds: float
    images_per_second: float
    best_step: int
    validation: dict[str, float]
    tallies: dict[str, float]
    """The task's single-number tallies, summed over all steps."""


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
            _add(losses, {name: loss * share for name, loss in new_losses.items()})
            _add(tallies, new_tallies)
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
        self._average = [weight.clone() for weight in self._weights] if span > 1 else []

    def update(self, step: int) -> None:
        if self._average:
            # Early on the span is shorter, or the untrained weights would linger.
            torch._foreach_lerp_(self._average, self._weights, 1 / min(self._span, 1 + step / 4))

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        self._swap()
        yield
        self._swap()

    def _swap(self) -> None:
        for weight, average in zip(self._weights, self._average, strict=False):
            kept = weight.clone()
            weight.copy_(average)
            average.copy_(kept)


def fit(name: str, task: Task, schedule: Schedule, feed: Feed, runtime: Runtime, report: Reporter) -> Outcome:
    """Trains for a fixed number of steps, and leaves the task with the weights that validated best."""
    rank, workers = collectives.rank(), collectives.world_size()
    seed = runtime.seed * 100_003 + rank
    torch.manual_seed(seed)
    task.to(feed.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    steps = schedule.total_steps(feed.store.tiles["train"])
    stepper = Stepper(task, schedule, steps, runtime, feed.device)
    average = WeightAverage(stepper.weights, schedule.average * steps)
    batches = _prepared(stepper, feed, len(range(rank, schedule.batch_size, workers)), seed)
    checks = {math.ceil(steps * (number + 1) / schedule.validations) for number in range(schedule.validations)}

    recent: dict[str, Tensor] = {}
    totals: dict[str, Tensor] = {}
    best: dict[str, float] = {}
    best_weights: dict[str, Tensor] = {}
    best_step = reported = stale = 0
    started = lap = time.perf_counter()
    training_seconds = 0.0
    report(Progress(name, 0, steps, {}))
    for step in range(1, steps + 1):
        losses, tallies = stepper(next(batches))
        average.update(step)
        _add(recent, losses)
        _add(totals, {key: tally.double() for key, tally in tallies.items() if not tally.ndim})
        if step % _STEPS_PER_REPORT and step not in checks:
            continue
        metrics = _mean_losses(recent, step - reported, f"{name}, at step {step}")
        seconds = time.perf_counter() - lap
        training_seconds += seconds
        metrics["images_per_second"] = (step - reported) * schedule.batch_size / seconds
        metrics["learning_rate"] = float(stepper.rates.get_last_lr()[0])
        metrics |= task.readings()
        if step in checks:
            with average.applied(), torch.no_grad(), autocast(feed.device, runtime.precision):
                validation = task.eval().validate(feed)
                stale += 1
                if not best or validation["score"] >= best["score"]:
                    best, best_step, stale = validation, step, 0
                    best_weights = {key: value.clone() for key, value in task.state_dict().items()}
            task.train()
            stepper.rate_factor *= task.rate_change(metrics["loss"], validation)
            metrics |= {f"val_{key}": value for key, value in validation.items()}
        report(Progress(name, step, steps, metrics))
        recent, reported, lap = {}, step, time.perf_counter()
        if 0 < schedule.patience <= stale:
            break
    task.load_state_dict(best_weights)
    rate = step * schedule.batch_size / training_seconds
    return Outcome(
        step, time.perf_counter() - started, rate, best_step, best, {key: float(n) for key, n in totals.items()}
    )


def _prepared(stepper: Stepper, feed: Feed, size: int, seed: int) -> Iterator[Batch]:
    task = stepper.task
    batches = feed.batches(size, task.showings, seed)
    if task.frozen_settings is None:
        return map(stepper.prepare, batches)

    def prepare(number: int, batch: Batch) -> Batch:
        # Random numbers of its own, so that it makes no difference which batches were remembered.
        with torch.random.fork_rng([feed.device] if feed.device.type == "cuda" else []):
            torch.manual_seed(seed + 1_000_003 * (number + 1))
            return stepper.prepare(batch)

    return feed.memo.through(prepare, batches, [task.frozen_settings, size, stepper.runtime])


def _compiled(function: Callable[..., Any], wanted: bool) -> Callable[..., Any]:
    if not wanted:
        return function
    # Past its limit of 8 versions, torch would run a campaign's later trials uncompiled and say nothing.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10**6
    return torch.compile(function, dynamic=False)


def _add(totals: dict[str, Tensor], values: dict[str, Tensor]) -> None:
    for name, value in values.items():
        totals[name] = totals[name] + value.detach() if name in totals else value.detach()


def _mean_losses(sums: dict[str, Tensor], steps: int, where: str) -> dict[str, float]:
    means = (collectives.summed(torch.stack(list(sums.values()))) / steps).tolist()
    if not math.isfinite(sum(means)):
        raise Diverged(f"Training diverged in stage {where}: the loss is {sum(means)}. Lower its learning_rate.")
    return {"loss": sum(means), **{f"loss_{name}": mean for name, mean in zip(sums, means, strict=True)}}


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
