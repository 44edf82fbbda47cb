"""Environments: that of a head which contacts nothing outside its machine, and that of a submitted job."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from cytoray import storage

NO_OUTSIDE_CONTACTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Loopback as the node's address, on Linux too.
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
_BOOTSTRAP = "ray_bootstrap_config.yaml"


def head_environment(private_home: Path) -> dict[str, str]:
    """Fills an empty folder that stands in for the user's home, and returns the variables to set.

    A head asks the cloud's metadata address who hosts it unless its home holds a certain file. The stand-in has
    that file, and links to all that the real home holds, so that credentials are still found.
    """
    home = Path.home()
    for entry in home.iterdir() if home.is_dir() else ():
        if entry.name != _BOOTSTRAP:
            (private_home / entry.name).symlink_to(entry)
    (private_home / _BOOTSTRAP).write_text("{}")
    return {
        **NO_OUTSIDE_CONTACTS,
        "RAY_worker_niceness": "0",  # By default, any other busy program starves training.
        # Each new process costs seconds of imports.
        "RAY_idle_worker_killing_time_threshold_ms": "600000",
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
        "HOME": str(private_home),
        "CYTORAY_HOME": str(storage.home()),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(home / ".cache"),
    }


def cluster_address() -> str | None:
    """The cluster to join. An http address is where jobs are submitted, and no driver can join it."""
    address = os.environ.get("RAY_ADDRESS", "")
    return None if address.startswith("http") or address in ("", "local") else address


def cluster_exists() -> bool:
    """Without importing Ray."""
    return ("ray" in sys.modules and sys.modules["ray"].is_initialized()) or cluster_address() is not None


def job_runtime_env() -> dict[str, Any]:
    """What `ray job submit` set up for this process. Empty outside a job."""
    return json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env", {})
