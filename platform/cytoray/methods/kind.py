"""What a method's models put out, and how that is judged. Stored tiles and whole images take the same path."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cytoray.data.samples import Dataset, Sample, Split
from cytoray.data.tiling import Tiling
from cytoray.evaluation.detection import Detections
from cytoray.evaluation.findings import Findings
from cytoray.evaluation.windows import merge_tiles
from cytoray.training import collectives
from cytoray.training.feed import Batch, Feed, split_batch
from cytoray.training.hardware import side_by_side

Outputs = tuple[Tensor, ...]


@dataclass(frozen=True)
class Graph:
    """One of a model's networks, from uint8 images of one shape."""

    run: Callable[[Tensor], Outputs]
    shape: tuple[int, int]
    """Height and width."""
    outputs: Mapping[str, str]
    """The meaning of each, by its name."""


@dataclass(frozen=True)
class Predictor:
    """From uint8 tiles to a model's outputs, in two parts, of which trials can share the first."""

    survey: Callable[[Tensor], Batch]
    """All that the layers which a last stage leaves frozen make of them."""
    decide: Callable[[Batch], Outputs]
    survey_settings: Any
    graphs: Mapping[str, Graph] = field(default_factory=dict)
    """If it is several networks with other code between them: each of those, to be exported."""

    def __call__(self, pixels: Tensor) -> Outputs:
        return self.decide(self.survey(pixels))


@dataclass(frozen=True)
class Objective:
    """A validation metric that a campaign may pursue."""

    sign: Literal[1, -1] = 1
    """-1 if lower is better."""
    only_after: str | None = None
    """If this metric alone does not tell a good model from a poor one: one that may go before it."""
    meaning: str = ""
    """Where its name does not tell."""


class Judged(Protocol):
    """A model's results beside the annotations. `weights` say how often each sample counts."""

    samples: Sequence[Sample]

    def overall(self, threshold: float, weights: np.ndarray | None = None) -> dict[str, float]:
        """`score` is what champions are chosen by, and does not depend on the threshold."""

    def summary(self, threshold: float) -> dict[str, Any]: ...

    def hits(self, threshold: float) -> np.ndarray:
        """For each abnormal case, whether it is flagged."""

    def only(self, samples: Sequence[Sample]) -> Self: ...


