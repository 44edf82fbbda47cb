"""What the networks alone take, on batches that already lie on the device."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from statistics import fmean

import torch

from cytoray.methods.job import Job
from cytoray.methods.kind import batch_size
from cytoray.methods.trained import TrainedModel
from cytoray.training.feed import Feed
from cytoray.training.hardware import local_device, side_by_side
from cytoray.training.stages import Stage, Weights, prefixed, read_weights
from cytoray.training.stepper import Stepper
from cytoray.training.task import Runtime

_SHARE, _FEWEST_SAMPLES, _SHORTEST = 0.5, 3, 0.1


@dataclass
class Part:
    """Of the work: one of these ways, whichever is quickest, so many times."""

    ways: list[Callable[[], object]]
    times: float


class Bare:
    """Samples each part in this process, between the turns of the processes that it is compared with."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts, self._ways = parts, [way for part in parts for way in part.ways]
        self._samples, self._next, self._spent = defaultdict(list), cycle(self._ways), 0.0
        for way in self._ways:  # A warm-up, with any compiling.
            _each(way)

    def keep_up(self, seconds: float) -> None:
        while self._spent < _SHARE * seconds:
            self._sample()

    def seconds(self) -> float:
        while len(self._samples[self._ways[-1]]) < _FEWEST_SAMPLES:
            self._sample()
        return sum(part.times * min(fmean(self._samples[way]) for way in part.ways) for part in self._parts)

    def _sample(self) -> None:
        started, way = time.perf_counter(), next(self._next)
        self._samples[way].append(_each(way))
        self._spent += time.perf_counter() - started


def scoring(model: TrainedModel, tiles: torch.Tensor, count: int) -> Part:
    """Of so many tiles like these: in a large batch, or in usual ones side by side."""
    usual = batch_size(model.device, model.card.tiling)
    size = usual * max(4, torch.get_num_threads())
    rows = torch.arange(max(1, len(tiles) // size) * size) % len(tiles)
    together, apart = (cycle(tiles[rows].to(model.device).split(size)) for _ in range(2))
    ways = [
        lambda: model.predict(next(together)),
        lambda: list(side_by_side(model.predict, next(apart).split(usual), model.device)),
    ]
    return Part(ways, count / size)


def steps(job: Job, feed: Feed, runtime: Runtime) -> list[Part]:
    """All steps of all stages."""
    parts = dict[tuple, Part]()
    weights: Weights = read_weights(job.start)
    for stage in (stage for stage in job.plan.stages if isinstance(stage, Stage)):
        own, task = feed.of(feed.store.of(stage.data)), stage.build(stage.settings, weights)
        if (kind := (type(task), stage.data, stage.schedule.batch_size)) not in parts:
            task.to(feed.device, memory_format=torch.channels_last).train()
            stepper = Stepper(task, stage.schedule, 10**6, runtime, feed.device)
            batch = stepper.prepare(next(own.batches(stage.schedule.batch_size, task.showings, 0)))
            parts[kind] = Part([lambda stepper=stepper, batch=batch: stepper(batch)], 0)
        parts[kind].times += stage.schedule.total_steps(own.store.tiles["train"])
        weights |= prefixed(stage.prefix, task.model.state_dict())
    return list(parts.values())


def _each(call: Callable[[], object]) -> float:
    """Seconds per call."""
    started, calls = time.perf_counter(), 0
    while time.perf_counter() - started < _SHORTEST:
        call()
        calls += 1
    if local_device().type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - started) / calls
