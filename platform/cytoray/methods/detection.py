"""Running a detector over stored tiles or over whole images. Both take the same windows, so both agree."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cytoray.data.samples import Sample, Split
from cytoray.data.tiling import Tiling
from cytoray.evaluation.detection import LOWEST_SCORE, Detections
from cytoray.evaluation.windows import merge_tiles
from cytoray.training import collectives
from cytoray.training.feed import Batch, Feed, split_batch

Detect = Callable[[Tensor], tuple[Tensor, Tensor]]
"""uint8 tiles to boxes and class probabilities."""


@dataclass(frozen=True)
class Detector:
    """A `Detect` in two parts, of which trials can share the first."""

    survey: Callable[[Tensor], Batch]
    """All that a stage which only adds to the model leaves as it was."""
    decide: Callable[[Batch], tuple[Tensor, Tensor]]
    survey_settings: Any

    def __call__(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.decide(self.survey(pixels))


@torch.no_grad()
def detect_split(detector: Detector, feed: Feed, split: Split, samples: Sequence[Sample]) -> list[Detections]:
    """One result per sample, on every worker. Each image is scored by exactly one of them."""

    def survey(_number: int, batch: Batch) -> Batch:
        return {"image": batch["image"], "tile": batch["tile"], **detector.survey(batch["pixels"])}

    tiles: dict[int, dict[int, Detections]] = defaultdict(dict)
    batches = (batch for chunk in feed.chunks(split) for batch in split_batch(chunk, _batch_size(feed.device)))
    for batch in feed.memo.through(survey, batches, [split, detector.survey_settings]):
        found = _on_host(detector.decide(batch))
        for image, tile, detections in zip(batch["image"].tolist(), batch["tile"].tolist(), found, strict=True):
            tiles[image][tile] = detections
    own = [
        (image, merge_tiles([found[tile] for tile in sorted(found)], feed.store.tiling, samples[image].size or (0, 0)))
        for image, found in tiles.items()
    ]
    everyone = sorted((pair for pairs in collectives.gathered(own) for pair in pairs), key=lambda pair: pair[0])
    if [image for image, _ in everyone] != list(range(len(samples))):
        raise RuntimeError(f"{feed.store.uri} does not hold each {split} image once. Delete it to have it rebuilt.")
    return [detections for _, detections in everyone]


def detect_images(
    detect: Detect, images: Iterable[Image.Image], tiling: Tiling, device: torch.device
) -> Iterator[Detections]:
    """One result per image, in order. Batches run across images."""
    sizes: list[tuple[int, int]] = []

    def tiles() -> Iterator[np.ndarray]:
        for image in images:
            sizes.append(image.size)
            yield from tiling.cut(image)

    stream, waiting = tiles(), list[Detections]()
    while batch := list(islice(stream, _batch_size(device))):
        with torch.no_grad():
            waiting += _on_host(detect(torch.from_numpy(np.stack(batch)).to(device)))
        while sizes and len(waiting) >= (count := len(tiling.origins(sizes[0]))):
            yield merge_tiles(waiting[:count], tiling, sizes.pop(0))
            del waiting[:count]


def _batch_size(device: torch.device) -> int:
    return 16 if device.type == "cuda" else 1  # On a CPU, one tile's activations stay in the cache.


def _on_host(found: tuple[Tensor, Tensor]) -> list[Detections]:
    boxes, probabilities = (values.float().cpu().numpy() for values in found)
    likely = probabilities.sum(-1) >= LOWEST_SCORE
    return [Detections(boxes[tile][rows], probabilities[tile][rows]) for tile, rows in enumerate(likely)]
