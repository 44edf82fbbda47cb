"""The training loop of every method, for one worker or many."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from cytoray.errors import Diverged
from cytoray.training import collectives
from cytoray.training.checkpoints import Checkpoints
from cytoray.training.feed import Batch, Feed, Place
from cytoray.training.hardware import autocast
from cytoray.training.stepper import Stepper, WeightAverage, add_up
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
    resumed_at: int = 0
    history: list[Progress] = field(default_factory=list)


@dataclass
class _Course:
    """What has happened so far, the same on every worker."""

    step: int = 0
    seconds: float = 0
    training_seconds: float = 0
    totals: dict[str, Tensor] = field(default_factory=dict)
    best: dict[str, float] = field(default_factory=dict)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    best_step: int = 0
    stale: int = 0
    reports: list[tuple[int, dict[str, float]]] = field(default_factory=list)


def fit(
    name: str,
    task: Task,
    schedule: Schedule,
    feed: Feed,
    runtime: Runtime,
    report: Reporter,
    checkpoints: Checkpoints | None = None,
) -> Outcome:
    """Trains for a fixed number of steps, and leaves the task with the weights that validated best."""
    rank, workers = collectives.rank(), collectives.world_size()
    seed = runtime.seed * 100_003 + rank
    torch.manual_seed(seed)
    task.to(feed.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    steps = schedule.total_steps(feed.store.tiles["train"])
    stepper = Stepper(task, schedule, steps, runtime, feed.device)
    average = WeightAverage(stepper.weights, schedule.average * steps)
    course, place = _Course(), Place()
    if checkpoints and (state := checkpoints.latest()):
        course, place = _restore(state, stepper, average, seed)
    batches = _prepared(stepper, feed, len(range(rank, schedule.batch_size, workers)), seed, place, course.step)
    checks = {math.ceil(steps * (number + 1) / schedule.validations) for number in range(schedule.validations)}

    recent: dict[str, Tensor] = {}
    resumed_at, lap = course.step, time.perf_counter()
    report(Progress(name, course.step, steps, {}))
    for step in range(course.step + 1, steps + 1):
        losses, tallies = stepper(next(batches))
        average.update(step)
        add_up(recent, losses)
        add_up(course.totals, {key: tally.double() for key, tally in tallies.items() if not tally.ndim})
        is_milestone = step in checks or step == steps
        if step % _STEPS_PER_REPORT and not is_milestone:
            continue
        metrics = _mean_losses(recent, step - course.step, f"{name}, at step {step}")
        seconds = time.perf_counter() - lap
        course.training_seconds += seconds
        metrics["images_per_second"] = (step - course.step) * schedule.batch_size / seconds
        metrics["learning_rate"] = float(stepper.rates.get_last_lr()[0])
        metrics |= task.readings()
        course.step = step
        is_due = checkpoints is not None and checkpoints.are_due()
        if is_due or is_milestone:
            _check_finite(stepper.weights, f"{name}, at step {step}")
        if step in checks:
            validation = _validate(stepper, average, feed, course)
            stepper.rate_factor *= task.rate_change(metrics["loss"], validation)
            metrics |= {f"val_{key}": value for key, value in validation.items()}
        course.reports.append((step, metrics))
        course.seconds += time.perf_counter() - lap
        is_over = step == steps or 0 < schedule.patience <= course.stale
        if checkpoints and is_due and not is_over:
            checkpoints.save(step, _state(stepper, average, course, place))
        report(Progress(name, step, steps, metrics))
        recent, lap = {}, time.perf_counter()
        if is_over:
            break
    if checks:
        task.load_state_dict(course.best_weights)
    else:
        average.swap()
        course.best_step = course.step
    return Outcome(
        course.step, course.seconds, course.step * schedule.batch_size / course.training_seconds, course.best_step,
        course.best, {key: float(total) for key, total in course.totals.items()}, resumed_at,
        [Progress(name, step, steps, metrics) for step, metrics in course.reports],
    )  # fmt: skip


def _validate(stepper: Stepper, average: WeightAverage, feed: Feed, course: _Course) -> dict[str, float]:
    task = stepper.task
    with average.applied(), torch.no_grad(), autocast(feed.device, stepper.runtime.precision):
        validation = task.eval().validate(feed)
        course.stale += 1
        if not course.best or validation["score"] >= course.best["score"]:
            course.best, course.best_step, course.stale = validation, course.step, 0
            course.best_weights = {key: value.clone() for key, value in task.state_dict().items()}
    task.train()
    return validation


def _state(stepper: Stepper, average: WeightAverage, course: _Course, place: Place) -> dict[str, Any]:
    own = {"place": vars(place), "cpu": torch.get_rng_state()}
    own |= {"cuda": torch.cuda.get_rng_state()} if stepper.device.type == "cuda" else {}
    shared = {"stepper": stepper.state(), "average": average.values, "course": vars(course)}
    return shared | {"workers": collectives.gathered(own)}


def _restore(state: dict[str, Any], stepper: Stepper, average: WeightAverage, seed: int) -> tuple[_Course, Place]:
    """Another number of workers has other shards, so each starts an epoch with random numbers that none has used."""
    stepper.restore(state["stepper"])
    for value, stored in zip(average.values, state["average"], strict=True):
        value.copy_(stored)
    course = _Course(**state["course"])
    course.totals = {name: total.to(stepper.device) for name, total in course.totals.items()}
    if len(state["workers"]) != collectives.world_size():
        fresh = seed + 7_000_003 * course.step
        torch.manual_seed(fresh)
        return course, Place(course.step, draws=torch.Generator().manual_seed(fresh).get_state())
    own = state["workers"][collectives.rank()]
    torch.set_rng_state(own["cpu"])
    if "cuda" in own and stepper.device.type == "cuda":
        torch.cuda.set_rng_state(own["cuda"])
    return course, Place(**own["place"])


def _check_finite(weights: list[torch.nn.Parameter], where: str) -> None:
    """The loss was finite, but its gradient may not have been."""
    if not torch.nn.utils.get_total_norm(weights).isfinite():
        raise Diverged(f"Training diverged in stage {where}: a weight is not a number. Lower its learning_rate.")


def _prepared(stepper: Stepper, feed: Feed, size: int, seed: int, place: Place, done: int) -> Iterator[Batch]:
    task = stepper.task
    batches = feed.batches(size, task.showings, seed, place)
    if task.frozen_settings is None:
        return map(stepper.prepare, batches)

    def prepare(number: int, batch: Batch) -> Batch:
        # Random numbers of its own, so that it makes no difference which batches were remembered.
        with torch.random.fork_rng([feed.device] if feed.device.type == "cuda" else []):
            torch.manual_seed(seed + 1_000_003 * (done + number + 1))
            return stepper.prepare(batch)

    return feed.memo.through(prepare, batches, [task.frozen_settings, size, stepper.runtime])


def _mean_losses(sums: dict[str, Tensor], steps: int, where: str) -> dict[str, float]:
    means = (collectives.summed(torch.stack(list(sums.values()))) / steps).tolist()
    if not math.isfinite(sum(means)):
        raise Diverged(f"Training diverged in stage {where}: the loss is {sum(means)}. Lower its learning_rate.")
    return {"loss": sum(means), **{f"loss_{name}": mean for name, mean in zip(sums, means, strict=True)}}
