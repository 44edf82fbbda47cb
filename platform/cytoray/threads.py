"""Work in the background: making things before they are needed, and signs of life."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat

_SECONDS = 60


def read_ahead[Source, Read](
    read: Callable[[Source], Read],
    sources: Iterable[Source],
    threads: int = 4,
    start: Callable[[], None] | None = None,
    wait: bool = True,
) -> Iterator[Read]:
    """In order, a few at a time in threads, so that reading overlaps the caller's work and memory stays bounded.

    Each thread first calls `start`. Without `wait`, a caller that stops early leaves the reads that have begun behind.
    """
    pool, waiting = ThreadPoolExecutor(threads, initializer=start), deque[Future[Read]]()
    try:
        for source in sources:
            waiting.append(pool.submit(read, source))
            if len(waiting) >= 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait, cancel_futures=True)


def made_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Each is made in a thread while the caller works on the one before. None of them may be None."""
    for item in read_ahead(lambda _: next(items, None), repeat(None), threads=1):
        if item is None:
            return
        yield item


@contextlib.contextmanager
def each_minute(call: Callable[[], object]) -> Iterator[None]:
    """Calls it in the background while this lasts. An outage does not end the calls."""
    ended = threading.Event()

    def call_again() -> None:
        while not ended.wait(_SECONDS):
            with contextlib.suppress(Exception):
                call()

    thread = threading.Thread(target=call_again, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(5)
