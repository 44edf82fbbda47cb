"""Signs of life."""

import contextlib
import threading
from collections.abc import Callable, Iterator

_SECONDS = 60


@contextlib.contextmanager
def each_minute(call: Callable[[], object]) -> Iterator[None]:
    """Calls it in the background while this lasts. An outage does not end the calls."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(_SECONDS):
            with contextlib.suppress(Exception):
                call()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(5)
