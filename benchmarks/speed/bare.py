"""What the networks alone take, on batches that already lie on the device."""

import math
import time
from collections.abc import Callable
from itertools import cycle, islice

import torch

from cytoray.methods.job import Job
from cytoray.methods.kind import batch_size
from cytoray.methods.trained import TrainedModel
from cytoray.training.feed import Feed
from cytoray.training.hardware import local_device, side_by_side, tuned
from cytoray.training.stages import Stage, Weights, prefixed, read_weights
from cytoray.training.stepper import Stepper
from cytoray.training.task import Runtime

_SECONDS = 2.5


def each(call: Callable[[], object], seconds: float = _SECONDS) -> float:
    """Seconds per call, after a warm-up that includes any compiling."""
    wait = torch.cuda.synchronize if local_device().type == "cuda" else lambda: None
    with tuned():
        call()
        wait()
        started, calls = time.perf_counter(), 0
        while calls < 2 or time.perf_counter() - started < seconds:
            call()
            calls += 1
        wait()
        return (time.perf_counter() - started) / calls


def per_tile(model: TrainedModel, tiles: torch.Tensor) -> float:
    """The least of two batch sizes, each on all cores together and side by side."""
    usual, times = batch_size(model.device, model.card.tiling), []
    for size in (usual, 4 * usual):
        rows = torch.arange(max(1, len(tiles) // size) * size) % len(tiles)
        batches = cycle(tiles[rows].to(model.device).split(size))
        times.append(together := each(lambda batches=batches: model.predict(next(batches)), _SECONDS / 2) / size)
        count = math.ceil(_SECONDS / 2 / together / size / torch.get_num_threads()) * torch.get_num_threads()
        times += [_apart(model, list(islice(batches, count))) / size] if model.device.type == "cpu" else []
    return min(times)


def _apart(model: TrainedModel, batches: list[torch.Tensor]) -> float:
    """Seconds per batch."""
    return each(lambda: list(side_by_side(model.predict, batches, model.device)), seconds=0) / len(batches)


def steps(job: Job, feed: Feed, runtime: Runtime) -> float:
    """All steps of all stages."""
    total, known = 0.0, dict[tuple, float]()
    weights: Weights = read_weights(job.start)
    for stage in (stage for stage in job.plan.stages if isinstance(stage, Stage)):
        own, task = feed.of(feed.store.of(stage.data)), stage.build(stage.settings, weights)
        if (kind := (type(task), stage.data, stage.schedule.batch_size)) not in known:
            task.to(feed.device, memory_format=torch.channels_last).train()
            stepper = Stepper(task, stage.schedule, 10**6, runtime, feed.device)
            batch = stepper.prepare(next(own.batches(stage.schedule.batch_size, task.showings, 0)))
            known[kind] = each(lambda stepper=stepper, batch=batch: stepper(batch))
        total += known[kind] * stage.schedule.total_steps(own.store.tiles["train"])
        weights |= prefixed(stage.prefix, task.model.state_dict())
    return total
