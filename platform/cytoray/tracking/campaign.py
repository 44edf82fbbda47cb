"""A campaign in MLflow: one parent run and one child per trial, however often its command is run."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Run as StoredRun

from cytoray.tracking import server
from cytoray.tracking.outbox import Outbox
from cytoray.tracking.runs import Run, as_text, start_run
from cytoray.training.task import Progress
from cytoray.tuning.study import Study, Trial

_STUDY, _NUMBER, _STATE, _PARENT = "study.id", "trial.number", "trial.state", "mlflow.parentRunId"


class CampaignRuns:
    """Mirrors the study, which is the record. Runs are found by their tags, so that no kill leaves an orphan."""

    def __init__(self, parent: Run, experiment: str, study: Study, tags: dict[str, Any], stored: list[StoredRun]):
        self.parent, self._experiment, self._study, self._tags = parent, experiment, study, tags
        children = {int(run.data.tags[_NUMBER]): run for run in stored if _NUMBER in run.data.tags}
        self._runs = {number: Run(parent.client, run.info.run_id) for number, run in children.items()}
        self._open: set[int] = set()
        self._logged: dict[int, set[tuple[str, int]]] = {}
        for trial in study.having("finished", "stopped", "failed"):
            child = children.get(trial.number)
            if child is None or child.info.status != _status(trial) or child.data.tags.get(_STATE) != trial.state:
                self.ended(trial)

    def run_of(self, trial: Trial) -> Run:
        if trial.number not in self._runs:
            tags = {**self._tags, _PARENT: self.parent.id, _NUMBER: trial.number, "trial.origin": trial.origin}
            created = self.parent.client.create_run(self._experiment, tags=as_text(tags), run_name=_name(trial))
            self._runs[trial.number] = Run(self.parent.client, created.info.run_id)
        return self._runs[trial.number]

    def started(self, trial: Trial) -> None:
        again, run = trial.number in self._runs, self.run_of(trial)
        self._logged[trial.number] = run.logged_steps() if again else set()
        self._open.add(trial.number)
        run.client.update_run(run.id, "RUNNING")
        run.log_parameters(self._study.header.base | trial.values)

    def progressed(self, trial: Trial, history: Sequence[Progress]) -> None:
        """A trial that starts again adds to its curves only what they lack."""
        logged = self._logged[trial.number]
        self.run_of(trial).log_progress([entry for entry in history if (entry.stage, entry.step) not in logged])
        logged.update((entry.stage, entry.step) for entry in history)

    def ended(self, trial: Trial) -> None:
        run = self.run_of(trial)
        if trial.number not in self._open:
            run.log_parameters(self._study.header.base | trial.values)
        metrics = {f"val_{name}": value for name, value in trial.metrics.items()}
        run.log_metrics(metrics)
        if metrics:
            self.parent.log_metrics(
                {f"trials/{name}": trial.metrics[name] for name in self._study.objectives}, trial.number
            )
        run.log_tags({_STATE: trial.state, "trial.cause": trial.cause, "trial.reused": ", ".join(trial.reused)})
        run.client.set_terminated(run.id, _status(trial))
        self._open.discard(trial.number)
        self._logged.pop(trial.number, None)

    def interrupt(self) -> None:
        for number in self._open:
            self.parent.client.set_terminated(self._runs[number].id, "KILLED")


@dataclass(frozen=True)
class PostedRuns:
    """Passes on each trial as it is now, since the search goes on changing it."""

    runs: CampaignRuns
    outbox: Outbox

    def started(self, trial: Trial) -> None:
        self.outbox.post(partial(self.runs.started, replace(trial)))

    def progressed(self, trial: Trial, history: Sequence[Progress]) -> None:
        self.outbox.post(partial(self.runs.progressed, replace(trial), history))

    def ended(self, trial: Trial) -> None:
        self.outbox.post(partial(self.runs.ended, replace(trial)))


@contextlib.contextmanager
def campaign_runs(
    client: MlflowClient, experiment: str, name: str, study: Study, tags: dict[str, Any]
) -> Iterator[CampaignRuns]:
    tags = tags | {_STUDY: study.header.id}
    with server.explained():
        experiment_id = server.experiment(client, experiment)
        stored = mlflow.search_runs([experiment_id], f"tags.`{_STUDY}` = '{study.header.id}'", output_format="list")
    earlier = next((run.info.run_id for run in stored if _NUMBER not in run.data.tags), None)
    with start_run(client, experiment, name, tags, earlier) as parent:
        children = [run for run in stored if run.data.tags.get(_PARENT) == parent.id]
        runs = CampaignRuns(parent, experiment_id, study, tags, children)
        try:
            yield runs
        finally:
            runs.interrupt()


def _status(trial: Trial) -> str:
    return "FAILED" if trial.state == "failed" else "FINISHED"


def _name(trial: Trial) -> str:
    return f"trial {trial.number}" + {"paper": " (nearest the paper)", "base": " (base recipe)"}.get(trial.origin, "")
