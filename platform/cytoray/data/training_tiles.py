"""Decoded tiles and their boxes, as Parquet parts at any fsspec URI."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from cytoray import storage
from cytoray.data import pixel_labels
from cytoray.data.pixels import read_sample
from cytoray.data.samples import SPLITS, Dataset, Sample, Split
from cytoray.data.tiling import Tiling
from cytoray.recipes import restore

FORMAT = 1
IGNORED = -1
"""The label of a cell that is mostly out of view: neither an example nor background."""
PADDING = -2

PART_BYTES = 32 * 2**20
_FEWEST_PARTS = 32  # So that small data sets, too, divide evenly among workers.
_SCHEMA = pa.schema(
    {
        "image": pa.int32(),
        "tile": pa.int32(),
        "pixels": pa.large_binary(),
        "boxes": pa.list_(pa.float32()),
        "labels": pa.list_(pa.int16()),
        "clusters": pa.list_(pa.bool_()),
        "mask": pa.large_binary(),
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
    masks: bool = False

    def write(self) -> None:
        rows = []
        for image, sample in enumerate(self.samples, start=self.first):
            tiling, picture = self.tiling.of(sample), read_sample(sample)
            masks = _masks(sample, picture, tiling) if self.masks else repeat(None)
            for tile, (pixels, cells) in enumerate(zip(tiling.cut(picture), self.annotations(sample), strict=True)):
                rows.append({"image": image, "tile": tile, "pixels": pixels.tobytes(), "mask": next(masks), **cells})
        content = io.BytesIO()
        table = pa.Table.from_pylist(rows, _SCHEMA)
        pq.write_table(table, content, compression="lz4", use_dictionary=False, write_statistics=False)
        storage.write_bytes(self.uri, content.getvalue())

    def annotations(self, sample: Sample) -> Iterable[dict[str, np.ndarray]]:
        """The cells of each tile. One whose centre lies in another tile is `IGNORED` here."""
        others = len(sample.tile.neighbours) if sample.tile else 0
        labels = np.array(
            [0 if self.masks else self.classes.index(cell.label) for cell in sample.cells] + [IGNORED] * others,
            np.int16,
        )
        clusters = np.array([bool(cell.cluster) for cell in sample.cells] + [False] * others, bool)
        limit = np.array([self.tiling.width, self.tiling.height], np.float32)
        for moved, touching, centred in self.tiling.of(sample).place(sample):
            yield {
                "boxes": (moved if self.points else moved.clip(0, np.tile(limit, 2)))[touching].ravel(),
                "labels": np.where(centred, labels, IGNORED).astype(np.int16)[touching],
                "clusters": clusters[touching],
            }


Writer = Callable[[Sequence[Part]], None]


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
    masks: bool = False
    others: dict[str, "TrainingTiles"] = field(default_factory=dict)
    """The tiles of stages that train on other data, by that data's name."""

    @property
    def tile_bytes(self) -> int:
        return self.tiling.width * self.tiling.height * 3

    def of(self, name: str) -> "TrainingTiles":
        return self.others[name] if name else self

    def files(self, split: Split) -> list[str]:
        return [_part_uri(self.uri, split, number) for number in range(self.parts[split])]

    def unpack(self, table: pa.Table, split: Split) -> dict[str, np.ndarray]:
        """Rows as arrays of fixed shape: `pixels` (n, height, width, 3), `boxes` (n, cells, 4), `labels` (n, cells)."""
        count = len(table)
        shape = count, self.tiling.height, self.tiling.width
        images = {"pixels": np.empty((*shape, 3), np.uint8)} | (
            {"mask": np.empty(shape, np.uint8)} if self.masks else {}
        )
        for name, values in images.items():
            for row, value in zip(values.reshape(count, -1), table[name], strict=True):
                row[:] = np.frombuffer(value.as_buffer(), np.uint8)
        lists = {name: table[name].combine_chunks() for name in ("boxes", "labels", "clusters")}
        filled = np.arange(self.most_cells[split]) < lists["labels"].value_lengths().to_numpy()[:, None]
        boxes = np.zeros((*filled.shape, 4), np.float32)
        labels, clusters = np.full(filled.shape, PADDING), np.zeros(filled.shape, bool)
        boxes[filled] = lists["boxes"].flatten().to_numpy().reshape(-1, 4)
        labels[filled] = lists["labels"].flatten().to_numpy()
        clusters[filled] = lists["clusters"].flatten().to_numpy(zero_copy_only=False)
        places = {name: table[name].to_numpy().astype(np.int64) for name in ("image", "tile")}
        return {**places, **images, "boxes": boxes, "labels": labels, "clusters": clusters}


def open_tiles(uri: str) -> TrainingTiles:
    return restore(TrainingTiles, {**storage.read_versioned(f"{uri}/manifest.json", FORMAT), "uri": uri})


def read_parts(files: list[str]) -> Iterator[pa.Table]:
    return (pq.ParquetFile(pa.BufferReader(storage.read_bytes(file))).read() for file in files)


def write_here(parts: Sequence[Part]) -> None:
    for part in parts:
        part.write()


def build_tiles(
    dataset: Dataset, tiling: Tiling, root: str, write: Writer = write_here, masks: bool = False
) -> TrainingTiles:
    """The store of this data at this tiling. It is named by its content, and written unless it exists."""
    outlines = [pixel_labels.fingerprint(sample) for sample in dataset.samples if masks]
    fingerprint = storage.digest([FORMAT, dataset.fingerprint(["train", "val"]), tiling, *outlines])
    uri = f"{root}/{storage.digest([fingerprint, dataset.fingerprint(['test'])])}"
    if not storage.exists(f"{uri}/manifest.json"):
        classes = tuple(dataset.class_counts())
        parts: dict[Split, list[Part]] = {split: [] for split in SPLITS}
        tiles = {}
        for split in SPLITS:
            samples = dataset.part(split)
            tiles[split] = sum(len(tiling.of(sample).origins(sample.size)) for sample in samples if sample.size)
            wanted = max(_FEWEST_PARTS, tiles[split] * tiling.width * tiling.height * 3 // PART_BYTES)
            runs = np.array_split(np.arange(len(samples)), min(wanted, len(samples))) if samples else []
            for number, run in enumerate(runs):
                members = [samples[index] for index in run]
                parts[split].append(
                    Part(_part_uri(uri, split, number), int(run[0]), members, tiling, classes, dataset.points, masks)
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
            "masks": masks,
        }
        storage.write_json(f"{uri}/manifest.json", manifest)  # Last, so that a store is whole or absent.
    return open_tiles(uri)


def _masks(sample: Sample, picture: Image.Image, tiling: Tiling) -> Iterator[bytes]:
    allowed = Image.fromarray(pixel_labels.allowed_classes(sample, picture))
    scaled = np.asarray(allowed.resize(tiling.scaled(picture.size), Image.Resampling.NEAREST))
    return (tile.tobytes() for tile in tiling.windows(scaled, picture.size, pixel_labels.BACKGROUND))


def _most_cells(parts: Sequence[Part]) -> int:
    counts = (len(cells["labels"]) for part in parts for sample in part.samples for cells in part.annotations(sample))
    return max([1, *counts])


def _part_uri(store: str, split: Split, number: int) -> str:
    return f"{store}/{split}/part-{number:05}.parquet"
