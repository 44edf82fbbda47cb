"""A Ray head on this machine, to submit jobs to."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from cytoray.cluster.background import Background
from cytoray.cluster.environment import head_environment

_HEAD = Background("head", "The head", ready="Ray runtime started")


def start_head(port: int = 8265) -> str:
    """Starts it in the background, on loopback and with a token. Jobs run in the current folder."""
    _HEAD.check_free(port, "--port")
    programs = Path(sys.executable).parent
    variables = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "RAY_AUTH_MODE": "token"}
    variables.pop("RAY_ADDRESS", None)
    subprocess.run(["ray", "get-auth-token", "--generate"], env=variables, check=True, capture_output=True)
    _remove_private_home()
    # Not below CYTORAY_HOME, to which it links: a backup that follows links would never end.
    private_home = tempfile.mkdtemp(prefix="cytoray-")
    _HEAD.path(".home").write_text(private_home)
    command = ["ray", "start", "--head", "--block", "--port=0", f"--dashboard-port={port}"]
    _HEAD.start(command, variables | head_environment(Path(private_home)))
    return f"http://127.0.0.1:{port}"


def stop_head() -> bool:
    """Ends the head that `start_head` started, and no other Ray process. False if there is none."""
    stopped = _HEAD.stop()
    _remove_private_home()
    return stopped


def _remove_private_home() -> None:
    if (note := _HEAD.path(".home")).exists():
        shutil.rmtree(note.read_text(), ignore_errors=True)
        note.unlink()
