"""Models that learn what normal tiles look like, and score how far a tile is from that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, get_type_hints

import numpy as np
from torch import Tensor
from torch.nn import functional

from cytoray.data.hierarchy import says_only_abnormal
from cytoray.data.samples import ABNORMAL, NORMAL, Dataset
from cytoray.data.tiling import Tiling
from cytoray.data.training_tiles import PADDING
from cytoray.errors import UserError, counted
from cytoray.evaluation.detection import Detections
from cytoray.evaluation.findings import Findings
from cytoray.evaluation.screening import MOST_LESION, ImageScore, Screening, TileScores, choose_threshold
from cytoray.evaluation.windows import merge_tiles
from cytoray.methods.kind import Locating, Objective, Outputs
from cytoray.recipes import Share
from cytoray.slides.glass import DIMMEST_GLASS
from cytoray.training.feed import Batch

NUCLEUS_MICRONS = 7
_STAINED = 0.12
_LEAST_STAINED = 0.001  # Of a tile of 128 µm, a bare nucleus.


@dataclass(frozen=True)
class OperatingPoint:
    """How the score at which a tile is flagged is chosen, on validation data."""

    sensitivity: Share | None = 0.9
    specificity: Share = 0.9
    """Used if `sensitivity` is null, or if validation has no abnormal tile."""


def stained_share(pixels: Tensor) -> Tensor:
    """Per uint8 tile, how much of it is darker than its own glass."""
    return (_absorbed(pixels).amax(1) > _STAINED).float().mean((1, 2))


def nuclear_darkness(pixels: Tensor, side: int) -> Tensor:
    """From 0 to 1 at half the size: how dark the whole square of that side is around each place.

    Nuclei are dark in red and green alike, which cytoplasm is not, and a leukocyte's is too small to fill the square.
    """
    window = side // 2 | 1
    dark = functional.avg_pool2d(_absorbed(pixels)[:, :2].amin(1, keepdim=True), 3, 1, 1)
    return -functional.max_pool2d(-dark, window, 1, window // 2)


def _absorbed(pixels: Tensor) -> Tensor:
    small = functional.avg_pool2d(pixels.permute(0, 3, 1, 2).float(), 2)
    return 1 - small / small.amax((2, 3), keepdim=True).clamp(min=DIMMEST_GLASS)


def is_normal(tiles: Batch) -> Tensor:
    """Per stored tile, in which every box is a lesion's."""
    boxes, real = tiles["boxes"], tiles["labels"] != PADDING
    limit = boxes.new_tensor(tiles["pixels"].shape[2:0:-1])
    centres, extents = (
        (boxes[..., :2] + boxes[..., 2:]) / 2,
        boxes[..., 2:].minimum(limit) - boxes[..., :2].clamp(min=0),
    )
    centred = ((centres >= 0) & (centres <= limit)).all(2) & real
    return ~centred.any(1) & ((extents.clamp(min=0).prod(2) * real).sum(1) < MOST_LESION * limit.prod())


