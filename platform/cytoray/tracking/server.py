"""Where runs and models are kept: the user's MLflow server, or SQLite under CYTORAY_HOME."""

import os
import subprocess
import sys
from urllib.parse import urlsplit

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from cytoray import storage
from cytoray.errors import UserError

# MLflow writes its tracking URI into the environment, where it would pass for the user's choice.
_set_by_us: set[str] = set()


def tracking_uri() -> str:
    chosen = os.environ.get("MLFLOW_TRACKING_URI")
    return chosen if chosen and chosen not in _set_by_us else f"sqlite:///{storage.home()}/mlflow.db"


def shown_uri() -> str:
    """The tracking URI without a user or password."""
    uri = tracking_uri()
    credentials, at, _ = urlsplit(uri).netloc.rpartition("@")
    return uri.replace(credentials + at, "", 1)


def is_served() -> bool:
    return tracking_uri().startswith(("http", "databricks"))


def connect() -> MlflowClient:
    uri = tracking_uri()
    if uri != os.environ.get("MLFLOW_TRACKING_URI"):
        _set_by_us.add(uri)
    mlflow.set_tracking_uri(uri)
    try:
        storage.home().mkdir(parents=True, exist_ok=True)
        with _lock():
            client = MlflowClient(uri)
            client.search_registered_models(max_results=1)
    except (MlflowException, OSError) as error:
        reason = str(error).replace(uri, shown_uri()).splitlines()[0][:200]
        raise UserError(
            f"Cannot use MLflow at {shown_uri()} ({reason}). Check MLFLOW_TRACKING_URI and CYTORAY_HOME."
        ) from error
    return client


def experiment(client: MlflowClient, name: str) -> str:
    with _lock():
        if found := client.get_experiment_by_name(name):
            if found.lifecycle_stage == "deleted":
                client.restore_experiment(found.experiment_id)
            return found.experiment_id
        return client.create_experiment(name, None if is_served() else _artifacts())


def serve_ui(port: int) -> int:
    """Serves the database on loopback until interrupted, and returns the server's exit status."""
    connect()
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    command += [f"--default-artifact-root={_artifacts()}", "--no-serve-artifacts"]
    variables = {"MLFLOW_BACKEND_STORE_URI": tracking_uri(), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return subprocess.call(command, env=os.environ | variables)


def _artifacts() -> str:
    """Without a server, MLflow would put artifacts in the working directory, which a job loses."""
    return (storage.home() / "artifacts").as_uri()


def _lock() -> FileLock:
    """Processes that create one database or experiment together crash."""
    return FileLock(storage.home() / "mlflow.lock")
