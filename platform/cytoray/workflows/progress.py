"""One display on standard error: a bar in a terminal, and a line now and then in a log."""

import sys
import threading
import time
from datetime import timedelta
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

_SECONDS_PER_LINE, _LONGEST_SILENCE = 15, 60.0


class Display:
    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True)
        self._live = sys.stderr.isatty() and not quiet
        self._bar = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TimeElapsedColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            console=self._console,
            transient=True,
            disable=not self._live,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("", total=None, detail="")
        self._first: tuple[float, int, int] | None = None
        self._what, self._printed = "", 0.0
        self._ended = threading.Event()

    def __enter__(self) -> "Display":
        if self._live:
            self._bar.start()
        else:
            threading.Thread(target=self._break_silences, daemon=True).start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._ended.set()
        if self._live:
            self._bar.stop()

    def _break_silences(self) -> None:
        """A log has no spinner to show that the job is alive."""
        while not self._ended.wait(_LONGEST_SILENCE / 4):
            if self._what and time.monotonic() - self._printed >= _LONGEST_SILENCE:
                self.say(f"{self._what}: still at it")

    def say(self, line: str) -> None:
        self._console.print(line)
        self._printed = time.monotonic()

    def doing(self, what: str) -> None:
        """Work of unknown length."""
        self._bar.remove_task(self._task)
        self._task, self._first = self._bar.add_task(what, total=None, detail=""), None
        self._what = what
        if not self._live:
            self.say(what)

    def advance(self, what: str, done: int, total: int, detail: str = "") -> None:
        """The time left follows from the pace since the first call with this total."""
        now = time.monotonic()
        if self._first is None or self._first[2] != total:
            self._first = now, done, total
        started, before, _ = self._first
        parts = [f"{done:,}/{total:,}", detail]
        if before < done < total:
            parts.append(f"{timedelta(seconds=round((now - started) * (total - done) / (done - before)))} left")
        self.show(what, done / total, ", ".join(filter(None, parts)))

    def show(self, what: str, share: float, detail: str) -> None:
        self._what = what
        self._bar.update(self._task, description=what, completed=share, total=1, detail=detail)
        if not self._live and time.monotonic() - self._printed >= _SECONDS_PER_LINE:
            self.say(f"{what}: {detail}")