class Kind[Found](ABC):
    """`Found` is the result for one tile, and also for one image."""

    columns: dict[str, type]
    """Of `predictions.csv`, after the image. One is `flagged`."""
    flags: str
    """What a row flags, in the plural."""
    objectives: ClassVar[Mapping[str, Objective]]
    """Among the `overall` figures of what `judge` returns. The first is a campaign's default."""
    outputs: ClassVar[Mapping[str, str]] = {}
    """The name and meaning of each that a predictor returns, for its export as one graph."""

    def of(self, network: dict[str, Any]) -> Self:
        """The kind of one model, if it must know more of that than its classes."""
        return self

    def caveats(self) -> list[str]:
        return []

    @abstractmethod
    def select(self, dataset: Dataset) -> None:
        """Leaves out the images that are of no use, before they are split and cut."""

    @abstractmethod
    def arrange(self, dataset: Dataset) -> None:
        """The same for tiles, afterwards."""

    @abstractmethod
    def on_host(self, outputs: Outputs) -> list[Found]: ...

    @abstractmethod
    def merge(self, found: Sequence[Found], tiling: Tiling, size: tuple[int, int]) -> Found: ...

    @abstractmethod
    def judge(self, samples: Sequence[Sample], classes: Sequence[str], found: Sequence[Found]) -> Judged: ...

    @abstractmethod
    def operating_point(self, validation: Any, wanted: Any) -> tuple[float, list[str]]:
        """The threshold, and what the user should know about it."""

    @abstractmethod
    def rows(self, found: Found, classes: Sequence[str], threshold: float) -> Sequence[Any]: ...

    @torch.no_grad()
    def score_split(self, predictor: Predictor, feed: Feed, split: Split, samples: Sequence[Sample]) -> list[Found]:
        """One result per sample, on every worker. Each image is scored by exactly one of them."""

        def decided(batch: Batch) -> Iterator[tuple[int, int, Found]]:
            found = self.on_host(predictor.decide(batch))
            return zip(batch["image"].tolist(), batch["tile"].tolist(), found, strict=True)

        tiles: dict[int, dict[int, Found]] = defaultdict(dict)
        for results in surveyed(predictor, feed, split, then=decided):
            for image, tile, result in results:
                tiles[image][tile] = result
        own = [
            (image, self.merge([found[n] for n in sorted(found)], feed.store.tiling, samples[image].size or (0, 0)))
            for image, found in tiles.items()
        ]
        everyone = sorted((pair for pairs in collectives.gathered(own) for pair in pairs), key=lambda pair: pair[0])
        if [image for image, _ in everyone] != list(range(len(samples))):
            raise RuntimeError(f"{feed.store.uri} does not hold each {split} image once. Delete it to have it rebuilt.")
        return [result for _, result in everyone]

    def score_images(
        self, predict: Callable[[Tensor], Outputs], images: Iterable[Image.Image], tiling: Tiling, device: torch.device
    ) -> Iterator[Found]:
        """One result per image, in order. Batches run across images."""
        sizes: list[tuple[int, int]] = []

        def tiles() -> Iterator[np.ndarray]:
            for image in images:
                sizes.append(image.size)
                yield from tiling.cut(image)

        def score(batch: Sequence[np.ndarray]) -> list[Found]:
            return self.on_host(predict(torch.from_numpy(np.stack(batch)).to(device)))

        waiting = list[Found]()
        for found in side_by_side(score, batched(tiles(), batch_size(device, tiling)), device):
            waiting += found
            while sizes and len(waiting) >= (count := len(tiling.origins(sizes[0]))):
                yield self.merge(waiting[:count], tiling, sizes.pop(0))
                del waiting[:count]


class Locating[Found](Kind[Found]):
    """A kind that says where in an image it found something, and so can screen slides."""

    def finding_classes(self, classes: tuple[str, ...]) -> tuple[str, ...]:
        return classes

    def normal_classes(self) -> tuple[str, ...]:
        """Of its findings."""
        return ()

    @abstractmethod
    def spots(self, found: Found, tiling: Tiling) -> Detections:
        """All that screening keeps of a tile, in the tile's pixels."""

    def join(self, spots: Sequence[Detections], tiling: Tiling, size: tuple[int, int]) -> Detections:
        return merge_tiles(spots, tiling, size)

    @abstractmethod
    def findings(self, joined: Detections, classes: Sequence[str], threshold: float) -> Findings: ...


def surveyed(
    predictor: Predictor,
    feed: Feed,
    split: Split,
    only: Callable[[Batch], Tensor] | None = None,
    then: Callable[[Batch], Any] = lambda survey: survey,
) -> Iterator[Any]:
    """The survey of this worker's tiles, or of those that `only` marks, from memory if an earlier trial made it."""

    def survey(_number: int, batch: Batch) -> Batch:
        return {name: batch[name] for name in ("image", "tile", "labels")} | predictor.survey(batch["pixels"])

    def batches() -> Iterator[Batch]:
        for chunk in feed.chunks(split):
            rows = only(chunk) if only else slice(None)
            if len((chosen := {name: values[rows] for name, values in chunk.items()})["image"]):
                yield from split_batch(chosen, batch_size(feed.device, feed.store.tiling))

    settings = [split, predictor.survey_settings]
    return feed.memo.through(survey, batches(), settings, then, partial(side_by_side, device=feed.device))


def batch_size(device: torch.device, tiling: Tiling) -> int:
    """On a CPU, few enough that their activations stay in the cache."""
    fitting = max(1, 2**17 // (tiling.width * tiling.height))
    return 16 * fitting if device.type == "cuda" else fitting
