"""Logging in the background, so that neither a slow server nor an outage holds up training."""

import threading
from collections import deque
from collections.abc import Callable
from types import TracebackType

from cytoray.tracking import server

_SECONDS_TO_RETRY = _SECONDS_OF_GRACE = 5


class Outbox:
    """Makes its calls in order. One that meets an outage is tried until it succeeds, or until it is waited for."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self._calls = say, deque[Callable[[], object]]()
        self._awaited, self._turn = threading.Event(), threading.Lock()
        self._sender: threading.Thread | None = None
        self._failure: Exception | None = None

    def __enter__(self) -> "Outbox":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.drain()
        else:  # The job's next run logs what is left.
            self._wait(_SECONDS_OF_GRACE)
            with self._turn:
                self._calls.clear()

    def post(self, call: Callable[[], object]) -> None:
        with self._turn:
            self._calls.append(call)
            if self._sender is None:
                self._sender = threading.Thread(target=self._send_all, daemon=True)
                self._sender.start()

    def drain(self) -> None:
        """Waits for all that was posted, and raises the first failure."""
        self._wait(None)
        self._awaited.clear()
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def _wait(self, seconds: float | None) -> None:
        self._awaited.set()
        if sender := self._sender:
            sender.join(seconds)

    def _send_all(self) -> None:
        while True:
            with self._turn:
                if not self._calls:
                    self._sender = None
                    return
                call = self._calls.popleft()
            self._send(call)

    def _send(self, call: Callable[[], object]) -> None:
        is_first = True
        while True:
            try:
                call()
                return
            except Exception as error:  # After the client's own retries.
                if not (is_outage := server.may_pass(error)) or self._awaited.is_set():
                    self._failure = self._failure or error
                    if is_outage:
                        self._calls.clear()
                    return
            if is_first:
                self._say("MLflow does not answer. Training goes on, and is logged once it does.")
            is_first = False
            self._awaited.wait(_SECONDS_TO_RETRY)
