"""From a recipe and a data set to LCC-Net's stages."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from cytoray.data.cells import group_folds, require_cells
from cytoray.data.pixels import read_sample
from cytoray.data.samples import Dataset
from cytoray.data.tiling import Tiling
from cytoray.errors import UserError
from cytoray.evaluation.classification import Taxonomy
from cytoray.methods.backbones import check_encoder, encoder_weights
from cytoray.methods.base import Audit, Method, Plan
from cytoray.methods.cells import network
from cytoray.methods.cells.task import Classifying, TrainingSettings
from cytoray.methods.classification import CLASSIFIER
from cytoray.methods.lcc import correction
from cytoray.methods.lcc.encoders import Contrast, ContrastSettings, extract_features, looker
from cytoray.methods.lcc.recipe import RECIPES, LCCRecipe
from cytoray.recipes import restore
from cytoray.threads import read_ahead
from cytoray.training.hardware import autocast, fastest_precision, local_device
from cytoray.training.stages import Computation, Stage, StageResult


def plan(recipe: LCCRecipe, dataset: Dataset) -> Plan:
    architecture, taxonomy, tiling = network.design(recipe, dataset, encoders=1 + recipe.pretrain)
    backbone, method = architecture.backbone, recipe.correction.method
    stages: list[Stage | Computation] = []
    if recipe.pretrain:
        contrast = ContrastSettings(backbone, recipe.temperature, recipe.contrast.batch_size)
        stages.append(Stage("encoders", recipe.contrast, contrast, Contrast))
    if method != "none" or recipe.head.frozen_layers is None:
        stages.append(Computation("features", (backbone, architecture.encoders, _layer(recipe)), extract_features))
    if method != "none":
        stages.append(Computation("correction", _correction(recipe, dataset, taxonomy), correction.correct_stage))
    classifier = TrainingSettings(architecture, taxonomy, recipe.head, recipe.view, recipe.loss)
    stages.append(Stage("classifier", recipe.schedule, classifier, partial(Classifying, dataset.part("val"))))
    return Plan(taxonomy.finest, tiling, stages, network.describe(architecture, taxonomy, recipe), recipe.backbone)


def audit(described: dict[str, Any], stages: Sequence[StageResult], dataset: Dataset) -> Audit | None:
    if (weights := correction.stored(stages)) is None:
        return None
    taxonomy = restore(Taxonomy, described["taxonomy"])
    return correction.audit_of(weights, taxonomy, _labels(dataset, taxonomy))


def review_labels(recipe: LCCRecipe, dataset: Dataset, advance: Callable[[int], None]) -> Audit:
    """The correction alone, on the features of the starting weights. All cells must be in the training split."""
    if recipe.correction.method == "none" or len({sample.group for sample in dataset.samples}) < 2:
        raise UserError("A review needs a correction.method, and cells from at least two groups.")
    _, taxonomy, tiling = network.design(recipe, dataset)
    settings, labels = _correction(recipe, dataset, taxonomy), _labels(dataset, taxonomy)
    weights, _ = correction.correct(settings, starting_features(recipe, dataset, tiling, advance), labels)
    return correction.audit_of(weights, taxonomy, labels)


def starting_features(
    recipe: LCCRecipe, dataset: Dataset, tiling: Tiling, advance: Callable[[int], None]
) -> torch.Tensor:
    device, features = local_device(), []
    look = looker(recipe.backbone.without_weights(), 1, _layer(recipe), encoder_weights(recipe.backbone, 0), device)
    images = read_ahead(read_sample, dataset.samples)
    with autocast(device, fastest_precision(device)):
        for found in CLASSIFIER.score_images(lambda pixels: (look(pixels),) * 2, images, tiling, device):
            features.append(found.features)
            advance(len(features))
    return torch.from_numpy(np.array(features))


def remarks(stages: Sequence[StageResult]) -> list[str]:
    tallies = next((stage.outcome.tallies for stage in stages if stage.name == "correction"), None)
    if tallies is None:
        return []
    cells, typical, noisy = (round(tallies[name]) for name in ("cells", "typical", "noisy"))
    notes = [
        f"Of {cells:,} training cells, {cells - typical - noisy:,} are confusable and {noisy:,} noisy: see review.html."
    ]
    if "flip_rate" in tallies:
        notes.append(
            f"An estimated {tallies['flip_rate']:.1%} of the training labels look wrong, and train as corrected."
        )
    if tallies.get("model_chosen"):
        notes.append(f"The typical cells of {tallies['model_chosen']:.0f} classes are model-chosen.")
    if spared := [name.removeprefix("spared/") for name in tallies if name.startswith("spared/")]:
        notes.append(f"Correction would have emptied {', '.join(spared)}, whose cells therefore keep their labels.")
    return notes


def _layer(recipe: LCCRecipe) -> int | None:
    if (layer := recipe.correction.layer) is None or recipe.head.frozen_layers is None:
        return None
    images = torch.zeros(2, 3, recipe.cells.size, recipe.cells.size, device="meta")
    check_encoder(recipe.backbone, lambda encoder: encoder.places(images, layer, 1), f"correction.layer={layer}")
    return layer


def _labels(dataset: Dataset, taxonomy: Taxonomy) -> torch.Tensor:
    return torch.tensor([taxonomy.finest.index(sample.cells[0].label) for sample in dataset.part("train")])


def _correction(recipe: LCCRecipe, dataset: Dataset, taxonomy: Taxonomy) -> correction.Correction:
    folds = tuple(group_folds(dataset.part("train"), correction.FOLDS).tolist())
    return correction.Correction(
        recipe.correction.method, taxonomy, folds, _typical(dataset, recipe.correction.typical)
    )


def _typical(dataset: Dataset, table: str | None) -> tuple[int, ...]:
    """Listed cells that lie in validation or test take no part."""
    found = set()
    for _, cells in require_cells(dataset.samples, table) if table else ():
        found |= {dataset.samples[cell].name for cell in cells}
    return tuple(position for position, sample in enumerate(dataset.part("train")) if sample.name in found)


METHOD = Method(
    name="lcc",
    title="LCC-Net",
    kind=CLASSIFIER,
    recipes=RECIPES,
    plan=plan,
    load=network.load,
    fit=network.calibrate,
    audit=audit,
    remarks=remarks,
    fixed=("level", "correction.typical"),
    ablations={  # Tables 3 and 6
        "full": {"loss.name": "wsgl"},
        "no-correction": {"correction.method": "none", "correction.typical": None},
        "sgl": {"loss.name": "sgl"},
        "ce": {"loss.name": "ce"},
        "clusters": {"correction.method": "clusters"},
    },
)
