"""A trained model with all that is needed to use it."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import safetensors.torch
import torch
from PIL import Image

from cytoray import storage
from cytoray.data.pixels import read_sample
from cytoray.data.samples import Sample
from cytoray.data.tiling import Tiling
from cytoray.errors import UserError
from cytoray.evaluation.grading import Grading
from cytoray.methods import get_method
from cytoray.methods.kind import Outputs, Predictor
from cytoray.recipes import restore
from cytoray.slides.images import MAX_PIXELS
from cytoray.slides.scale import check_mpp
from cytoray.threads import read_ahead
from cytoray.training.hardware import Precision, autocast, fastest_precision, local_device, tuned

FORMAT = 1
CARD, WEIGHTS = "card.json", "weights.safetensors"


@dataclass(frozen=True)
class Card:
    method: str
    classes: tuple[str, ...]
    network: dict[str, Any]
    tiling: Tiling
    mpp: float | None
    """µm per pixel of the source images, if they stated it."""
    precision: Precision
    threshold: float
    """The operating point: a cell or tile with at least this score is flagged."""
    synthetic: bool
    trained_on: tuple[str, ...]
    """Hashed ids of the training images, patients and slides."""
    validated_on: tuple[str, ...]
    grading: Grading = field(default_factory=Grading)

    @classmethod
    def read(cls, folder: str) -> "Card":
        return restore(cls, storage.read_versioned(f"{folder}/{CARD}", FORMAT))

    def write(self, folder: str) -> None:
        storage.write_json(f"{folder}/{CARD}", {"format": FORMAT, **dataclasses.asdict(self)})


class TrainedModel:
    def __init__(self, card: Card, weights: bytes) -> None:
        self.card, self._weights = card, weights
        self.kind = get_method(self.card.method).kind.of(self.card.network)

    @classmethod
    def read(cls, folder: str) -> "TrainedModel":
        """Nothing in the folder is run or unpickled."""
        return cls(Card.read(folder), storage.read_bytes(f"{folder}/{WEIGHTS}"))

    def write(self, folder: str) -> None:
        self.card.write(folder)
        storage.write_bytes(f"{folder}/{WEIGHTS}", self._weights)

    def __getstate__(self) -> dict[str, Any]:
        """Each worker that it is sent to builds the network on its own device."""
        return {name: value for name, value in vars(self).items() if name not in ("predictor", "device")}

    @cached_property
    def device(self) -> torch.device:
        return local_device()

    @cached_property
    def predictor(self) -> Predictor:
        return get_method(self.card.method).load(self.card.network, safetensors.torch.load(self._weights), self.device)

    def build(self) -> Predictor:
        """Before several threads each would."""
        return self.predictor

    @cached_property
    def fingerprint(self) -> str:
        return storage.digest([self.card, storage.digest(self._weights)])

    @torch.no_grad()
    def predict(self, tiles: torch.Tensor) -> Outputs:
        with autocast(self.device, "fp32" if self.card.precision == "fp32" else fastest_precision(self.device)):
            return self.predictor(tiles.to(self.device))

    def tiling(self, mpp: float | None) -> Tiling:
        """For images of this scale."""
        return dataclasses.replace(self.card.tiling, scale=self.card.tiling.scale * self.zoom(mpp))

    def zoom(self, mpp: float | None) -> float:
        """How much larger images of this scale must be made to match the model's source images."""
        if mpp is None:
            return 1
        check_mpp(mpp)
        if self.card.mpp is None:
            raise UserError(
                "This model's source images stated no scale, so no other can be converted to it. "
                "Leave out --mpp and give images at the training scale, or train again with --mpp."
            )
        return mpp / self.card.mpp

    def score(self, images: Iterable[Image.Image], mpp: float | None = None) -> Iterator[Any]:
        """One result per image, in its own pixels."""
        return self._score((self.checked(image, mpp) for image in images), mpp)

    def _score(self, images: Iterable[Image.Image], mpp: float | None) -> Iterator[Any]:
        with tuned():
            self.build()
            yield from self.kind.score_images(self.predict, images, self.tiling(mpp), self.device)

    def score_samples(self, samples: Iterable[Sample], mpp: float | None) -> Iterator[Any]:
        score = self._score if self.card.tiling.largest else self.score  # What is annotated as a cell is one.
        return score(read_ahead(read_sample, samples), mpp)

    def rows(self, found: Any) -> Sequence[Any]:
        """One image's part of `predictions.csv`."""
        return self.kind.rows(found, self.card.classes, self.card.threshold)

    def checked(self, image: Image.Image, mpp: float | None) -> Image.Image:
        if (largest := self.card.tiling.largest) and max(image.size) * self.zoom(mpp) > largest:
            raise UserError(
                f"An image of {image.width} × {image.height} px is far larger than this model's cells. "
                "Give it one cell per image, or check --mpp."
            )
        if image.width * image.height * (self.card.tiling.scale * self.zoom(mpp)) ** 2 > MAX_PIXELS:
            raise UserError(
                f"At the model's scale, an image of {image.width} × {image.height} px would have more than "
                f"{MAX_PIXELS // 10**6} megapixels. Check --mpp, or cut it into fields."
            )
        return image

    def caveats(self, mpp: float | None) -> list[str]:
        """What whoever reads its results should know."""
        caveats = ["This model was trained on synthetic smears, and is of no use on real ones."] * self.card.synthetic
        if mpp is None:
            stated = f", {self.card.mpp:g} µm per pixel. If they have another, pass --mpp" if self.card.mpp else ""
            caveats.append(f"The images are taken to be at the scale of the model's source images{stated}.")
        return caveats + self.kind.caveats()
