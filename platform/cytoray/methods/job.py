"""All that the workers do in a training job. It needs no Ray, so a test or a benchmark can run it as it is."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cytoray.data.samples import Dataset, Sample, Split
from cytoray.evaluation.intervals import Measure
from cytoray.methods import folder_of, get_method
from cytoray.methods.base import Method, Plan, Recipe
from cytoray.methods.kind import Judged, Kind
from cytoray.training import collectives
from cytoray.training.feed import Feed
from cytoray.training.hardware import Precision, autocast, fastest_precision
from cytoray.training.stages import StageResult, read_weights, run_stages, source_hash, store_weights
from cytoray.training.task import Reporter, Runtime

_PACKAGE = Path(__file__).parents[1]
_FITTING_BYTES = 2**26  # So that scoring need not look again at the validation cells that calibrated it.
_SHARED_SOURCE = ("augment", "evaluation", "training", "methods", "methods/rcnn", "methods/cells")


@dataclass(frozen=True)
class Trained:
    stages: list[StageResult]
    precision: Precision
    found: dict[Split, list[Any]]
    """On the validation and test images."""
    weights: tuple[str, ...]
    """Files that together hold the whole model."""
    seconds_per_image: float
    """Of scoring those images."""
    assessed: dict[str, Any]


@dataclass(frozen=True)
class Job:
    method: str
    recipe: Recipe
    plan: Plan
    held_out: dict[Split, list[Sample]]
    seed: int
    start: str
    source: str
    root: str

    @classmethod
    def of(cls, method: Method, recipe: Recipe, plan: Plan, dataset: Dataset, seed: int, root: str) -> "Job":
        """Fetches the starting weights, so that workers need no connection to a model hub."""
        start = store_weights(method.starting_weights(recipe, seed), f"{root}/weights")
        source = source_hash(_PACKAGE / folder for folder in (*_SHARED_SOURCE, f"methods/{folder_of(method.name)}"))
        held_out: dict[Split, list[Sample]] = {"val": dataset.part("val"), "test": dataset.part("test")}
        return cls(method.name, recipe, plan, held_out, seed, start, source, f"{root}/stages")

    @property
    def kind(self) -> Kind[Any]:
        return get_method(self.method).kind.of(self.plan.network)

    def __call__(self, feed: Feed, report: Reporter) -> Trained:
        feed.memo.next_job()
        precision = self.recipe.precision
        if precision == "auto":
            offered = set(collectives.gathered(fastest_precision(feed.device)))
            precision = offered.pop() if len(offered) == 1 else "fp32"
        compiled = feed.device.type == "cuda" if self.recipe.compile is None else self.recipe.compile
        runtime = Runtime(self.seed, precision, compiled, self.recipe.micro_batch, self.recipe.checkpoint_seconds)
        stages = run_stages(self.plan.stages, self.start, self.source, self.root, feed, runtime, report)
        method, weights = get_method(self.method), stages[-1].weights if stages else (self.start,)
        if method.fit:
            feed = feed.remembering(_FITTING_BYTES)
            with autocast(feed.device, precision), feed.memo.frozen_at(weights[-1]):
                fitted = method.fit(self.plan.network, read_weights(*weights), feed, self.seed)
            file = store_weights(fitted, f"{self.root}/fitted") if collectives.rank() == 0 else ""
            weights = (*weights, collectives.gathered(file)[0])
        predictor = method.load(self.plan.network, read_weights(*weights), feed.device)
        started = time.perf_counter()
        with autocast(feed.device, precision), feed.memo.frozen_at(weights[-2] if len(weights) > 1 else None):
            found = {
                split: self.kind.score_split(predictor, feed, split, part) for split, part in self.held_out.items()
            }
            seconds = (time.perf_counter() - started) / sum(map(len, found.values()))
            assess = self.plan.assess if "test" in self.held_out else None
            assessed = assess(read_weights(*weights), feed.device) if assess else {}
        return Trained(stages, precision, found, weights, seconds, assessed)

    def judge(self, trained: Trained, *splits: Split) -> Judged:
        samples, found = (
            [each for split in splits for each in parts[split]] for parts in (self.held_out, trained.found)
        )
        return self.kind.judge(samples, self.plan.classes, found)

    def operating_point(self, trained: Trained) -> tuple[float, list[str]]:
        """Chosen on validation."""
        return self.kind.operating_point(self.judge(trained, "val"), self.recipe.operating)

    def measure(self, trained: Trained, split: Split) -> Measure:
        return partial(self.judge(trained, split).overall, self.operating_point(trained)[0])
