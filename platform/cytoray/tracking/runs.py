"""One MLflow run."""

import contextlib
import math
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from cytoray import storage
from cytoray.tracking import server
from cytoray.version import VERSION


@dataclass(frozen=True)
class Run:
    client: MlflowClient
    id: str

    def log_parameters(self, values: Mapping[str, Any]) -> None:
        self.client.log_batch(self.id, params=[Param(name, str(value)) for name, value in values.items()])

    def log_tags(self, values: Mapping[str, Any]) -> None:
        self.client.log_batch(self.id, tags=[RunTag(name, str(value)) for name, value in values.items()])

    def log_metrics(self, values: Mapping[str, float | None], step: int = 0) -> None:
        """Leaves out undefined values."""
        now = round(time.time() * 1000)
        metrics = [
            Metric(re.sub(r"[^\w\-/ ]", "_", name), value, now, step)
            for name, value in values.items()
            if value is not None and math.isfinite(value)
        ]
        self.client.log_batch(self.id, metrics=metrics)

    def log_files(self, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                storage.write_bytes(f"{folder}/{name}", content)
            self.client.log_artifacts(self.id, folder)


@contextlib.contextmanager
def start_run(client: MlflowClient, experiment: str, name: str) -> Iterator[Run]:
    """The run ends as finished, or as failed if the block raises."""
    with mlflow.start_run(
        experiment_id=server.experiment(client, experiment), run_name=name, nested=bool(mlflow.active_run())
    ) as active:
        run = Run(client, active.info.run_id)
        run.log_tags({"code.version": VERSION, **_commit()})
        yield run


def _commit() -> dict[str, str]:
    """Only in a checkout of cytoray itself."""
    checkout = Path(__file__).parents[3]
    if (checkout / ".git").exists():
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=40"]
            return {"code.commit": subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()}
    return {}
