"""From a trial's values to what its workers run."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from cytoray import storage
from cytoray.data.samples import Dataset
from cytoray.data.training_tiles import TrainingTiles
from cytoray.errors import UserError
from cytoray.methods.base import Method, Plan, Recipe
from cytoray.methods.job import Job, Trained
from cytoray.recipes import override
from cytoray.training.feed import Feed
from cytoray.training.stages import stage_keys
from cytoray.training.task import Reporter, Runtime
from cytoray.tuning.parameters import Values
from cytoray.tuning.space import Space


@dataclass(frozen=True)
class Scored:
    metrics: dict[str, float]
    reused: tuple[str, ...]


@dataclass(frozen=True)
class TrialWork:
    job: Job
    store: TrainingTiles

    def __call__(self, feed: Feed, report: Reporter) -> Scored:
        trained = self.job(feed, report)
        metrics = {
            name: value for name, value in self.job.measure(trained, "val")(None).items() if math.isfinite(value)
        }
        return Scored(metrics, tuple(stage.name for stage in trained.stages if stage.reused))

    def stages(self) -> dict[str, str]:
        """By each stage's name, a key that two trials share just if they would train the same thing."""
        job = self.job
        place = storage.digest([job.root, job.recipe.precision, job.source])
        keys = stage_keys(job.plan.stages, self.store, job.start, place, Runtime(job.seed))
        return {stage.name: key for stage, key in zip(job.plan.stages, keys, strict=True)}


@dataclass(frozen=True)
class FinalWork:
    """The winner and, if there is one to compare it with, the base recipe, each with its test split."""

    jobs: list[Job]
    stores: list[TrainingTiles]

    @property
    def store(self) -> TrainingTiles:
        return self.stores[0]

    def __call__(self, feed: Feed, report: Reporter) -> list[Trained]:
        return [job(feed.of(store), report) for job, store in zip(self.jobs, self.stores, strict=True)]


@dataclass
class Planner:
    """Fetches each set of starting weights and cuts each set of tiles once."""

    method: Method
    base: Recipe
    dataset: Dataset
    seed: int
    root: str
    cut: Callable[[Plan], TrainingTiles]
    apart: str | None = None
    """If set, each trial keeps its stages in a folder of its own below this, and so reuses none."""
    _jobs: dict[str, Job] = field(default_factory=dict)
    _stores: dict[str, TrainingTiles] = field(default_factory=dict)

    def recipe(self, values: Values) -> Recipe:
        return override(self.base, values)

    def job(self, values: Values, number: int = 0) -> Job:
        """Scores validation and test. Raises UserError if the values make no recipe that fits the data."""
        recipe = self.recipe(values)
        recipe.check()
        plan = self.method.plan(recipe, dataclasses.replace(self.dataset, notes=[]))
        if (start := storage.digest(plan.start_settings)) not in self._jobs:
            self._jobs[start] = Job.of(self.method, recipe, plan, self.dataset, self.seed, self.root)
        root = f"{self.apart}/{number}" if self.apart else self._jobs[start].root
        return dataclasses.replace(self._jobs[start], recipe=recipe, plan=plan, root=root)

    def check(self, space: Space) -> None:
        """So that a misspelt backbone, or a setting that the base recipe never reads, is refused before any trial."""
        for parameter in space.parameters:
            needed = {name: wanted[0] for name, wanted in parameter.when.items()}
            name, models = " and ".join(parameter.fields), set()
            for values in parameter.examples():
                try:
                    job = self.job(needed | values)
                except UserError as error:
                    raise UserError(f"{space.name}: with {name} at {list(values.values())}: {error}") from error
                stages = [(stage.schedule, stage.settings) for stage in job.plan.stages]
                models.add(storage.digest([stages, job.plan.network, job.plan.tiling, job.start, job.recipe.precision]))
            if len(models) == 1:
                raise UserError(
                    f"{space.name}: searching {name} changes nothing in this recipe. "
                    "Switch on what uses it, name that under `when`, or leave it out."
                )

    def store(self, job: Job) -> TrainingTiles:
        others = [(data.tiling, data.dataset.fingerprint()) for data in job.plan.data.values()]
        if (key := storage.digest([job.plan.tiling, others])) not in self._stores:
            self._stores[key] = self.cut(job.plan)
        return self._stores[key]

    def work(self, job: Job) -> TrialWork:
        """A trial is never given the test split."""
        return TrialWork(dataclasses.replace(job, held_out={"val": job.held_out["val"]}), self.store(job))
