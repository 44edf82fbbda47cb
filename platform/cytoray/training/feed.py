"""One worker's share of the training tiles, as batches of uint8 tensors."""

import copy
import math
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, islice
from operator import itemgetter

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from cytoray.data.samples import Split
from cytoray.data.training_tiles import TrainingTiles, read_parts
from cytoray.errors import UserError
from cytoray.threads import read_ahead
from cytoray.training import collectives
from cytoray.training.memo import Batch, Memo

Reader = Callable[[list[str]], Iterable[pa.Table]]

MEMORY_BYTES = 2 * 2**30


@dataclass
class Place:
    """How far one worker has come through its tiles."""

    epoch: int = 0
    chunk: int = 0
    draws: Tensor | None = None
    """The state of its random numbers when that chunk began."""
    rows: int = 0


class Feed:
    """Shards by file, so that no worker waits for another to start an epoch, and no row is dropped.

    A shard under `memory` bytes is read once and stays on the device. A larger one streams in chunks of half that
    size, each from files drawn from all over the shard, and the next is read while one is in use.
    """

    def __init__(
        self, store: TrainingTiles, device: torch.device, read: Reader = read_parts, memory: int = MEMORY_BYTES
    ):
        self.store, self.device, self._read, self._memory = store, device, read, memory
        self._kept: dict[Split, Batch] = {}
        self.memo = Memo()

    def of(self, store: TrainingTiles) -> "Feed":
        """The same worker's share of another store."""
        return self if store == self.store else Feed(store, self.device, self._read, self._memory)

    def remembering(self, memory: int) -> "Feed":
        """The same, with a memo of its own if this one's holds nothing."""
        feed = copy.copy(self)
        feed.memo = self.memo if self.memo.memory else Memo(memory)
        return feed

    def chunks(self, split: Split) -> Iterator[Batch]:
        """One pass over the shard."""
        return self._loaded(split, self._dealt(split))

    def batches(
        self, size: int, showings: Callable[[Batch, torch.Generator], Tensor], seed: int, place: Place | None = None
    ) -> Iterator[Batch]:
        """Training batches without end. An epoch shows each tile `showings` times; `copy` marks all but the first.

        They go on from `place`, which is kept at the end of the last batch.
        """
        place, generator = place or Place(), torch.Generator().manual_seed(seed)
        if place.draws is not None:
            generator.set_state(place.draws)
        per_epoch = len(self._dealt("train"))
        epochs = (self._dealt("train", random.Random(f"{seed} {epoch}")) for epoch in count(place.epoch))
        pieces: list[Batch] = []
        lacking, idle = size, 0
        for chunk in self._loaded("train", islice(chain.from_iterable(epochs), place.chunk, None)):
            place.draws = generator.get_state()
            rows = torch.repeat_interleave(showings(chunk, generator))
            if (idle := 0 if len(rows) else idle + 1) >= 2 * per_epoch:
                raise UserError(
                    "A worker's share of the training split has no tile to train on. Add data, or lower --workers."
                )
            copies = rows.diff(prepend=rows.new_tensor([-1])) == 0
            order = torch.randperm(len(rows), generator=generator)[place.rows :]
            rows, copies = rows[order].to(self.device), copies[order].to(self.device)
            while len(rows):
                taken = min(lacking, len(rows))
                piece = {name: values.index_select(0, rows[:taken]) for name, values in chunk.items()}
                pieces.append({**piece, "copy": copies[:taken]})
                rows, copies, lacking = rows[taken:], copies[taken:], lacking - taken
                place.rows += taken
                if not lacking:
                    yield joined(pieces)
                    pieces, lacking = [], size
            place.epoch, place.chunk = divmod(place.epoch * per_epoch + place.chunk + 1, per_epoch)
            place.rows = 0

    def _shard(self, split: Split) -> list[str]:
        every = self.store.files(split)
        files = every[collectives.rank() :: collectives.world_size()]
        return [every[collectives.rank() % len(every)]] if split == "train" and not files else files

    def _share_of_memory(self, split: Split) -> float:
        tiles = self.store.tiles[split] * len(self._shard(split)) / max(1, self.store.parts[split])
        return tiles * self.store.tile_bytes / self._memory

    def _dealt(self, split: Split, shuffle: random.Random | None = None) -> list[list[str]]:
        """The files of each chunk. Chunks are of one size, since a short last one would be badly mixed."""
        files, share = self._shard(split), self._share_of_memory(split)
        if share <= 1:
            return [files] if files else []
        files = shuffle.sample(files, len(files)) if shuffle else files
        return [part.tolist() for part in np.array_split(np.array(files), min(len(files), math.ceil(2 * share)))]

    def _loaded(self, split: Split, chunks: Iterable[list[str]]) -> Iterator[Batch]:
        if self._share_of_memory(split) <= 1:
            for files in chunks:
                if split not in self._kept:
                    self._kept[split] = self._load(split, files)
                yield self._kept[split]
            return
        yield from read_ahead(partial(self._load, split), chunks, threads=1, wait=False)

    def _load(self, split: Split, files: list[str]) -> Batch:
        """Each table is copied as it arrives, so that none stays in Ray's object store."""
        arrays = (self.store.unpack(table, split) for table in self._read(files) if len(table))
        pieces = [
            (
                (each["image"][0], each["tile"][0]),
                {name: torch.from_numpy(values).to(self.device) for name, values in each.items()},
            )
            for each in arrays
        ]
        # Sorted, so that a seed gives the same batches in whatever order the tables arrived.
        return joined([piece for _, piece in sorted(pieces, key=itemgetter(0))])


def joined(pieces: list[Batch]) -> Batch:
    return pieces[0] if len(pieces) == 1 else {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}


def split_batch(batch: Batch, size: int) -> list[Batch]:
    pieces = zip(*(values.split(size) for values in batch.values()), strict=True)
    return [dict(zip(batch, piece, strict=True)) for piece in pieces]
