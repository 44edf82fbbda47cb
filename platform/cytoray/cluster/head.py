"""A Ray head on this machine, to submit jobs to."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO

from cytoray import storage
from cytoray.cluster.environment import head_environment
from cytoray.errors import UserError

_READY = "Ray runtime started"


def start_head(port: int = 8265) -> str:
    """Starts it in the background, on loopback and with a token. Jobs run in the current folder."""
    storage.home().mkdir(parents=True, exist_ok=True)
    log = storage.home() / "head.log"
    with _record() as record:
        if _is_held(record):
            raise UserError("A head is running already. Stop it with: cytoray head --stop")
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                raise UserError(f"Port {port} is in use. Stop what listens there, or choose another with --port.")
        programs = Path(sys.executable).parent
        variables = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "RAY_AUTH_MODE": "token"}
        variables.pop("RAY_ADDRESS", None)
        subprocess.run(["ray", "get-auth-token", "--generate"], env=variables, check=True, capture_output=True)
        private_home = tempfile.mkdtemp(prefix="cytoray-")
        variables |= head_environment(Path(private_home)) | {"PYTHONUNBUFFERED": "1"}
        command = ["ray", "start", "--head", "--block", "--port=0", f"--dashboard-port={port}"]
        with log.open("w") as output:
            # The head inherits the lock, so the record is held for just as long as that process lives.
            head = subprocess.Popen(
                command,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                pass_fds=[record.fileno()],
            )
        record.truncate(0)
        record.write(f"{head.pid}\n{private_home}")
    while _READY not in log.read_text():
        if head.poll() is not None:
            raise UserError(f"The head did not start. Its log is {log}.")
        time.sleep(0.2)
    return f"http://127.0.0.1:{port}"


def stop_head() -> bool:
    """Ends the head that `start_head` started, and no other Ray process. False if there is none."""
    if not storage.home().exists():
        return False
    with _record() as record:
        if not _is_held(record):
            return False
        record.seek(0)
        pid, private_home = record.read().split("\n")
        os.kill(int(pid), signal.SIGTERM)
        fcntl.flock(record, fcntl.LOCK_EX)
        shutil.rmtree(private_home, ignore_errors=True)
    return True


def _record() -> IO[str]:
    return (storage.home() / "head.pid").open("a+")


def _is_held(record: IO[str]) -> bool:
    """Whether another process holds the record. If none does, this one now holds it."""
    try:
        fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
