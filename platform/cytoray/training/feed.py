"""One worker's share of the training tiles, as batches of uint8 tensors."""

import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import torch
from torch import Tensor

from cytoray.data.samples import Split
from cytoray.data.training_tiles import TrainingTiles, read_parts
from cytoray.errors import UserError
from cytoray.training import collectives
from cytoray.training.memo import Batch, Memo

Reader = Callable[[list[str]], Iterable[pa.Table]]

MEMORY_BYTES = 2 * 2**30


@dataclass
class Place:
    """How far one worker has come through its tiles."""

    epoch: int = 0
    draws: Tensor | None = None
    """The state of its random numbers when that epoch began."""
    rows: int = 0


class Feed:
    """Shards by file, so that no worker waits for another to start an epoch, and no row is dropped.

    A shard under `memory` bytes is read once and stays on the device. A larger one streams in chunks of that size.
    """

    def __init__(
        self, store: TrainingTiles, device: torch.device, read: Reader = read_parts, memory: int = MEMORY_BYTES
    ):
        self.store, self.device, self._read = store, device, read
        self._most_tiles = max(1, memory // store.tile_bytes)
        self._kept: dict[Split, list[Batch]] = {}
        self.memo = Memo()

    def of(self, store: TrainingTiles) -> "Feed":
        """The same worker's share of another store."""
        return self if store == self.store else Feed(store, self.device, self._read)

    def chunks(self, split: Split, shuffle: random.Random | None = None) -> Iterator[Batch]:
        """One pass over the shard."""
        if split in self._kept:
            return iter(self._kept[split])
        every = self.store.files(split)
        files = every[collectives.rank() :: collectives.world_size()]
        if split == "train" and not files:
            files = [every[collectives.rank() % len(every)]]
        if self.store.tiles[split] * len(files) / len(every) <= self._most_tiles:
            self._kept[split] = [self._on_device(list(self._read(files)), split)] if files else []
            return iter(self._kept[split])
        return self._stream(shuffle.sample(files, len(files)) if shuffle else files, split)

    def batches(
        self, size: int, showings: Callable[[Batch, torch.Generator], Tensor], seed: int, place: Place | None = None
    ) -> Iterator[Batch]:
        """Training batches without end. An epoch shows each tile `showings` times; `copy` marks all but the first.

        They go on from `place`, which is kept at the end of the last batch.
        """
        place, generator = place or Place(), torch.Generator().manual_seed(seed)
        if place.draws is not None:
            generator.set_state(place.draws)
        pieces: list[Batch] = []
        lacking, passed = size, place.rows
        while True:
            place.draws, place.rows = generator.get_state(), 0
            for chunk in self.chunks("train", random.Random(f"{seed} {place.epoch}")):
                rows = torch.repeat_interleave(showings(chunk, generator))
                copies = rows.diff(prepend=rows.new_tensor([-1])) == 0
                order = torch.randperm(len(rows), generator=generator)[passed:]
                place.rows, passed = place.rows + len(rows) - len(order), max(0, passed - len(rows))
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
            if not place.rows:
                raise UserError(
                    "A worker's share of the training split has no tile to train on. Add data, or lower --workers."
                )
            place.epoch += 1

    def _stream(self, files: list[str], split: Split) -> Iterator[Batch]:
        tables: list[pa.Table] = []
        for table in self._read(files):
            tables.append(table)
            if sum(map(len, tables)) >= self._most_tiles:
                chunk, tables = self._on_device(tables, split), []
                yield chunk
        if tables:
            yield self._on_device(tables, split)

    def _on_device(self, tables: list[pa.Table], split: Split) -> Batch:
        # Sorted, so that a seed gives the same batches in whatever order the blocks arrived.
        table = pa.concat_tables(tables).sort_by([("image", "ascending"), ("tile", "ascending")])
        arrays = self.store.unpack(table, split)
        return {name: torch.from_numpy(values).to(self.device) for name, values in arrays.items()}


def joined(pieces: list[Batch]) -> Batch:
    return pieces[0] if len(pieces) == 1 else {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}


def split_batch(batch: Batch, size: int) -> list[Batch]:
    pieces = zip(*(values.split(size) for values in batch.values()), strict=True)
    return [dict(zip(batch, piece, strict=True)) for piece in pieces]
