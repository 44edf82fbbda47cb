"""What frozen layers made of each batch, kept so that the next trial in this process need not run them."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from torch import Tensor

from cytoray import storage

Batch = dict[str, Tensor]


@dataclass
class _Run:
    batches: list[Batch] = field(default_factory=list)
    size: int = 0
    whole: bool = False


class Memo:
    """Holds up to `memory` bytes. What does not fit is computed again, so the limit never changes a result."""

    def __init__(self, memory: int = 0) -> None:
        self.memory = self._free = memory
        self._runs: dict[str, _Run] = {}
        self._weights: str | None = None
        self._in_use: set[str] = set()

    @property
    def may_replay(self) -> bool:
        return self._weights is not None and self.memory > 0

    def next_job(self) -> None:
        """What earlier jobs left may now make room for what this one needs."""
        self._in_use.clear()

    @contextlib.contextmanager
    def frozen_at(self, weights: str | None) -> Iterator[None]:
        """Names the weights of the frozen layers. Where none are named, nothing is kept."""
        self._weights = weights
        try:
            yield
        finally:
            self._weights = None

    def through(
        self,
        frozen: Callable[[int, Batch], Batch],
        batches: Iterable[Batch],
        settings: Any,
        then: Callable[[Batch], Any] = lambda made: made,
        mapped: Callable[..., Iterator[Any]] = map,
    ) -> Iterator[Any]:
        """`then` of `frozen` of each batch. `settings` is all that decides the latter, besides the weights."""

        def both(numbered: tuple[int, Batch]) -> tuple[Batch, Any]:
            return (made := frozen(*numbered)), then(made)

        key = storage.digest([self._weights, settings])
        keeps = self._weights is not None
        run = self._runs.setdefault(key, _Run()) if keeps else _Run()
        self._in_use.add(key)
        yield from map(then, run.batches)
        if run.whole:
            return
        for made, result in mapped(both, islice(enumerate(batches), len(run.batches), None)):
            size = sum(tensor.nbytes for tensor in made.values())
            if keeps := keeps and self._make_room(size):
                run.batches.append(made)
                run.size += size
                self._free -= size
            yield result
        run.whole = keeps

    def _make_room(self, size: int) -> bool:
        for key in [key for key in self._runs if key not in self._in_use]:
            if size > self._free:
                self._free += self._runs.pop(key).size
        return size <= self._free
