"""Processes that take short turns on the whole machine, so that a change in its speed meets them all alike."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from subprocess import PIPE, Popen, TimeoutExpired

import psutil


class Program:
    """A Python process. Only its own turns count as its time."""

    def __init__(self, *arguments: object, variables: Mapping[str, object] | None = None) -> None:
        self._arguments = [sys.executable, *map(str, arguments)]
        self._variables = {name: str(value) for name, value in (variables or {}).items()}
        self._process: Popen[str] | None = None
        self._paused: list[psutil.Process] = []
        self.turns: list[tuple[float, float]] = []
        self.printed: str | None = None

    def seconds(self, start: float = 0, end: float = float("inf")) -> float:
        """Between two readings of `time.time`."""
        return sum(max(0, min(end, last) - max(start, first)) for first, last in self.turns)

    def inner_seconds(self) -> float:
        """Between the two readings that it printed last."""
        return self.seconds(*map(float, (self.printed or "").split()[-2:]))

    def take_turn(self, seconds: float | None) -> None:
        started = time.time()
        if self._process is None:
            variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | self._variables
            self._process = Popen(self._arguments, env=variables, stdout=PIPE, stderr=PIPE, text=True)
        self._tell_each(psutil.Process.resume)
        try:
            self.printed, complaint = self._process.communicate(timeout=seconds)
        except TimeoutExpired:
            self._paused = [root := psutil.Process(self._process.pid), *root.children(recursive=True)]
            self._tell_each(psutil.Process.suspend)
        self.turns.append((started, time.time()))
        if self._process.returncode:
            raise RuntimeError(f"{self._arguments} failed:\n{complaint[-3000:]}")

    def abandon(self) -> None:
        """A paused process would stay for ever."""
        if self.printed is None:
            self._tell_each(psutil.Process.kill)

    def _tell_each(self, action: Callable[[psutil.Process], None]) -> None:
        for process in self._paused:
            with contextlib.suppress(psutil.NoSuchProcess):
                action(process)


def in_turns(programs: Sequence[Program], turn: float | None, between: Callable[[float], None] | None = None) -> None:
    """Runs them to their ends. `between` is called after each round, with the seconds that the longest has had."""
    try:
        while waiting := [program for program in programs if program.printed is None]:
            for program in waiting:
                program.take_turn(turn)
            if between:
                between(max(program.seconds() for program in programs))
    finally:
        for program in programs:
            program.abandon()
