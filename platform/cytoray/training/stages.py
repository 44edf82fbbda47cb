"""Stages, whose results are stored under a hash of everything that shaped them."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from cytoray import storage
from cytoray.data.training_tiles import TrainingTiles
from cytoray.training import collectives
from cytoray.training.checkpoints import Checkpoints
from cytoray.training.feed import Feed
from cytoray.training.hardware import autocast
from cytoray.training.loop import Outcome, fit
from cytoray.training.task import Progress, Reporter, Runtime, Schedule, Task

FORMAT = 1
START = "start."
"""Weights under this prefix only start a stage, and are no part of the model."""
Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Stage:
    name: str
    schedule: Schedule
    settings: Any
    """Its part of the recipe, and what was fitted to the data. `build` receives nothing else of either."""
    build: Callable[[Any, Weights], Task]
    """Makes the task from the settings and the weights of the stage before."""
    adds: bool = False
    """It leaves the weights of the stage before as they are, and so stores only its own."""
    data: str = ""
    """The name of its tiles, if they are not the job's own."""
    prefix: str = ""
    """Of the names of its weights, in a model of several networks."""


@dataclass(frozen=True)
class Computation:
    """A stage without gradients. From its settings, the weights so far and the feed, it adds tensors and tallies."""

    name: str
    settings: Any
    compute: Callable[[Any, Weights, Feed], tuple[Weights, dict[str, float]]]
    data: str = ""
    prefix: str = ""
    schedule = None
    adds = True


@dataclass(frozen=True)
class StageResult:
    name: str
    key: str
    weights: tuple[str, ...]
    """Files that together hold the whole model."""
    reused: bool
    outcome: Outcome


def pack_weights(weights: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: value.detach().cpu().contiguous() for name, value in weights.items()})


def read_weights(*uris: str) -> Weights:
    return {name: value for uri in uris for name, value in safetensors.torch.load(storage.read_bytes(uri)).items()}


def under(prefix: str, weights: Mapping[str, Tensor]) -> Weights:
    return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}


def prefixed(prefix: str, weights: Mapping[str, Tensor]) -> Weights:
    return {prefix + name: value for name, value in weights.items()}


def store_weights(weights: Mapping[str, Tensor], root: str) -> str:
    """Puts starting weights where every worker finds them, under a hash of their values."""
    content = pack_weights(weights)
    uri = f"{root}/{storage.digest(content)}.safetensors"
    if not storage.exists(uri):
        storage.write_bytes(uri, content)
    return uri


def source_hash(folders: Iterable[Path]) -> str:
    return storage.digest(
        [storage.digest(file.read_bytes()) for folder in folders for file in sorted(folder.glob("*.py"))]
    )


def stage_keys(
    stages: Sequence[Stage | Computation], store: TrainingTiles, start: str, source: str, runtime: Runtime
) -> list[str]:
    """Each key covers the one before. The number of workers is left out on purpose."""
    keys = [storage.digest([FORMAT, start.rpartition("/")[2], source, runtime.seed, runtime.precision])]
    for stage in stages:
        keys.append(
            storage.digest([keys[-1], stage.name, store.of(stage.data).fingerprint, stage.schedule, stage.settings])
        )
    return keys[1:]


def run_stages(
    stages: Sequence[Stage | Computation],
    start: str,
    source: str,
    root: str,
    feed: Feed,
    runtime: Runtime,
    report: Reporter,
) -> list[StageResult]:
    """Trains the stages that `root` does not hold yet. Every worker calls this."""
    results: list[StageResult] = []
    for stage, key in zip(stages, stage_keys(stages, feed.store, start, source, runtime), strict=True):
        folder = f"{root}/{stage.name}-{key}"
        reused = collectives.gathered(storage.exists(f"{folder}/stage.json"))[0]
        before = results[-1].weights if results else (start,)
        if not reused:
            torch.manual_seed(runtime.seed)
            given = read_weights(*before)
            own, checkpoints = feed.of(feed.store.of(stage.data)), Checkpoints(folder, runtime.checkpoint_seconds)
            state, outcome = _run(stage, given, before[-1], own, runtime, report, checkpoints)
            state = prefixed(stage.prefix, state)
            if collectives.rank() == 0:
                _publish(folder, {name: state[name] for name in state if not stage.adds or name not in given}, outcome)
                checkpoints.remove()
            collectives.gathered(None)
        stored = storage.read_versioned(f"{folder}/stage.json", FORMAT)
        weights = (*before * stage.adds, f"{folder}/{stored['weights']}")
        results.append(StageResult(stage.name, key, weights, reused, _outcome(**stored["outcome"])))
    return results


def _outcome(history: Sequence[dict[str, Any]] = (), **rest: Any) -> Outcome:
    return Outcome(**rest, history=[Progress(**entry) for entry in history])


def _run(
    stage: Stage | Computation,
    given: Weights,
    source: str,
    feed: Feed,
    runtime: Runtime,
    report: Reporter,
    checkpoints: Checkpoints,
) -> tuple[Weights, Outcome]:
    if isinstance(stage, Computation):
        started = time.perf_counter()
        report(Progress(stage.name, 0, 1, {}))
        with torch.no_grad(), autocast(feed.device, runtime.precision):
            state, tallies = stage.compute(stage.settings, given, feed)
        seconds = time.perf_counter() - started
        return state, Outcome(0, seconds, feed.store.tiles["train"] / seconds, 0, {}, tallies)
    task = stage.build(stage.settings, given)
    with feed.memo.frozen_at(source if stage.adds else None):
        # Remembered batches do not move the feed on. Such a trial is short, and simply starts again.
        kept = None if feed.memo.may_replay else checkpoints
        outcome = fit(stage.name, task, stage.schedule, feed, runtime, report, kept)
    return task.model.state_dict(), outcome


def _publish(folder: str, weights: Weights, outcome: Outcome) -> None:
    """The description goes last and names its weights, so that a stage is whole even if two jobs write it."""
    file = store_weights(weights, folder).rpartition("/")[2]
    history = [dataclasses.replace(entry, metrics=_finite(entry.metrics)) for entry in outcome.history]
    stored = {"format": FORMAT, "weights": file, "outcome": dataclasses.replace(outcome, history=history)}
    storage.write_json(f"{folder}/stage.json", stored)


def _finite(metrics: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
