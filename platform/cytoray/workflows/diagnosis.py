"""`doctor`: checking a set-up before a job depends on it."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cytoray import storage as files
from cytoray.errors import UserError
from cytoray.workflows.checks import GROUPS, Check, Request
from cytoray.workflows.progress import Display

_SOURCE_ROOT = str(Path(__file__).parents[2])
_NO_RETRIES = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}  # A refusal says more than a time-out.


def doctor(
    *,
    storage: str | Path | None = None,
    data: str | Path | None = None,
    method: str = "pgcc",
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    timeout: float = 120,
    quiet: bool = False,
) -> list[Check]:
    """Checks the storage, the cluster that RAY_ADDRESS names, MLflow and the weights, each for at most `timeout` s."""
    if not 0 < timeout <= 86400:
        raise UserError("--timeout must be above 0 and at most 86400 seconds.")
    root = str(files.home() if storage is None else storage)
    request = Request(root, None if data is None else str(data), method, recipe, dict(settings or {}), timeout)
    found: list[Check] = []
    with Display(quiet) as display:
        for name in GROUPS:
            display.doing(f"Checking the {name}")
            # The default recipe, and so its weights, depends on whether GPUs were counted.
            gpus = any(check.name == "GPUs" and check.detail[0].isdigit() for check in found)
            found += run_bounded(name, dataclasses.replace(request, gpus=gpus))
    return found


def run_bounded(name: str, request: Request) -> list[Check]:
    """In a process of its own, since a client that waits for a silent server cannot be interrupted."""
    group, path = GROUPS[name], os.pathsep.join(filter(None, [_SOURCE_ROOT, os.getenv("PYTHONPATH")]))
    with tempfile.NamedTemporaryFile("r") as results:
        try:
            ended = subprocess.run(
                [sys.executable, "-P", "-m", "cytoray.workflows.checks", name, results.name],
                input=json.dumps(dataclasses.asdict(request), default=str).encode(),  # Any user can read arguments.
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | _NO_RETRIES | {"PYTHONPATH": path},
                timeout=request.seconds,
            )
            reason = f"The check ended with status {ended.returncode}. {group.remedy}"
        except subprocess.TimeoutExpired:
            reason = f"No answer within {request.seconds:g} s (--timeout). {group.remedy}"
        found = [Check(*json.loads(line)) for line in results]
    for missing in group.names[len(found) :]:
        failed = next((check.name for check in found if not check.ok), None)
        found.append(Check(missing, False, f"Not checked. Put the {failed} right first." if failed else reason))
    return found
