"""A server on this machine that outlives the command which starts it."""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from cytoray import storage
from cytoray.errors import UserError

_SECONDS_TO_START, _SECONDS_TO_STOP = 300, 60


@dataclass(frozen=True)
class Background:
    """Known by a locked file in CYTORAY_HOME, so that a process which has since got its id is never taken for it."""

    name: str
    title: str
    ready: str
    """What its log says once it answers."""

    def check_free(self, port: int, option: str) -> None:
        with self._record() as record:
            if _is_held(record):
                raise UserError(f"{self.title} is running already. Stop it with: cytoray head --stop")
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                raise UserError(f"Port {port} is in use. Stop what listens there, or choose another with {option}.")

    def start(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        """Returns when it is ready, or else leaves nothing running."""
        log = self.path(".log")
        with self._record() as record:
            if _is_held(record):
                raise UserError(f"{self.title} is being started by another command.")
            with log.open("w") as output:
                # It inherits the lock, so the record is held for just as long as that process lives.
                process = subprocess.Popen(
                    command,
                    env={**variables, "PYTHONUNBUFFERED": "1"},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                    pass_fds=[record.fileno()],
                )
            record.truncate(0)
            record.write(str(process.pid))
        deadline = time.monotonic() + _SECONDS_TO_START
        try:
            while self.ready not in log.read_text(errors="replace"):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise UserError(f"{self.title} did not start. Its log is {log}.")
                time.sleep(0.1)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> bool:
        """Ends what `start` started, and no other process. False if it is not running."""
        if not self.path(".pid").exists():
            return False
        with self._record() as record:
            if not _is_held(record):
                return False
            record.seek(0)
            pid, deadline = int(record.readline()), time.monotonic() + _SECONDS_TO_STOP
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
                while _is_held(record) and time.monotonic() < deadline:
                    time.sleep(0.1)
                os.killpg(pid, signal.SIGKILL)  # Children that it left behind would keep its port.
        return True

    def path(self, suffix: str) -> Path:
        return storage.home() / f"{self.name}{suffix}"

    def _record(self) -> IO[str]:
        storage.home().mkdir(parents=True, exist_ok=True)
        return self.path(".pid").open("a+")


def _is_held(record: IO[str]) -> bool:
    """Whether another process holds the record. If none does, this one now holds it."""
    try:
        fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
