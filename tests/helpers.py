"""Small data and a small recipe, shared by the tests."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from cytoray.data.dataset import open_dataset
from cytoray.data.splits import assign_splits
from cytoray.methods import get_method
from cytoray.methods.job import Job
from cytoray.recipes import override
from cytoray.training.feed import Feed

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs the public data sets")
CPU = torch.device("cpu")

TINY = {
    "precision": "fp32",
    "backbone.name": "test_convnext",
    "backbone.weights": "random",
    "backbone.frozen_stride": 0,
    "backbone.channels": 32,
    "detector.head_width": 64,
    "tiles.cell_size": 32,
    "view.crop": 96,
    "phase_one.steps": 4,
    "phase_two.steps": 3,
    "phase_one.epochs": 0,
    "phase_two.epochs": 0,
}
SMALL_CLASSIFIER = {"precision": "fp32", "backbone": {"name": "test_convnext", "weights": "random"}, "cells.size": 32}
SMALL_ENCODER = {
    "precision": "fp32",
    "backbone": {"name": "test_resnet", "weights": "random"},
    "features.layer": 2,
    "contrast.width": 32,
    "view.size": 32,
    "schedule": {"steps": 3, "batch_size": 4},
    "one_class.references": 500,
}
SMALL_PROFILE = {
    "precision": "fp32",
    "mpp": 1,
    "core": 256,
    "unet": {"backbone": {"name": "test_resnet", "weights": "random"}, "widths": [16]},
    "segmenter": {"crop": 64, "colour": 0.1, "schedule": {"steps": 60, "batch_size": 8, "learning_rate": 0.02}},
    "backbone": {"name": "test_resnet", "weights": "random"},
    "cells.size": 32,
    "head.frozen_layers": 0,
    "view.colour": 0,
    "schedule": {"steps": 60, "batch_size": 16, "learning_rate": 0.01, "backbone_rate": 1},
    "context": {"frozen_layers": 0, "schedule": {"steps": 3, "batch_size": 4, "learning_rate": 1e-4}},
    "grading.min_cells": 10,
}


def tiny_recipe(changes=None):
    return override(get_method("pgcc").recipes["quick"], TINY | (changes or {}))


def prepare(data, root, changes=None, seed=0, recipe=None, method="pgcc"):
    """A job and its feed, without Ray."""
    method, recipe = get_method(method), recipe or tiny_recipe(changes)
    dataset = open_dataset(str(data))
    assign_splits(dataset, f"{root}/splits")
    method.kind.arrange(dataset)
    plan = method.plan(recipe, dataset)
    store = plan.cut(dataset, f"{root}/tiles")
    return Job.of(method, recipe, plan, dataset, seed, str(root)), Feed(store, CPU)


def random_boxes(*shape, side=200, seed=0):
    generator = torch.Generator().manual_seed(seed)
    corners = torch.rand(*shape, 2, generator=generator) * side
    return torch.cat([corners, corners + 10 + torch.rand(*shape, 2, generator=generator) * side / 3], -1)


def write_image(path, seed=0, size=(64, 48)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)).save(path)


def write_coco(folder, labels, patients=None, classes=None):
    """One image per list of labels."""
    classes = classes or sorted({label for cells in labels for label in cells})
    document = {"images": [], "annotations": []}
    document["categories"] = [{"id": 7 * number + 3, "name": name} for number, name in enumerate(classes)]
    for image, cells in enumerate(labels):
        write_image(folder / f"field {image}.png", image)
        patient = {"patient_id": patients[image]} if patients else {}
        document["images"].append(
            {"id": image, "file_name": f"field {image}.png", "width": 64, "height": 48, **patient}
        )
        for number, label in enumerate(cells):
            entry = {
                "image_id": image,
                "category_id": 7 * classes.index(label) + 3,
                "bbox": [4 + 3 * number, 6, 20, 24],
            }
            document["annotations"].append({"id": len(document["annotations"]) + 1, **entry})
    (folder / "labels.json").write_text(json.dumps(document))
    return document
