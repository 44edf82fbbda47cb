"""From a recipe and a data set to DA-SimCLR's stage."""

import dataclasses

import numpy as np
import torch

from cytoray.data.samples import ABNORMAL, Dataset
from cytoray.data.tables import fold
from cytoray.data.tiling import fixed_tiling
from cytoray.errors import UserError
from cytoray.methods.backbones import check_encoder
from cytoray.methods.base import Method, Plan
from cytoray.methods.dasimclr import model
from cytoray.methods.dasimclr.downstream import analyse
from cytoray.methods.dasimclr.recipe import RECIPES, DASimCLRRecipe
from cytoray.methods.dasimclr.task import Pretraining, PretrainSettings
from cytoray.methods.screening import NUCLEUS_MICRONS, ONE_CLASS
from cytoray.training.stages import Stage

_OVERLAP = 1 / 8


def plan(recipe: DASimCLRRecipe, dataset: Dataset) -> Plan:
    if not (training := dataset.part("train")):
        raise UserError(f"{dataset.uri} has no normal image in its training split. Add some, in a folder normal/.")
    scale = float(np.round(dataset.mpp / recipe.tiles.mpp, 3)) if dataset.mpp else 1.0
    tiling = fixed_tiling(
        training, scale, recipe.tiles.size, _OVERLAP * recipe.tiles.size, recipe.tiles.normalise_stain
    )
    backbone = recipe.backbone.without_weights()
    sizes, layer = [(tiling.height, tiling.width), (recipe.view.size,) * 2], recipe.features.layer
    check_encoder(
        backbone,
        lambda encoder: [encoder.places(torch.zeros(2, 3, *size), layer, 1) for size in sizes],
        f"features.layer={layer}",
    )
    view = dataclasses.replace(recipe.view, hue=0) if recipe.contrast.shift == "colour" else recipe.view
    settings = PretrainSettings(backbone, recipe.contrast, view, recipe.schedule.batch_size)
    stages = [Stage("pretrain", recipe.schedule, settings, Pretraining)] * recipe.pretrain
    network = dataclasses.asdict(
        model.Network(backbone, recipe.features, recipe.one_class, round(NUCLEUS_MICRONS / recipe.tiles.mpp))
    )
    return Plan(_lesions(recipe, dataset), tiling, stages, network, recipe.backbone)


def _lesions(recipe: DASimCLRRecipe, dataset: Dataset) -> tuple[str, ...]:
    present = [*dataset.class_counts(), *sorted({sample.label for sample in dataset.samples if sample.label})]
    asked = {fold(entry.name if (entry := dataset.hierarchy.find(name)) else name) for name in recipe.lesions}
    if chosen := tuple(dict.fromkeys(name for name in present if fold(name) in asked)):
        dataset.notes.append(
            f"A tile is abnormal if it holds {' or '.join(chosen)}. Only one AUC counts the other lesions."
        )
    return chosen or (ABNORMAL,)


METHOD = Method(
    name="dasimclr",
    title="DA-SimCLR",
    kind=ONE_CLASS,
    recipes=RECIPES,
    plan=plan,
    load=model.load,
    fit=model.fit,
    analyse=analyse,
    fixed=("lesions", "tiles.size", "tiles.mpp"),
    ablations={  # Tables 2 and 3
        "colour": {"pretrain": True, "contrast.shift": "colour"},
        "rotation": {"contrast.shift": "rotation"},
        "simclr": {"contrast.shift": "none"},
        "no-pretraining": {"pretrain": False},
    },
)
