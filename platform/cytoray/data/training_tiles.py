"""Decoded tiles and their boxes, as Parquet parts at any fsspec URI."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cytoray import storage
from cytoray.data.pixels import read_sample
from cytoray.data.samples import SPLITS, Dataset, Sample, Split
from cytoray.data.tiling import Tiling
from cytoray.recipes import restore

FORMAT = 1
IGNORED = -1
"""The label of a cell that is mostly out of view: neither an example nor background."""
PADDING = -2

_PART_BYTES = 32 * 2**20
_FEWEST_PARTS = 32  # So that small data sets, too, divide evenly among workers.
_SCHEMA = pa.schema(
    {
        "image": pa.int32(),
        "tile": pa.int32(),
        "pixels": pa.large_binary(),
        "boxes": pa.list_(pa.float32()),
        "labels": pa.list_(pa.int16()),
        "clusters": pa.list_(pa.bool_()),
    }
)


@dataclass(frozen=True)
class Part:
    """A run of whole images from one split, which one task writes to one file."""

    uri: str
    first: int
    samples: Sequence[Sample]
    tiling: Tiling
    classes: tuple[str, ...]
    points: bool

    def write(self) -> None:
        rows = []
        for image, sample in enumerate(self.samples, start=self.first):
            tiles = self.tiling.cut(read_sample(sample))
            for tile, (pixels, cells) in enumerate(zip(tiles, self.annotations(sample), strict=True)):
                rows.append({"image": image, "tile": tile, "pixels": pixels.tobytes(), **cells})
        content = io.BytesIO()
        table = pa.Table.from_pylist(rows, _SCHEMA)
        pq.write_table(table, content, compression="lz4", use_dictionary=False, write_statistics=False)
        storage.write_bytes(self.uri, content.getvalue())

    def annotations(self, sample: Sample) -> Iterable[dict[str, np.ndarray]]:
        """The cells of each tile. One whose centre lies in another tile is `IGNORED` here."""
        others = len(sample.tile.neighbours) if sample.tile else 0
        labels = np.array([self.classes.index(cell.label) for cell in sample.cells] + [IGNORED] * others, np.int16)
        clusters = np.array([bool(cell.cluster) for cell in sample.cells] + [False] * others, bool)
        limit = np.array([self.tiling.width, self.tiling.height], np.float32)
        for moved, touching, centred in self.tiling.place(sample):
            yield {
                "boxes": (moved if self.points else moved.clip(0, np.tile(limit, 2)))[touching].ravel(),
                "labels": np.where(centred, labels, IGNORED).astype(np.int16)[touching],
                "clusters": clusters[touching],
            }


@dataclass(frozen=True)
class TrainingTiles:
    uri: str
    tiling: Tiling
    classes: tuple[str, ...]
    fingerprint: str
    """Of the training and validation tiles. The test split shapes no stage."""
    most_cells: dict[str, int]
    """Per split, the most cells on one tile, to which every tile's list is padded."""
    parts: dict[str, int]
    tiles: dict[str, int]

    @property
    def tile_bytes(self) -> int:
        return self.tiling.width * self.tiling.height * 3

    def files(self, split: Split) -> list[str]:
        return [_part_uri(self.uri, split, number) for number in range(self.parts[split])]

    def unpack(self, table: pa.Table, split: Split) -> dict[str, np.ndarray]:
        """Rows as arrays of fixed shape: `pixels` (n, height, width, 3), `boxes` (n, cells, 4), `labels` (n, cells)."""
        count = len(table)
        pixels = np.empty((count, self.tiling.height, self.tiling.width, 3), np.uint8)
        for row, value in zip(pixels.reshape(count, -1), table["pixels"], strict=True):
            row[:] = np.frombuffer(value.as_buffer(), np.uint8)
        lists = {name: table[name].combine_chunks() for name in ("boxes", "labels", "clusters")}
        filled = np.arange(self.most_cells[split]) < lists["labels"].value_lengths().to_numpy()[:, None]
        boxes = np.zeros((*filled.shape, 4), np.float32)
        labels, clusters = np.full(filled.shape, PADDING), np.zeros(filled.shape, bool)
        boxes[filled] = lists["boxes"].flatten().to_numpy().reshape(-1, 4)
        labels[filled] = lists["labels"].flatten().to_numpy()
        clusters[filled] = lists["clusters"].flatten().to_numpy(zero_copy_only=False)
        places = {name: table[name].to_numpy().astype(np.int64) for name in ("image", "tile")}
        return {**places, "pixels": pixels, "boxes": boxes, "labels": labels, "clusters": clusters}


def open_tiles(uri: str) -> TrainingTiles:
    return restore(TrainingTiles, {**storage.read_versioned(f"{uri}/manifest.json", FORMAT), "uri": uri})


def read_parts(files: list[str]) -> Iterator[pa.Table]:
    return (pq.ParquetFile(pa.BufferReader(storage.read_bytes(file))).read() for file in files)


def write_here(parts: Sequence[Part]) -> None:
    for part in parts:
        part.write()


def build_tiles(
    dataset: Dataset, tiling: Tiling, root: str, write: Callable[[Sequence[Part]], None] = write_here
) -> TrainingTiles:
    """The store of this data at this tiling. It is named by its content, and written unless it exists."""
    fingerprint = storage.digest([FORMAT, dataset.fingerprint(["train", "val"]), tiling])
    uri = f"{root}/{storage.digest([fingerprint, dataset.fingerprint(['test'])])}"
    if not storage.exists(f"{uri}/manifest.json"):
        classes = tuple(dataset.class_counts())
        parts: dict[Split, list[Part]] = {split: [] for split in SPLITS}
        tiles = {}
        for split in SPLITS:
            samples = dataset.part(split)
            tiles[split] = sum(len(tiling.origins(sample.size)) for sample in samples if sample.size)
            wanted = max(_FEWEST_PARTS, tiles[split] * tiling.width * tiling.height * 3 // _PART_BYTES)
            for number, run in enumerate(np.array_split(np.arange(len(samples)), min(wanted, len(samples)))):
                members = [samples[index] for index in run]
                parts[split].append(
                    Part(_part_uri(uri, split, number), int(run[0]), members, tiling, classes, dataset.points)
                )
        write([part for split in SPLITS for part in parts[split]])
        manifest = {
            "format": FORMAT,
            "tiling": tiling,
            "classes": classes,
            "fingerprint": fingerprint,
            "most_cells": {split: _most_cells(parts[split]) for split in SPLITS},
            "parts": {split: len(parts[split]) for split in SPLITS},
            "tiles": tiles,
        }
        storage.write_json(f"{uri}/manifest.json", manifest)  # Last, so that a store is whole or absent.
    return open_tiles(uri)


def _most_cells(parts: Sequence[Part]) -> int:
    counts = (len(cells["labels"]) for part in parts for sample in part.samples for cells in part.annotations(sample))
    return max([1, *counts])


def _part_uri(store: str, split: Split, number: int) -> str:
    return f"{store}/{split}/part-{number:05}.parquet"
