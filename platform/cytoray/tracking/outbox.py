"""Logging in the background, so that neither a slow server nor an outage holds up training."""

import queue
import threading
from collections.abc import Callable

_SECONDS_TO_RETRY = 5


class Outbox:
    """Makes its calls in order, each until it succeeds."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._calls: queue.Queue[Callable[[], object]] = queue.Queue()
        self._awaited = threading.Event()
        self._failure: Exception | None = None
        self._is_sending = False
        self._turn = threading.Lock()

    def post(self, call: Callable[[], object]) -> None:
        with self._turn:
            self._calls.put(call)
            if not self._is_sending:
                self._is_sending = True
                threading.Thread(target=self._send_all, daemon=True).start()

    def drain(self) -> None:
        """Waits for all that was posted. A call that fails now is given up, with those behind it."""
        self._awaited.set()
        self._calls.join()
        self._awaited.clear()
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def discard(self) -> None:
        """Gives up what is left, without waiting. The outbox is of no use afterwards."""
        self._failure = InterruptedError()
        self._awaited.set()

    def _send_all(self) -> None:
        while True:
            with self._turn:
                if self._calls.empty():
                    self._is_sending = False
                    return
            call = self._calls.get()
            if not self._failure:
                self._send(call)
            self._calls.task_done()

    def _send(self, call: Callable[[], object]) -> None:
        is_first = True
        while True:
            try:
                call()
                return
            except Exception as error:  # After the client's own retries. Each database's driver has its own errors.
                if self._awaited.is_set():
                    self._failure = error
                    return
            if is_first:
                self._say("MLflow does not answer. Training goes on, and is logged once it does.")
            is_first = False
            self._awaited.wait(_SECONDS_TO_RETRY)
