"""The slide profile's stages: segmenter, classifier, calibration and CRF. Each has tiles of its own."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from cytoray.data import pixel_labels
from cytoray.data.hierarchy import ABNORMAL, NORMAL
from cytoray.data.patches import around_nuclei
from cytoray.data.pixels import read_sample
from cytoray.data.samples import Dataset, Sample
from cytoray.data.tiling import Tiling, padded_tiling
from cytoray.errors import UserError
from cytoray.evaluation import segmentation
from cytoray.methods.backbones import as_images, check_encoder, encoder_weights, fetch_weights
from cytoray.methods.base import Method, Plan, StageData
from cytoray.methods.cells import network as cells
from cytoray.methods.cells.task import Classifying, TrainingSettings
from cytoray.methods.profiling import PROFILE
from cytoray.methods.slide_profile import segmenting
from cytoray.methods.slide_profile.crf import CONTEXT, DeformableCRF
from cytoray.methods.slide_profile.model import CLASSIFIER, CRF, Network, load, load_unet, margin_for
from cytoray.methods.slide_profile.recipe import RECIPES, STRIDE, CRFSettings, ProfileRecipe, UNetSettings
from cytoray.methods.slide_profile.unet import UNet
from cytoray.training import collectives
from cytoray.training.feed import Feed
from cytoray.training.hardware import side_by_side
from cytoray.training.stages import START, Computation, Stage, Weights, prefixed, under


def plan(recipe: ProfileRecipe, dataset: Dataset) -> Plan:
    if dataset.mpp is None:
        raise UserError(f"{dataset.uri} states no scale, and nuclei are measured in µm². Give it with --mpp.")
    patch = recipe.cells.size
    patches = around_nuclei(dataset, patch * recipe.mpp)
    architecture, taxonomy, patch_tiling = cells.design(recipe, patches)
    if set(taxonomy.binary) != {NORMAL, ABNORMAL}:
        raise UserError(
            f"Every labelled cell of {dataset.uri} counts as {taxonomy.binary[0]}, and the slide profile must tell "
            "both kinds apart. Label some of each, or say which are normal with --hierarchy."
        )
    unet = dataclasses.replace(recipe.unet, backbone=recipe.unet.backbone.without_weights())
    segmenter, masks = _segmenter(recipe, unet, dataset)
    training = TrainingSettings(architecture, taxonomy, recipe.head, recipe.view, recipe.loss)
    described = cells.describe(architecture, taxonomy, recipe)
    classifying = partial(_classifying, patches.part("val"))
    stages: list[Stage | Computation] = [
        segmenter,
        Stage("classifier", recipe.schedule, training, classifying, True, "cells", CLASSIFIER),
        Computation("calibration", described, _calibrate, "cells"),
    ]
    data = {"masks": masks, "cells": StageData(patches, patch_tiling)}
    if (context := recipe.context).enabled:
        side = patch * CONTEXT
        check_encoder(
            architecture.backbone,
            lambda _: DeformableCRF(architecture, context.crf).features(torch.zeros(2, 3, side, side)),
            "context.enabled=true",
        )
        wide = around_nuclei(dataset, side * recipe.mpp)
        data["context"] = StageData(wide, Tiling(1, side, side, 0, keep_size=0))
        head = dataclasses.replace(recipe.head, frozen_layers=context.frozen_layers)
        settings = dataclasses.replace(training, head=head), context.crf
        stages.append(
            Stage("crf", context.schedule, settings, partial(_in_context, wide.part("val")), True, "context", CRF)
        )
    tiling = padded_tiling(dataset.samples, dataset.mpp / recipe.mpp, recipe.core, margin_for(patch, recipe.mpp))
    network = Network(
        unet, architecture, context.crf if context.enabled else None, taxonomy, recipe.predict, recipe.thresholds,
        recipe.mpp, patch, tiling,
    )  # fmt: skip
    assess = partial(_assess, network, dataset.masks or dataset)
    starts = recipe.backbone, recipe.unet
    return Plan(taxonomy.finest, tiling, stages, dataclasses.asdict(network), starts, data=data, assess=assess)


def starting_weights(recipe: ProfileRecipe, seed: int) -> Weights:
    unet = fetch_weights(recipe.unet.backbone, seed, lambda pretrained: UNet(recipe.unet, pretrained).body)
    return prefixed(START + segmenting.PREFIX, unet) | prefixed(START, encoder_weights(recipe.backbone, seed))


def _segmenter(recipe: ProfileRecipe, unet: UNetSettings, dataset: Dataset) -> tuple[Stage, StageData]:
    """The marked cells show it the stain and the crowding of the images that it will be used on."""
    source, settings = dataset.masks or dataset, recipe.segmenter
    outlined = pixel_labels.outlined(source)
    if lacking := [split for split in ("train", "val", "test") if all(each.split != split for each in outlined)]:
        raise UserError(
            f"{source.uri} outlines no nucleus in its {lacking[0]} split, and the segmenter learns from outlines. "
            "Pass --masks with Herlev or other images whose nuclei are outlined, or --masks synthetic."
        )
    tiling = Tiling(1, settings.crop, settings.crop, settings.crop // 4, mpp=recipe.mpp)
    training = [sample for sample in outlined if sample.split == "train"]
    marked = []
    if settings.marks and dataset.masks:
        marked = [each for each in around_nuclei(dataset, settings.crop * recipe.mpp - 1).part("train") if each.marks]
    shown = sum(len(tiling.of(sample).origins(sample.size)) ** 0.5 for sample in training if sample.size)
    often = settings.marks / (1 - settings.marks) * shown / max(1, len(marked))
    # Spread evenly among one another, so that every worker's share has both.
    placed = [(number / len(part), each) for part in (training, marked) for number, each in enumerate(part)]
    training = [each for _, each in sorted(placed, key=lambda pair: pair[0])]
    showings = tuple(often if sample.marks else 1 for sample in training)
    # Without their classes, so that correcting a label does not train the segmenter again.
    samples = [
        dataclasses.replace(sample, cells=[cell._replace(label="") for cell in sample.cells if not sample.marks])
        for sample in (*training, *(sample for sample in outlined if sample.split == "val"))
    ]
    stage = Stage(
        "segmenter", settings.schedule, segmenting.TrainingSettings(unet, settings, showings),
        segmenting.Segmenting, True, "masks", segmenting.PREFIX,
    )  # fmt: skip
    return stage, StageData(dataclasses.replace(source, samples=samples), tiling, masks=True)


def _classifying(validation: Sequence[Sample], settings: TrainingSettings, weights: Weights) -> Classifying:
    return Classifying(validation, settings, under(START, weights))


def _calibrate(described: dict[str, Any], weights: Weights, feed: Feed) -> tuple[Weights, dict[str, float]]:
    return cells.calibrate(described, under(CLASSIFIER, weights), feed, 0), {}


def _in_context(
    validation: Sequence[Sample], settings: tuple[TrainingSettings, CRFSettings], weights: Weights
) -> Classifying:
    training, crf = settings
    return Classifying(validation, training, under(CLASSIFIER, weights), DeformableCRF(training.architecture, crf))


def _assess(network: Network, source: Dataset, weights: Weights, device: torch.device) -> dict[str, Any]:
    """The segmenter on whole images, in their own pixels."""
    unet, outlined = load_unet(network.unet, weights, device), pixel_labels.outlined(source)

    def confusion(sample: Sample) -> np.ndarray:
        picture, rim = read_sample(sample), STRIDE // 2
        tiling = padded_tiling([sample], (sample.mpp or 0) / network.mpp, 2**15, rim)
        (width, height), (tile,) = tiling.scaled(picture.size), tiling.cut(picture)
        logits = unet(as_images(torch.from_numpy(tile[None]).to(device)))[..., rim : rim + height, rim : rim + width]
        found = functional.interpolate(logits.float(), picture.size[::-1], mode="bilinear").argmax(1)
        return segmentation.confusions(pixel_labels.allowed_classes(sample, picture)[None], found.cpu().numpy())[0]

    results: dict[str, Any] = {"uri": source.uri, "synthetic": source.synthetic}
    for split in ("val", "test"):
        share = [sample for sample in outlined if sample.split == split][collectives.rank() :: collectives.world_size()]
        own = list(side_by_side(lambda sample: (sample.group, confusion(sample)), share, device))
        scored = [pair for pairs in collectives.gathered(own) for pair in pairs]
        results[split] = segmentation.summary(*zip(*scored, strict=True))
    return {"segmentation": results}


METHOD = Method(
    name="slide-profile",
    title="Slide profile",
    kind=PROFILE,
    recipes=RECIPES,
    plan=plan,
    starting_weights=starting_weights,
    load=load,
    fixed=("level", "grading.sensitivity", "grading.confidence", "grading.min_cells"),
    segments=True,
    ablations={
        "full": {"context.enabled": True},
        "no-crf": {"context.enabled": False},
        "no-area-rule": {"thresholds.hsil_area": 0, "thresholds.scc_area": 0},
    },
)
