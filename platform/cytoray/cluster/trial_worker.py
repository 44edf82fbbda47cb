"""One worker of a trial. It outlives the trial, and with it its tiles and what frozen layers made of them."""

import pickle
import queue
import threading
import time
from typing import Any

import torch

from cytoray.cluster.trainer import worker_feed
from cytoray.cluster.workers import Workers
from cytoray.errors import Diverged, Explained
from cytoray.training import collectives
from cytoray.training.feed import Feed
from cytoray.training.memo import Memo
from cytoray.training.task import Progress

_SECONDS_PER_PAUSE = 2
_MEMO_SHARE = 0.3
_SMALL_STORE = 2**29


class _Stopped(Exception):
    pass


class TrialWorker:
    """Trains in a thread, which pauses to hand over its progress and goes on only if the campaign wants it to."""

    def __init__(self, workers: Workers, remember: bool) -> None:
        self._workers, self._device = workers, torch.device("cuda:0" if workers.gpus else "cpu")
        memory = workers.memory
        if workers.gpus:
            # A greedy trial then runs out of memory itself, and not the one beside it.
            torch.cuda.set_per_process_memory_fraction(float(workers.gpus))
            memory = torch.cuda.get_device_properties(0).total_memory * workers.gpus
        self._memo_bytes = int(memory * _MEMO_SHARE) * remember
        self._feed: Feed | None = None
        self._history: list[Progress] = []
        self._paused, self._last_pause = False, 0.0
        self._orders: queue.Queue[Any] = queue.Queue()
        self._news: queue.Queue[tuple[str, Any]] = queue.Queue()
        threading.Thread(target=self._serve, daemon=True).start()

    def advance(self, work: bytes | None) -> tuple[str, bytes | str]:
        """Starts new work, or goes on with the old, up to the next pause. Returns what happened."""
        if work is not None and self._paused:
            self._orders.put(False)
        self._orders.put(True if work is None else pickle.loads(work))
        kind, content = self._news.get()
        self._paused = kind == "progress"
        if kind == "crashed":  # Raised, since the other workers may be waiting for this one.
            raise content
        return kind, content if kind == "failed" else pickle.dumps(content)

    def _serve(self) -> None:
        while True:
            work = self._orders.get()
            self._history = []
            try:
                if self._feed is None or self._feed.store != work.store:
                    self._feed = worker_feed(work.store, self._device, self._workers.threads)
                    if work.store.tiles["train"] * work.store.tile_bytes < _SMALL_STORE:
                        self._feed = Feed(work.store, self._device)  # Read before Ray Data would have started.
                    self._feed.memo = Memo(self._memo_bytes)
                self._news.put(("finished", work(self._feed, self._report)))
            except _Stopped:
                pass
            except Diverged as error:
                self._news.put(("failed", str(error)))
            except Explained as error:  # Such as a full disk, which is no fault of this trial.
                self._news.put(("crashed", error))
            except Exception as error:
                self._news.put(("crashed", RuntimeError(_cause(error))))

    def _report(self, progress: Progress) -> None:
        self._history.append(progress)
        decisive = progress.step == 0 or "val_score" in progress.metrics
        if decisive or collectives.gathered(time.monotonic() - self._last_pause > _SECONDS_PER_PAUSE)[0]:
            history, self._history = self._history, []
            self._news.put(("progress", history))
            if not self._orders.get():
                raise _Stopped
            self._last_pause = time.monotonic()


def _cause(error: Exception) -> str:
    text = str(error).strip().partition("\n")[0][:300]
    short_of_memory = isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in text
    return f"Out of memory. Lower micro_batch. {text}" if short_of_memory else f"{type(error).__name__}: {text}"
