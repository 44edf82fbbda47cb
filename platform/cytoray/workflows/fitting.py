"""Seeing a job through: in this process, or on Ray's workers, which may be lost."""

import contextlib
import threading
from collections import deque
from collections.abc import Sequence
from typing import Protocol

import torch

from cytoray.cluster.admission import nodes_for_training
from cytoray.cluster.connection import connected
from cytoray.cluster.environment import cluster_exists
from cytoray.cluster.workers import Workers, size_workers
from cytoray.data.training_tiles import Part, TrainingTiles
from cytoray.errors import Outage, UserError
from cytoray.methods.job import Job, Trained
from cytoray.threads import read_ahead
from cytoray.tracking.outbox import Outbox
from cytoray.tracking.runs import Run
from cytoray.training.feed import Feed
from cytoray.training.hardware import local_device, tuned
from cytoray.training.task import Progress, Reporter
from cytoray.workflows.progress import Display

_ATTEMPTS = 3
_ALONE = threading.Lock()  # Threads would draw from one another's random numbers.


class Team(Protocol):
    workers: Workers

    def write(self, parts: Sequence[Part]) -> None: ...
    def train(self, job: Job, store: TrainingTiles, report: Reporter) -> Trained: ...


def hire(
    root: str, data: str, asked: int | None, batch_size: int, stack: contextlib.ExitStack, display: Display
) -> Team:
    """Ray is started unless this machine would have one worker anyway, which its start would only hold up."""
    own = size_workers([{"CPU": torch.get_num_threads(), "GPU": torch.cuda.device_count()}], None, batch_size)
    if own.count == 1 and asked is None and not cluster_exists():
        return _ThisProcess(own)
    display.doing("Starting Ray")
    stack.enter_context(connected())
    return _RayWorkers(root, data, asked, batch_size, display)


def fit(job: Job, store: TrainingTiles, team: Team, run: Run | None, display: Display) -> Trained:
    display.doing("Starting to train" if job.plan.stages else "Fitting and scoring")
    watch, outbox = _Watch(job, store, display), Outbox(display.say)
    logged = run.logged_steps() if run else set()

    def report(progress: Progress) -> None:
        watch.show(progress)
        if run and progress.metrics and (progress.stage, progress.step) not in logged:
            logged.add((progress.stage, progress.step))
            outbox.post(lambda: run.log_progress([progress]))

    with outbox:
        trained = team.train(job, store, report)
    if run:
        run.complete(entry for stage in trained.stages for entry in stage.outcome.history)
    return trained


class _ThisProcess:
    def __init__(self, workers: Workers) -> None:
        self.workers = workers

    def write(self, parts: Sequence[Part]) -> None:
        deque(read_ahead(Part.write, parts), maxlen=0)

    def train(self, job: Job, store: TrainingTiles, report: Reporter) -> Trained:
        """The caller keeps its random numbers and its mode, and gets the GPU's memory back."""
        try:
            with _ALONE, torch.random.fork_rng(), torch.inference_mode(False), torch.enable_grad(), tuned():
                return job(Feed(store, local_device()), report)
        except torch.OutOfMemoryError as error:
            raise UserError("The GPU ran out of memory. Lower micro_batch, or the batch_size.") from error
        finally:
            torch.cuda.empty_cache()


class _RayWorkers:
    """Imports Ray Data and Ray Train, which take seconds, only once they are needed."""

    def __init__(self, root: str, data: str, asked: int | None, batch_size: int, display: Display) -> None:
        self._size = lambda: size_workers(nodes_for_training(root, data, asked, display.say), asked, batch_size)
        self.workers, self._display = self._size(), display

    def write(self, parts: Sequence[Part]) -> None:
        from cytoray.cluster.tiles import write_parts

        write_parts(parts)

    def train(self, job: Job, store: TrainingTiles, report: Reporter) -> Trained:
        """Lost workers are replaced by what the cluster then has, for as long as training gets further each time."""
        from cytoray.cluster.trainer import WorkersLost, run_on_workers

        reached, lost_at = set[tuple[str, int]](), list[int]()

        def noted(progress: Progress) -> None:
            reached.add((progress.stage, progress.step))
            report(progress)

        while True:
            self._display.doing(f"Waiting for {self.workers}")
            try:
                return run_on_workers(job, store, self.workers, noted)
            except WorkersLost as error:
                lost_at.append(len(reached))
                if lost_at.count(len(reached)) == _ATTEMPTS:
                    raise Outage(
                        f"A worker was lost {_ATTEMPTS} times without getting further ({error}). "
                        "If memory ran out, lower micro_batch."
                    ) from error
                self._display.say(f"A worker was lost ({error}). Starting again from the last checkpoint.")
                self.workers = self._size()


class _Watch:
    """Shows the steps of all stages as one bar."""

    def __init__(self, job: Job, store: TrainingTiles, display: Display) -> None:
        self._display = display
        self._steps = {
            stage.name: stage.schedule.total_steps(store.of(stage.data).tiles["train"]) if stage.schedule else 0
            for stage in job.plan.stages
        }

    def show(self, progress: Progress) -> None:
        steps, display = self._steps, self._display
        done = sum(list(steps.values())[: list(steps).index(progress.stage)]) + progress.step
        if progress.metrics:
            detail = f"loss {progress.metrics['loss']:.2f}, {progress.metrics['images_per_second']:.0f} images/s"
            display.advance(f"Training {progress.stage}", done, sum(steps.values()), detail)
        elif progress.step:
            display.doing(f"Carrying on with {progress.stage} from step {progress.step:,}")
        elif not steps[progress.stage]:
            display.doing(f"Computing the {progress.stage}")
        if done == sum(steps.values()):
            display.doing("Scoring the validation and test images")
