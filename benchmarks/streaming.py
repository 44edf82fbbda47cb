"""Trains for two epochs, under Ray Train, on a store ten times the size of Ray's object store, ordered by class.

    python benchmarks/streaming.py OUT_FOLDER [--object-store 1000] [--workers 2] [--memory 2048]

Sizes are in MiB. The network is one weight, so the rate is that of the feed. The tiles are noise.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import ray
import torch
from PIL import Image
from ray._private.internal_api import get_memory_info_reply
from ray._private.state import state

from cytoray.cluster.connection import connected
from cytoray.cluster.tiles import read_shard, write_parts
from cytoray.cluster.trainer import run_on_workers
from cytoray.cluster.workers import node_resources, size_workers
from cytoray.data.samples import Sample
from cytoray.data.tiling import Tiling
from cytoray.data.training_tiles import PART_BYTES, Part, TrainingTiles
from cytoray.training import collectives
from cytoray.training.feed import MEMORY_BYTES, Batch, Feed
from cytoray.training.loop import fit
from cytoray.training.task import Reporter, Runtime, Schedule, Task

MIB, CLASSES, BATCH = 2**20, 5, 32
FIELD, TILING, TILES_PER_FIELD = 1024, Tiling(1, 256, 256, 0), 16
FIELDS_PER_PART = PART_BYTES // (FIELD**2 * 3)


class Witness(Task):
    """Notes each batch's tiles, and the memory of its process."""

    def __init__(self) -> None:
        super().__init__()
        self.model, self.seen, self.memory = torch.nn.Linear(1, 1), [], []

    def augment(self, batch: Batch) -> Batch:
        self.seen.append((batch["image"] * TILES_PER_FIELD + batch["tile"]).tolist())
        used = psutil.Process().memory_info()
        self.memory.append((used.rss - used.shared) / MIB)
        return {"x": batch["pixels"][:, 0, 0, :1] / 255}

    def forward(self, batch: Batch) -> tuple[Batch, Batch]:
        return {"square": self.model(batch["x"]).square().mean()}, {}

    def validate(self, feed: Feed) -> dict[str, float]:
        return {"score": 0}


def train(memory: int, feed: Feed, report: Reporter) -> list[tuple[list, list, float]]:
    feed = Feed(feed.store, feed.device, partial(read_shard, readers=1), memory)
    schedule = Schedule(epochs=2, batch_size=BATCH * collectives.world_size())
    outcome = fit("stream", task := Witness(), schedule, feed, Runtime(), report)
    return collectives.gathered((task.seen, task.memory, outcome.images_per_second))


def write_store(folder: str, parts: int) -> TrainingTiles:
    noise = np.random.default_rng(0).integers(0, 256, (FIELD, FIELD, 3), np.uint8)
    Image.fromarray(noise).save(field := f"{folder}/field.bmp")
    counts = {"train": parts * FIELDS_PER_PART * TILES_PER_FIELD}
    store = TrainingTiles(folder, TILING, (), "", {"train": 1}, {"train": parts}, counts)
    samples = [Sample("field", uri=field, size=(FIELD, FIELD))] * FIELDS_PER_PART
    files = enumerate(store.files("train"))
    write_parts([Part(file, number * FIELDS_PER_PART, samples, TILING, (), False) for number, file in files])
    return store


def largest_class_share(batches: np.ndarray, tiles: int) -> float:
    classes = batches * CLASSES // tiles
    return float((classes[..., None] == np.arange(CLASSES)).mean(1).max(1).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    for name, default in (("object-store", 1000), ("workers", 2), ("memory", MEMORY_BYTES // MIB)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    room, part_bytes = options.object_store * MIB, FIELDS_PER_PART * FIELD**2 * 3
    small = patch.object(ray, "init", partial(ray.init, object_store_memory=room))
    with tempfile.TemporaryDirectory(dir=options.out.absolute()) as folder, small, connected():
        store = write_store(folder, options.workers * -(-10 * room // (part_bytes * options.workers)))
        team = size_workers(node_resources(), options.workers, options.workers)
        work = partial(train, options.memory * MIB)
        seen, memory, rates = map(np.array, zip(*run_on_workers(work, store, team, lambda _: None), strict=True))
        objects = get_memory_info_reply(state).store_stats
        stored = sum(Path(file).stat().st_size for file in store.files("train"))
    tiles = store.tiles["train"]
    epochs = np.split(seen, 2, axis=1)
    shuffled = np.random.default_rng(0).permutation(tiles).reshape(-1, BATCH)
    found = {
        "store_mib": round(stored / MIB),
        "object_store_mib": round(objects.object_store_bytes_avail / MIB),
        "spilled_mib": round(objects.spilled_bytes_total / MIB),
        "tiles": tiles,
        "tiles_seen_once": [int((np.bincount(epoch.ravel(), minlength=tiles) == 1).sum()) for epoch in epochs],
        "worker_peak_mib_by_quarter": [round(part.max()) for part in np.array_split(memory, 4, axis=1)],
        "largest_class_share_of_a_batch": round(largest_class_share(seen.reshape(-1, BATCH), tiles), 3),
        "the_same_if_fully_shuffled": round(largest_class_share(shuffled, tiles), 3),
        "mib_per_second": round(rates[0] * store.tile_bytes / MIB),
    }
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
