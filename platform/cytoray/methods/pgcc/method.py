"""From a recipe and a data set to PGCC-Net's stages."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from cytoray.data.samples import Dataset
from cytoray.data.tiling import Tiling, fit_tiling
from cytoray.data.training_tiles import IGNORED
from cytoray.errors import UserError
from cytoray.methods.backbones import for_inference, starting_weights
from cytoray.methods.base import Method, Plan
from cytoray.methods.detection import DETECTION
from cytoray.methods.kind import Predictor
from cytoray.methods.pgcc.cbcd import copy_probability
from cytoray.methods.pgcc.groups import Group, assign_forms, form_groups
from cytoray.methods.pgcc.losses import NORMAL
from cytoray.methods.pgcc.model import Architecture, PGCCNet
from cytoray.methods.pgcc.recipe import RECIPES, PGCCRecipe, PredictSettings
from cytoray.methods.pgcc.task import Phase, PhaseSettings
from cytoray.methods.rcnn.anchors import fit_anchors
from cytoray.recipes import restore
from cytoray.training.stages import Stage, StageResult, Weights


def plan(recipe: PGCCRecipe, dataset: Dataset) -> Plan:
    classes = _choose_classes(recipe, dataset)
    group_table = assign_forms(dataset, classes, recipe.group_table)
    training = dataset.part("train")
    boxes = np.array([cell.box for sample in training for cell in sample.cells if cell.label in classes], np.float32)
    tiling = fit_tiling(training, boxes, recipe.tiles)
    detector = Architecture(
        classes,
        form_groups(dataset, classes) if recipe.cellsgd else (Group("all", classes),),
        fit_anchors((boxes[:, 2:] - boxes[:, :2]) * tiling.scale, recipe.backbone.strides, recipe.detector.anchors),
        recipe.backbone.without_weights(),
        dataclasses.replace(recipe.detector, fusion_proposals=1),  # Unused until the heads' boxes are merged.
        dataset.points,
    )
    whole = dataclasses.replace(detector, fusion=recipe.ccfs)
    if recipe.cellsgd:
        whole = dataclasses.replace(detector, detector=recipe.detector, fusion=True, merge=True)
    counts = dataset.class_counts("train")
    first = PhaseSettings(
        detector,
        tuple(_label(name, classes, dataset) for name in dataset.class_counts()),
        tuple(counts[name] for name in classes),
        recipe.view,
        recipe.balance if recipe.cbcd else None,
        recipe.loss,
        recipe.predict.breadth,
    )
    last = dataclasses.replace(first, architecture=whole, correction=recipe.correction if recipe.ccfs else None)
    build = partial(Phase, dataset.part("val"))
    one, two = recipe.phase_one, recipe.phase_two
    if whole.fusion and not recipe.joint:
        stages = [
            Stage("groups", one, first, build),
            Stage("fusion", two, dataclasses.replace(last, frozen=True), build, adds=True),
        ]
    else:
        # The steps of both phases, so that ablations are compared at equal length.
        both = dataclasses.replace(one, steps=one.steps + two.steps, epochs=one.epochs + two.epochs)
        if one.validations == 1:  # At the end of phase one, which is no longer a place.
            both = dataclasses.replace(both, validations=two.validations)
        stages = [Stage("joint" if whole.fusion else "detector", both, last, build)]
    facts = {
        "heads": [group.name for group in detector.groups],
        "balanced_cells": _balanced_counts(dataset, classes, tiling) if recipe.cbcd else None,
    }
    network = {"architecture": dataclasses.asdict(whole), "predict": dataclasses.asdict(recipe.predict)}
    return Plan(classes, tiling, stages, network, recipe.backbone, facts, {"cell_groups.csv": group_table})


def load(network: dict[str, Any], weights: Weights, device: torch.device) -> Predictor:
    model = for_inference(PGCCNet(restore(Architecture, network["architecture"])), weights, device)
    return model.detector(restore(PredictSettings, network["predict"]))


def remarks(results: Sequence[StageResult]) -> list[str]:
    tallies = results[-1].outcome.tallies
    if "typical" not in tallies:
        return []
    if not tallies["typical"]:
        return ["CCFS did nothing: no cell was typical. Train phase one for longer, or lower correction.threshold."]
    seen = f"of {tallies['cells']:,.0f} regions on abnormal cells, {tallies['typical']:,.0f} were typical"
    if not tallies["moved"]:
        return [f"CCFS corrected nothing: {seen}, and none took another class."]
    return [f"CCFS: {seen}, and {tallies['moved']:,.0f} took another class."]


def _choose_classes(recipe: PGCCRecipe, dataset: Dataset) -> tuple[str, ...]:
    present = [name for name in dataset.class_counts() if not dataset.hierarchy[name].normal]
    if not present:
        raise UserError(f"{dataset.uri} has no examples of an abnormal class, so there is nothing to detect.")
    asked = {name: dataset.hierarchy.find(name) for name in recipe.classes}
    if absent := [name for name, entry in asked.items() if entry is None or entry.name not in present]:
        raise UserError(
            f"{dataset.uri} has no examples of {', '.join(absent)} as an abnormal class. "
            f"Add some, or detect those it has: --set 'classes={','.join(present)}'."
        )
    classes = tuple(name for name in present if not asked or dataset.hierarchy[name] in asked.values())
    if excluded := [f"{name} ({dataset.class_counts()[name]})" for name in present if name not in classes]:
        dataset.notes.append(f"Excluded by the recipe, and neither learnt nor scored: {', '.join(excluded)}.")
    if untrained := [name for name in classes if name not in dataset.class_counts("train")]:
        raise UserError(
            f"{dataset.uri} has no examples of {', '.join(untrained)} in the training split. "
            f"Add some, or leave it out: --set 'classes={','.join(name for name in classes if name not in untrained)}'."
        )
    for split in ("val", "test"):
        unscored = [name for name in classes if name not in dataset.class_counts(split)]
        if len(unscored) == len(classes):
            raise UserError(
                f"{dataset.uri} has too few groups with abnormal cells: the {split} split has none. Add data."
            )
        if unscored:
            dataset.notes.append(f"The {split} split has no {', '.join(unscored)}, so its figures leave that out.")
    return classes


def _label(name: str, classes: tuple[str, ...], dataset: Dataset) -> int:
    if name in classes:
        return classes.index(name) + 1
    return NORMAL if dataset.hierarchy[name].normal else IGNORED


def _balanced_counts(dataset: Dataset, classes: tuple[str, ...], tiling: Tiling) -> dict[str, int]:
    """The cells per class that an epoch shows on average under CBCD."""
    rows = []
    for sample in dataset.part("train"):
        labels = np.array([cell.label for cell in sample.cells], str)
        rows += [
            [(labels[centred[: len(labels)]] == name).sum() for name in classes]
            for _, _, centred in tiling.place(sample)
        ]
    counts, totals = torch.tensor(np.array(rows)), dataset.class_counts("train")
    showings = 1 / (1 - copy_probability(counts, torch.tensor([totals[name] for name in classes])))
    return dict(zip(classes, (showings @ counts.double()).round().long().tolist(), strict=True))


METHOD = Method(
    name="pgcc",
    title="PGCC-Net",
    kind=DETECTION,
    recipes=RECIPES,
    plan=plan,
    starting_weights=lambda recipe, seed: starting_weights(recipe.backbone, seed),
    load=load,
    remarks=remarks,
    fixed=("classes", "group_table"),
    ablations={  # Table 5
        row: {module: module in used.split() for module in ("cbcd", "cellsgd", "ccfs")}
        for row, used in {
            "H": "cbcd cellsgd ccfs",
            "A": "",
            "B": "cbcd",
            "C": "cellsgd",
            "D": "ccfs",
            "E": "cbcd cellsgd",
            "F": "cellsgd ccfs",
            "G": "cbcd ccfs",
        }.items()
    },
)
