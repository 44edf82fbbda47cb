"""Joining the cluster that a job was submitted to, or starting one inside this process."""

import contextlib
import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants

from cytoray.cluster.environment import cluster_address, head_environment, job_runtime_env
from cytoray.errors import UserError

_PACKAGE = Path(__file__).parents[1]
_WORKER_VARIABLES = {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5"}
_TOKEN = secrets.token_hex(32)  # One per process, since Ray keeps the first that it reads.


@contextlib.contextmanager
def connected() -> Iterator[None]:
    """Leaves a connection that the caller made as it is."""
    if ray.is_initialized():
        yield
        return
    with contextlib.ExitStack() as stack:
        # Ray read its variables when it was imported, perhaps by the caller, so two are set in Ray itself.
        stack.enter_context(patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        if address := cluster_address():
            try:
                ray.init(address, **_options(ship_code=True))
            except ConnectionError as error:
                raise UserError(
                    f"No Ray cluster answers at {address}, or it refuses the token. "
                    "Start it, check RAY_AUTH_TOKEN, or unset RAY_ADDRESS."
                ) from error
        else:
            variables = head_environment(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cytoray-"))))
            variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _TOKEN}
            if _PACKAGE.parent.name == "platform":  # A checkout, which need not be installed.
                variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_PACKAGE.parent), os.getenv("PYTHONPATH")]))
            stack.enter_context(patch.dict(os.environ, variables | _WORKER_VARIABLES))
            stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            ray.init("local", include_dashboard=False, **_options(ship_code=False))
        stack.callback(ray.shutdown)
        yield


def _options(ship_code: bool) -> dict[str, Any]:
    options: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
    if ship_code:
        # Ray refuses a setting that both the job and its driver make.
        job = job_runtime_env()
        variables = {name: value for name, value in _WORKER_VARIABLES.items() if name not in job.get("env_vars", {})}
        code = {} if "py_modules" in job else {"py_modules": [str(_PACKAGE)]}
        options["runtime_env"] = {"env_vars": variables, **code}
    return options
