"""Where runs and models are kept: the user's MLflow server, or SQLite under CYTORAY_HOME."""

import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from requests import RequestException

from cytoray import storage
from cytoray.errors import Explained, Outage, UserError, without_credentials

TRAINING_VIEW = "workflowType=machine_learning"
"""Without this query, a new browser gets the pages for language models. No tag or option changes that."""
# MLflow writes its tracking URI into the environment, where it would pass for the user's choice.
_set_by_us: set[str] = set()


def tracking_uri() -> str:
    chosen = os.environ.get("MLFLOW_TRACKING_URI")
    return chosen if chosen and chosen not in _set_by_us else f"sqlite:///{storage.home()}/mlflow.db"


def shown_uri() -> str:
    return without_credentials(tracking_uri())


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
    except Exception as error:  # Each database's driver has its own errors.
        reason = without_credentials(str(error)).partition("\n")[0][:200]
        more = ", MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD" if is_served() else " and CYTORAY_HOME"
        raise UserError(f"Cannot use MLflow at {uri} ({reason}). Check MLFLOW_TRACKING_URI{more}.") from error
    return client


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """One message in place of the traceback of a server that is gone, or of a disk that is full."""
    try:
        yield
    except Exception as error:
        # Ending a run fails for the same reason as what ended it, which has the better message.
        if ours := next((cause for cause in _causes(error) if isinstance(cause, Explained)), None):
            raise ours from ours.__cause__
        if _is_full(error):
            raise UserError(f"The disk is full under MLflow at {tracking_uri()}. {storage.FULL_DISK}") from error
        if isinstance(error, MlflowException) and may_pass(error):
            raise Outage(f"MLflow at {tracking_uri()} does not answer. Finished stages are stored.") from error
        raise


def may_pass(error: BaseException) -> bool:
    """As a refusal would not."""
    return _is_full(error) or any(isinstance(cause, RequestException) for cause in _causes(error))


def _is_full(error: BaseException) -> bool:
    return any(re.search("disk is full|No space left", str(cause)) for cause in _causes(error))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def experiment(client: MlflowClient, name: str) -> str:
    with _lock():
        if found := client.get_experiment_by_name(name):
            if found.lifecycle_stage == "deleted":
                client.restore_experiment(found.experiment_id)
            return found.experiment_id
        note = {"mlflow.note.content": f"Training, tuning and ablations of the cytology model {name}."}
        return client.create_experiment(name, None if is_served() else _artifacts(), note)


def server_command(port: int) -> tuple[list[str], dict[str, str]]:
    """The arguments and the environment of a server of the database, on loopback."""
    connect()
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    command += [f"--default-artifact-root={_artifacts()}", "--no-serve-artifacts"]
    variables = {"MLFLOW_BACKEND_STORE_URI": tracking_uri(), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    variables |= {"MLFLOW_MODEL_CATALOG_URI": ""}  # Or it would fetch a list of language models.
    variables |= {"MLFLOW_ENABLE_AI_GATEWAY": "false"}
    return command, os.environ | variables


def first_page() -> str:
    """The runs of the experiment that had the last one, as the end of an address."""
    client = connect()
    runs = client.search_runs([each.experiment_id for each in client.search_experiments()], max_results=1)
    return f"/#/experiments/{runs[0].info.experiment_id}/runs?{TRAINING_VIEW}" if runs else "/"


def serve_ui(port: int) -> int:
    """Serves until interrupted, and returns the server's exit status."""
    command, variables = server_command(port)
    return subprocess.call(command, env=variables)


def _artifacts() -> str:
    """Without a server, MLflow would put artifacts in the working directory, which a job loses."""
    return (storage.home() / "artifacts").as_uri()


def _lock() -> FileLock:
    """Processes that create one database or experiment together crash."""
    return FileLock(storage.home() / "mlflow.lock")
