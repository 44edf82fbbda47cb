"""A quicker start and end for the processes that are ours."""

import atexit
import gc
import os
import sys
from collections.abc import Callable


def collect_rarely() -> None:
    """PyTorch, Ray and MLflow import a million objects, and the garbage collector would go over them many times."""
    gc.set_threshold(100_000, 20, 20)


def run_and_leave(program: Callable[[], None]) -> None:
    """Ends as Python would, with its threads and exit handlers, but without a second of freeing those objects."""
    status: object = None

    def leave() -> None:
        if isinstance(status, int):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)

    atexit.register(leave)  # Before the libraries' handlers, and so run after them.
    try:
        program()
        status = 0
    except SystemExit as ending:
        status = ending.code
        raise
