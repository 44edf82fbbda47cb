"""The classifier: one or two encoders, a head, and the calibration of its probabilities."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cytoray.data.samples import Dataset
from cytoray.data.tiling import Tiling, cell_tiling
from cytoray.errors import UserError
from cytoray.evaluation.classification import Taxonomy
from cytoray.methods.backbones import Backbone, Encoder, as_images, check_encoder, for_inference
from cytoray.methods.cells.recipe import ClassifierRecipe, PredictSettings
from cytoray.methods.kind import Outputs, Predictor, surveyed
from cytoray.recipes import restore
from cytoray.training import collectives
from cytoray.training.feed import Batch, Feed
from cytoray.training.stages import Weights

_MIRRORS = ((), (2, 3), (2,), (3,))


@dataclass(frozen=True)
class Architecture:
    backbone: Backbone
    encoders: int
    hidden: int
    outputs: int


class Encoders(nn.Module):
    """Images from 0 to 1 in, and all encoders' features side by side out."""

    def __init__(self, backbone: Backbone, count: int) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(Encoder(backbone) for _ in range(count))

    def __iter__(self) -> Iterator[Encoder]:
        return iter(self.encoders)  # type: ignore[arg-type]

    def features(self, images: Tensor) -> Tensor:
        return torch.cat([encoder(images) for encoder in self], 1)

    def take(self, weights: Weights) -> None:
        """What an earlier stage trained. Before any has, each encoder gets the starting weights."""
        start = {name: value for name, value in weights.items() if name.startswith("body.")}
        copies = {
            f"encoders.{number}.{name}": value for number in range(len(self.encoders)) for name, value in start.items()
        }
        own = self.state_dict()
        self.load_state_dict(own | copies | {name: value for name, value in weights.items() if name in own})


class CellNet(Encoders):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture.backbone, architecture.encoders)
        width, hidden = sum(encoder.width for encoder in self), architecture.hidden
        layers = [nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Dropout(0.3)] if hidden else []
        self.head = nn.Sequential(*layers, last := nn.Linear(hidden or width, architecture.outputs))
        nn.init.normal_(last.weight, std=0.01)

    def logits(self, features: Tensor) -> Tensor:
        return self.head(features)


def design(recipe: ClassifierRecipe, dataset: Dataset, encoders: int = 1) -> tuple[Architecture, Taxonomy, Tiling]:
    counts = dataset.class_counts("train")
    if untrained := [name for name in dataset.class_counts() if name not in counts]:
        raise UserError(
            f"{dataset.uri} has no {', '.join(untrained)} in the training split. Add some, or remove the class."
        )
    taxonomy = Taxonomy.of(dataset.hierarchy, counts, recipe.level)
    if len(names := taxonomy.names(recipe.level)) < 2:
        raise UserError(
            f"At the {recipe.level} level, every cell of {dataset.uri} is {names[0]}. "
            "Add another class, or pass --set level=finest."
        )
    if any(members.sum(1).max() > 1 for members in taxonomy.levels.values()):
        raise UserError(
            "A class of the middle level holds both normal and abnormal cells. Split it, or choose another level."
        )
    backbone, cells = recipe.backbone.without_weights(), recipe.cells
    check_encoder(
        backbone, lambda encoder: encoder(torch.zeros(2, 3, cells.size, cells.size)), f"cells.size={cells.size}"
    )
    tiling = cell_tiling(dataset.part("train"), cells.size, cells.keep_size, cells.normalise_stain)
    return Architecture(backbone, encoders, recipe.head.hidden, len(names)), taxonomy, tiling


def describe(architecture: Architecture, taxonomy: Taxonomy, recipe: ClassifierRecipe) -> dict[str, Any]:
    parts = {"architecture": architecture, "taxonomy": taxonomy, "predict": recipe.predict}
    described = {name: dataclasses.asdict(part) for name, part in parts.items()}  # type: ignore[call-overload]
    return described | {"oversampled": recipe.loss.balance}


def predictor(model: CellNet, views: int, calibration: tuple[Tensor, Tensor] | None = None) -> Predictor:
    """Without a calibration, which is a factor and offsets for the logits, the logits take the probabilities' place."""

    def survey(pixels: Tensor) -> Batch:
        images = as_images(pixels)
        features = torch.stack([model.features(images.flip(axes) if axes else images) for axes in _MIRRORS[:views]])
        return {"features": features.mean(0), "logits": model.logits(features).float().mean(0)}

    def decide(batch: Batch) -> Outputs:
        logits = batch["logits"]
        return (logits * calibration[0] + calibration[1]).softmax(1) if calibration else logits, batch["features"]

    return Predictor(survey, decide, views)


def load(network: dict[str, Any], weights: Weights, device: torch.device) -> Predictor:
    trained = {name: value for name, value in weights.items() if not name.startswith("calibration.")}
    model = for_inference(CellNet(restore(Architecture, network["architecture"])), trained, device)
    calibration = tuple(
        weights[f"calibration.{name}"].to(device) for name in ("factor", "offsets") if f"calibration.{name}" in weights
    )
    return predictor(model, restore(PredictSettings, network["predict"]).views, calibration or None)  # type: ignore[arg-type]


@torch.no_grad()
def calibrate(network: dict[str, Any], weights: Weights, feed: Feed, _seed: int) -> Weights:
    """One temperature, fitted on validation, and the offsets that undo showing rare classes more often."""
    from scipy.optimize import minimize_scalar

    taxonomy = restore(Taxonomy, network["taxonomy"])
    logits = per_cell(surveyed(load(network, weights, feed.device), feed, "val"), "logits").double()
    truth = torch.from_numpy(taxonomy.index(taxonomy.level))[per_cell(feed.chunks("val"), "labels")[:, 0]]
    offsets = torch.from_numpy(
        np.log(np.bincount(taxonomy.index(taxonomy.level), taxonomy.counts)) * network["oversampled"]
    )
    # As in Platt's method, so that a split without errors does not make the model certain.
    doubt = 1 / (len(truth) + 2)

    def loss(log_factor: float) -> float:
        return nn.functional.cross_entropy(logits * np.exp(log_factor) + offsets, truth, label_smoothing=doubt).item()

    factor = np.exp(minimize_scalar(loss, bounds=(-3, 3)).x)
    return {"calibration.factor": torch.tensor(factor).float(), "calibration.offsets": offsets.float()}


def per_cell(batches: Iterator[Batch], name: str) -> Tensor:
    """One entry of the batches of all workers, on the host, in the order of the cells."""
    own = [(batch["image"].cpu(), batch[name].cpu().clone()) for batch in batches]
    images, values = (
        torch.cat(parts) for parts in zip(*(pair for pairs in collectives.gathered(own) for pair in pairs), strict=True)
    )
    order = images.argsort(stable=True)
    # With more workers than files, some hold the same one.
    return values[order][images[order].diff(prepend=torch.tensor([-1])) > 0]
