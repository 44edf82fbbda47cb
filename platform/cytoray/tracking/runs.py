"""One MLflow run."""

import contextlib
import json
import math
import re
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Dataset as StoredDataset
from mlflow.entities import DatasetInput, InputTag, Metric, Param, RunTag

from cytoray import storage
from cytoray.errors import without_credentials
from cytoray.threads import each_minute
from cytoray.tracking import server
from cytoray.version import VERSION

if TYPE_CHECKING:  # The registry need not wait for PyTorch.
    from cytoray.data.samples import Dataset
    from cytoray.training.task import Progress

JOB, _HEARTBEAT = "job.key", "heartbeat"
_SECONDS_OF_SILENCE = 900


@dataclass(frozen=True)
class Run:
    client: MlflowClient
    id: str

    def log_parameters(self, values: Mapping[str, Any]) -> None:
        self.client.log_batch(self.id, params=[Param(*pair) for pair in as_text(values).items()])

    def log_tags(self, values: Mapping[str, Any]) -> None:
        self.client.log_batch(self.id, tags=[RunTag(*pair) for pair in as_text(values).items()])

    def log_metrics(self, values: Mapping[str, float | None], step: int = 0) -> None:
        self.client.log_batch(self.id, metrics=_metrics(values, step))

    def describe(self, markdown: str) -> None:
        self.log_tags({"mlflow.note.content": markdown})

    def link(self, file: str = "") -> str:
        """To its page or one of its files, from any other of MLflow's."""
        page = f"#/experiments/{self.client.get_run(self.id).info.experiment_id}/runs/{self.id}"
        return f"{page}{f'/artifacts/{file}' * bool(file)}?{server.TRAINING_VIEW}"

    def log_data(self, dataset: "Dataset") -> None:
        """Where each set lies, its fingerprint and its counts. No image is copied."""
        parts = {"training": dataset, "masks": dataset.masks, "grades": dataset.slides}
        self.client.log_inputs(self.id, [_input(part, use) for use, part in parts.items() if part])

    def log_progress(self, history: Iterable["Progress"]) -> None:
        metrics = [_metrics(entry.metrics, entry.step, f"{entry.stage}/") for entry in history]
        self.client.log_batch(self.id, metrics=[metric for entry in metrics for metric in entry])

    def complete(self, history: Iterable["Progress"]) -> None:
        """Adds what an outage or a kill kept from being logged."""
        logged = self.logged_steps()
        self.log_progress(entry for entry in history if (entry.stage, entry.step) not in logged)

    def logged_steps(self) -> set[tuple[str, int]]:
        """The stage and step of each report of progress that the run holds."""
        losses = [name for name in self.client.get_run(self.id).data.metrics if name.endswith("/loss")]
        points = (point for name in losses for point in self.client.get_metric_history(self.id, name))
        return {(point.key.removesuffix("/loss"), point.step) for point in points}

    def files(self) -> dict[str, bytes]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = self.client.download_artifacts(self.id, "", scratch).rstrip("/")
            return {file.removeprefix(f"{folder}/"): storage.read_bytes(file) for file in storage.list_files(folder)}

    def log_files(self, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                storage.write_bytes(f"{folder}/{name}", content)
            self.client.log_artifacts(self.id, folder)


@contextlib.contextmanager
def start_run(
    client: MlflowClient, experiment: str, name: str, tags: Mapping[str, Any], earlier: str | None = None
) -> Iterator[Run]:
    """The run ends as finished, failed or, after Ctrl-C, killed. `earlier` is a run to go on with."""
    with server.explained():
        _end_silent_runs(client, experiment_id := server.experiment(client, experiment))
        tags = as_text({"code.version": VERSION, **_commit(), **tags, **_beat()})
        nested = bool(mlflow.active_run())
        with mlflow.start_run(earlier, experiment_id, without_credentials(name), nested=nested, tags=tags) as active:
            run = Run(client, active.info.run_id)
            try:
                with each_minute(lambda: run.log_tags(_beat())):
                    yield run
            except KeyboardInterrupt:
                mlflow.end_run("KILLED")
                raise


@server.explained()
def last_run(client: MlflowClient, experiment: str, job: str) -> tuple[str | None, bool]:
    """Of that job, and whether it finished."""
    runs = client.search_runs([server.experiment(client, experiment)], f"tags.`{JOB}` = '{job}'", max_results=1)
    return (runs[0].info.run_id, runs[0].info.status == "FINISHED") if runs else (None, False)


def unfinished_run(client: MlflowClient, experiment: str, job: str) -> str | None:
    run, has_finished = last_run(client, experiment, job)
    return None if has_finished else run


def _input(dataset: "Dataset", use: str) -> DatasetInput:
    uri = without_credentials(dataset.uri)
    source = uri.partition("://")[0] if "://" in uri else "local"
    counts = json.dumps(dataset.describe() | {"uri": uri})
    stored = StoredDataset(dataset.short_name, dataset.fingerprint(), source, json.dumps({"uri": uri}), profile=counts)
    return DatasetInput(stored, [InputTag("mlflow.data.context", use)])


def _beat() -> dict[str, int]:
    return {_HEARTBEAT: round(time.time())}


def _end_silent_runs(client: MlflowClient, experiment: str) -> None:
    """A driver that was killed could not end its own, nor those of its trials."""
    running = client.search_runs([experiment], "attributes.status = 'RUNNING'")
    oldest = time.time() - _SECONDS_OF_SILENCE
    silent = {run.info.run_id for run in running if float(run.data.tags.get(_HEARTBEAT, "inf")) < oldest}
    for run in running:
        if {run.info.run_id, run.data.tags.get("mlflow.parentRunId")} & silent:
            client.set_terminated(run.info.run_id, "KILLED")


@contextlib.contextmanager
def resume_run(run: Run) -> Iterator[Run]:
    """MLflow logs a model only into the active run."""
    with mlflow.start_run(run.id, nested=True):
        yield run


def as_text(values: Mapping[str, Any]) -> dict[str, str]:
    """Parameters or tags as MLflow may keep them."""
    return {name: without_credentials(str(value)) for name, value in values.items()}


def _metrics(values: Mapping[str, float | None], step: int, prefix: str = "") -> list[Metric]:
    """Leaves out undefined values."""
    now = round(time.time() * 1000)
    return [
        Metric(re.sub(r"[^\w\-/ ]", "_", prefix + name), value, now, step)
        for name, value in values.items()
        if value is not None and math.isfinite(value)
    ]


def _commit() -> dict[str, str]:
    """Only in a checkout of cytoray itself."""
    checkout = Path(__file__).parents[3]
    if (checkout / ".git").exists():
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=40"]
            return {"code.commit": subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()}
    return {}
