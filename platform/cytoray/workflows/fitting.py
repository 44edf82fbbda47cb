"""Seeing a job through on workers that may be lost."""

from collections.abc import Callable

from cytoray.cluster.trainer import WorkersLost, run_on_workers
from cytoray.cluster.workers import Workers
from cytoray.data.training_tiles import TrainingTiles
from cytoray.errors import Outage
from cytoray.methods.job import Job, Trained
from cytoray.tracking.outbox import Outbox
from cytoray.tracking.runs import Run
from cytoray.training.task import Progress
from cytoray.workflows.progress import Display

_ATTEMPTS = 3


def fit(
    job: Job, store: TrainingTiles, team: Workers, hire: Callable[[], Workers], run: Run | None, display: Display
) -> Trained:
    """Lost workers are replaced by what the cluster then has, for as long as training gets further each time."""
    watch, outbox = _Watch(job, store, display), Outbox(display.say)
    logged = run.logged_steps() if run else set()

    def report(progress: Progress) -> None:
        watch.show(progress)
        if run and progress.metrics and (progress.stage, progress.step) not in logged:
            logged.add((progress.stage, progress.step))
            outbox.post(lambda: run.log_progress([progress]))

    lost_at: list[int] = []
    while True:
        display.doing(f"Waiting for {team}" if job.plan.stages else "Fitting and scoring")
        try:
            trained = run_on_workers(job, store, team, report)
            break
        except WorkersLost as error:
            lost_at.append(watch.furthest)
            if lost_at.count(watch.furthest) == _ATTEMPTS:
                raise Outage(
                    f"A worker was lost {_ATTEMPTS} times without getting further ({error}). "
                    "If memory ran out, lower micro_batch."
                ) from error
            display.say(f"A worker was lost ({error}). Starting again from the last checkpoint.")
            team = hire()
    outbox.drain()
    if run:
        run.complete(entry for stage in trained.stages for entry in stage.outcome.history)
    return trained


class _Watch:
    """Shows the steps of all stages as one bar."""

    def __init__(self, job: Job, store: TrainingTiles, display: Display) -> None:
        self._display, self.furthest = display, 0
        self._steps = {
            stage.name: stage.schedule.total_steps(store.of(stage.data).tiles["train"]) if stage.schedule else 0
            for stage in job.plan.stages
        }

    def show(self, progress: Progress) -> None:
        steps, display = self._steps, self._display
        done = sum(list(steps.values())[: list(steps).index(progress.stage)]) + progress.step
        self.furthest = max(self.furthest, done)
        if progress.metrics:
            detail = f"loss {progress.metrics['loss']:.2f}, {progress.metrics['images_per_second']:.0f} images/s"
            display.advance(f"Training {progress.stage}", done, sum(steps.values()), detail)
        elif progress.step:
            display.doing(f"Carrying on with {progress.stage} from step {progress.step:,}")
        elif not steps[progress.stage]:
            display.doing(f"Computing the {progress.stage}")
        if done == sum(steps.values()):
            display.doing("Scoring the validation and test images")