class OneClass(Locating[TileScores]):
    """A score and a heat map for each tile."""

    columns, flags = get_type_hints(ImageScore), "images"
    objectives: ClassVar = {
        **dict.fromkeys(("auc", "auc_any", "iou"), Objective()),
        **dict.fromkeys(("specificity", "sensitivity"), Objective(only_after="auc")),
    }
    outputs: ClassVar = {
        "scores": "Higher for a tile that is less normal, and flagged if at least `threshold`. An image has the "
        "highest score of its tiles, without those of empty glass unless it has no other.",
        "heat": "Rows and columns that cover the tile evenly, higher where it is less normal.",
        "features": "The mean of the encoder's map.",
        "stained": "The share of the tile that is darker than its glass. Up to 0.001, it counts as empty glass.",
        "darkest": "The darkness of the tile's darkest nucleus, from 0 to 1: a score that needs no model.",
    }
    judge = staticmethod(Screening)

    def select(self, dataset: Dataset) -> None:
        unknown = {each.picture for each in dataset.samples if each.coverage == "unmarked" and not each.label}
        dataset.samples = [sample for sample in dataset.samples if sample.picture not in unknown]
        if not dataset.samples:
            raise UserError(
                f"{dataset.uri} does not say which images are normal. Put them in a folder normal/, or give a manifest."
            )
        dataset.notes += counted("Left out, since they have neither annotations nor a label", sorted(unknown))

    def arrange(self, dataset: Dataset) -> None:
        """Keeps only the lesions among the cells, and for training only images in which all of them are marked."""
        for sample in dataset.samples:
            sample.cells = [cell for cell in sample.cells if not dataset.is_normal(cell.label)]
            if dataset.is_normal(sample.label):
                sample.label = NORMAL
            elif says_only_abnormal(sample.label):
                sample.label = ABNORMAL
        unused = {each.picture for each in dataset.part("train") if each.coverage == "unmarked"}
        dataset.samples = [each for each in dataset.samples if each.picture not in unused]
        dataset.notes += counted("Abnormal images in the training split are not used", sorted(unused))

    def on_host(self, outputs: Outputs) -> list[TileScores]:
        scores, heat, features, stained, darkest = (values.float().cpu().numpy() for values in outputs)
        columns = (
            scores,
            heat,
            features.astype(np.float16),
            stained > _LEAST_STAINED,
            darkest,
            np.zeros((len(scores), 4)),
        )
        return [TileScores(*(column[tile : tile + 1] for column in columns)) for tile in range(len(scores))]

    def merge(self, found: Sequence[TileScores], tiling: Tiling, size: tuple[int, int]) -> TileScores:
        joined = {name: np.concatenate([getattr(tile, name) for tile in found]) for name in vars(found[0])}
        places = np.tile(tiling.origins(size), 2) + np.array([0, 0, tiling.width, tiling.height])
        return TileScores(**joined | {"places": places / tiling.factors(size)})

    def operating_point(self, validation: Screening, wanted: OperatingPoint) -> tuple[float, list[str]]:
        units = validation.units
        by_sensitivity = wanted.sensitivity is not None and units.abnormal.any()
        if not by_sensitivity and units.abnormal.all():
            raise UserError("The validation split has no normal tile to set a threshold by. Add data.")
        note = (
            f"The threshold is set for a specificity of {wanted.specificity:.0%} on normal validation tiles, "
            "and not for any sensitivity."
        )
        threshold = choose_threshold(units.score, units.abnormal, wanted.sensitivity, wanted.specificity)
        return threshold, [] if by_sensitivity else [note]

    def rows(self, found: TileScores, classes: Sequence[str], threshold: float) -> list[ImageScore]:
        score, box = float(found.scores[found.worst]), found.box(found.worst).round(2).tolist()
        return [
            ImageScore._make((ABNORMAL if score >= threshold else NORMAL, round(score, 6), *box, score >= threshold))
        ]

    def finding_classes(self, classes: tuple[str, ...]) -> tuple[str, ...]:
        return (ABNORMAL,)

    def spots(self, found: TileScores, tiling: Tiling) -> Detections:
        """Its hottest, unless it is glass."""
        placed = replace(found, places=np.array([[0, 0, tiling.width, tiling.height]]))
        return Detections(placed.box(0)[None], found.scores[:, None])[found.occupied]

    def join(self, spots: Sequence[Detections], tiling: Tiling, size: tuple[int, int]) -> Detections:
        """A tile has one spot, so its neighbour cannot be left to report what they both show."""
        return merge_tiles(spots, tiling, size, divide=False)

    def findings(self, joined: Detections, classes: Sequence[str], threshold: float) -> Findings:
        scores = joined.probabilities[:, 0]
        labels = np.zeros(len(scores), int)
        return Findings((ABNORMAL,), joined.boxes, labels, scores, scores >= threshold, -abs(scores - threshold))


ONE_CLASS = OneClass()
