"""Who is using a storage, so that jobs and pruning keep out of each other's way.

Object stores have no locks. Each side writes its lease and then looks for the other's, so at least one sees the other.
"""

import contextlib
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

from cytoray import storage
from cytoray.threads import each_minute

Holder = Literal["job", "prune"]

LAPSE_SECONDS = 900
"""After which a lease that was not renewed is a killed process's. Long enough for outages, and clocks that differ."""


@contextlib.contextmanager
def in_use(root: str, say: Callable[[str], None]) -> Iterator[None]:
    """Nothing is pruned from the storage while this lasts."""
    with lease(root, "job"):
        if pruning := holders(root, "prune"):
            say(f"Waiting for cytoray stages prune on {pruning[0]} to end")
            while holders(root, "prune"):
                time.sleep(1)
        yield


@contextlib.contextmanager
def lease(root: str, holder: Holder) -> Iterator[None]:
    uri = f"{root}/leases/{holder}-{uuid.uuid4().hex}-{socket.gethostname()}"
    renew = partial(storage.write_bytes, uri, b"\n")
    renew()
    try:
        with each_minute(renew):
            yield
    finally:
        with contextlib.suppress(Exception):  # It lapses by itself.
            storage.remove_file(uri)


def holders(root: str, holder: Holder) -> list[str]:
    """The machine of each live lease."""
    files, oldest = storage.list_details(f"{root}/leases"), time.time() - LAPSE_SECONDS
    return [
        file.name.split("-", 2)[2] for file in files if file.name.startswith(f"{holder}-") and file.written > oldest
    ]


def clear_lapsed(root: str) -> None:
    for file in storage.list_details(f"{root}/leases"):
        if file.written < time.time() - LAPSE_SECONDS:
            storage.remove_file(f"{root}/leases/{file.name}")
