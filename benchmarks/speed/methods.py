"""Each method's training and prediction. Both sides get the same networks, input size, batch, steps and precision."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

import cytoray
from cytoray.data.dataset import open_dataset
from cytoray.data.samples import Dataset
from cytoray.data.splits import assign_splits
from cytoray.methods import get_method
from cytoray.methods.job import Job
from cytoray.methods.trained import WEIGHTS, TrainedModel
from cytoray.recipes import override
from cytoray.slides.images import read_image
from cytoray.tracking import registry
from cytoray.training.feed import Feed
from cytoray.training.hardware import fastest_precision, local_device
from cytoray.training.task import Runtime
from speed import bare, timing
from speed.inputs import Inputs
from speed.timing import Row

ON_GPU = local_device().type == "cuda"
PRECISION = fastest_precision(local_device())
SIDE = 512 if ON_GPU else 256
FIELDS = 30


@dataclass(frozen=True)
class Case:
    method: str
    peer: str
    modules: tuple[str, str]
    """The peer's, for training and for prediction."""
    data: str
    steps: int
    images: int
    """Both are for the small input."""
    shared: dict[str, Any]
    """What the peer is told."""
    settings: dict[str, Any]
    """The same, as changes to `quick`."""
    schedules: tuple[str, ...] = ("schedule",)
    looks_at_training: bool = False
    """The network also runs once over the training images."""

    def recipe(self, times: int) -> dict[str, Any]:
        schedule = {"steps": self.steps * times, "epochs": 0, "batch_size": self.shared["batch"], "average": 0}
        common = {"precision": PRECISION, "compile": ON_GPU, "backbone.name": self.shared["backbone"]}
        return common | {"backbone.weights": "random"} | dict.fromkeys(self.schedules, schedule) | self.settings


def _cases() -> Iterator[Case]:
    backbone, batch, proposals, regions = ("resnet50", 8, 1000, 512) if ON_GPU else ("resnet18", 2, 300, 128)
    yield Case(
        "pgcc", "torchvision", ("detector",) * 2, "fields", 2, 6,
        {"backbone": backbone, "batch": batch, "proposals": proposals, "regions": regions, "side": SIDE},
        {
            "cbcd": False, "cellsgd": False, "ccfs": False, "tiles": {"size": SIDE, "cell_size": None},
            "backbone": {"strides": [4, 8, 16, 32, 64], "channels": 256, "frozen_depthwise": False},
            "detector": {"anchors": 3, "candidates": proposals, "proposals": proposals, "bins": 7, "head_width": 1024},
            "view": {"crop": None, "focus": 0}, "loss.regions": regions, "predict": {"breadth": 1, "cells": 100},
        },
        ("phase_one", "phase_two"),
    )  # fmt: skip
    backbone, batch, size = ("convnext_tiny", 64, 224) if ON_GPU else ("resnet18", 32, 96)
    shared = {"backbone": backbone, "batch": batch, "size": size, "folds": 1}
    whole = {"cells.size": size, "head": {"frozen_layers": 0, "frozen_depthwise": False}}
    yield Case(
        "lcc",
        "cleanlab and timm",
        ("corrected", "classifier"),
        "cells",
        5,
        200,
        shared,
        whole | {"correction.layer": None},
        looks_at_training=True,
    )
    yield Case(
        "ets", "timm", ("classifier",) * 2, "cells", 5, 200, shared | {"folds": 5}, whole, looks_at_training=True
    )
    batch, view = (256, 224) if ON_GPU else (16, 96)
    yield Case(
        "dasimclr", "lightly", ("simclr", "one_class"), "tiles", 5, 30,
        {"backbone": "resnet18", "batch": batch, "size": SIDE, "view": view},
        {
            "contrast": {"shift": "none", "most_background": 1}, "view.size": view, "tiles.size": SIDE,
            "features": {"layer": -1, "local": False, "nuclei": 0},
        },
        looks_at_training=True,
    )  # fmt: skip
    batch, size, crop = (64, 96, 192) if ON_GPU else (16, 64, 96)
    unet = {"unet": "resnet18", "widths": [96, 48, 24], "crop": crop}
    yield Case(
        "slide-profile", "plain PyTorch", ("profile",) * 2, "fields", 4, 10,
        {"backbone": "resnet18", "batch": batch, "size": size, "folds": 1} | unet,
        whole | {
            "mpp": 0.5, "cells.size": size, "context.enabled": False, "segmenter.crop": crop,
            "unet.backbone": {"name": "resnet18", "weights": "random"},
        },
        ("schedule", "segmenter.schedule"),
    )  # fmt: skip


CASES = {case.method: case for case in _cases()}


def train_and_predict(case: Case, inputs: Inputs, scale: int) -> Iterator[Row]:
    """Both inputs are predicted with the models of the large training."""
    with tempfile.TemporaryDirectory() as scratch:
        for times in (1, 10):
            data, folder = getattr(inputs, case.data)(FIELDS * times), Path(scratch, str(times))
            row, told, model = _train(case, inputs, data, times, scale, folder)
            yield row
        with timing.home(folder / "call"):
            stored = registry.fetch(model, f"{scratch}/model")
            pace = _pace(TrainedModel.read(stored), data)
            for times in (1, 10):
                images = inputs.repeated(data, count := case.images * times * scale)
                records = [{"file": file} for file in sorted(images.iterdir())]
                theirs = told | {"records": records, "our_weights": f"{stored}/{WEIGHTS}"}
                ours = timing.both("predict", model, images)
                peers = timing.peer(case.modules[1], "predict", **theirs)
                name = "timm" if case.peer in ("lightly", "cleanlab and timm") else case.peer
                yield Row(f"`predict`, {case.method}", f"{count:,} images", name, ours, peers, count * pace)


def through_ray(inputs: Inputs, scale: int) -> float:
    """The loop's rate under Ray Train, as a share of its rate in this process, over minutes."""
    case, rates = CASES["ets"], []
    for workers in (1, None):
        with tempfile.TemporaryDirectory() as folder, timing.home(Path(folder)):
            settings = case.recipe(100 * scale) | {"sequence": 1}
            result = cytoray.train("ets", inputs.cells(FIELDS), recipe="quick", settings=settings, workers=workers)
            rates.append(result.metrics["stages"][0]["images_per_second"])
    return rates[0] / rates[1]


def _train(case: Case, inputs: Inputs, data: Path, times: int, scale: int, folder: Path) -> tuple[Row, dict, str]:
    settings = case.recipe(times * scale)
    with timing.home(folder / "command"):
        whole = timing.command(case.method, data=data, recipe="quick", settings=settings)
    with timing.home(folder / "call"):
        call = timing.call("train", case.method, data, recipe="quick", settings=settings, out=folder / "out")
        metrics = json.loads((folder / "out/metrics.json").read_text())
        pace = _pace(cytoray.load(metrics["model"]), data)
    dataset = open_dataset(str(data))
    assign_splits(dataset, str(folder / "call/splits"))
    steps = case.steps * times * scale * (2 if case.method == "pgcc" else 1)
    told = case.shared | _told(case, inputs, dataset, FIELDS * times) | {"steps": steps, "weights": folder / "peer.pt"}
    peers = timing.peer(case.modules[0], "train", **told)

    method = get_method(case.method)
    recipe = override(method.recipes["quick"], settings)
    method.kind.arrange(dataset)
    plan = method.plan(recipe, dataset)
    feed = Feed(plan.cut(dataset, str(folder / "call/tiles")), local_device())
    stepping = bare.steps(Job.of(method, recipe, plan, dataset, 0, str(folder)), feed, Runtime(0, PRECISION, ON_GPU))
    scored = sum(sample.split != "train" or case.looks_at_training for sample in dataset.samples)
    stages = [stage for stage in metrics["stages"] if stage["steps"]]
    looping = sum(stage["steps"] * case.shared["batch"] / stage["images_per_second"] for stage in stages)
    size = f"{len(dataset.samples):,} images, {sum(stage['steps'] for stage in stages):,} steps"
    row = Row(f"`{case.method}`", size, case.peer, (whole, call), peers, stepping + scored * pace)
    row.remarks["loop"] = stepping / looping
    return row, told, metrics["model"]


def _pace(model: TrainedModel, data: Path) -> float:
    """Seconds per image, each of which is one tile."""
    images = (read_image(str(file)) for file in islice(sorted(data.rglob("*.jpg")), 16))
    tiles = [tile for image in images for tile in model.card.tiling.cut(image)]
    assert len(tiles) == 16
    return bare.per_tile(model, torch.from_numpy(np.stack(tiles)))


def _told(case: Case, inputs: Inputs, dataset: Dataset, fields: int) -> dict[str, Any]:
    """The peer is spared reading annotations and splitting them."""
    classes = ["NILM", "ASC-US", "LSIL", "ASC-H", "HSIL", "SCC"]

    def records(of: Dataset) -> Iterator[dict[str, Any]]:
        for sample in of.samples:
            cells = [cell for cell in sample.cells if cell.label != "NILM"]
            label = classes.index(sample.label or "NILM")
            labels = [classes.index(cell.label) for cell in cells] or [label] * bool(label and case.data == "tiles")
            place = {"file": sample.uri, "split": sample.split, "mask": inputs.mask(fields, sample.name)}
            yield place | {"label": label, "boxes": [cell.box for cell in cells], "labels": labels}

    told = {"method": case.method, "precision": PRECISION, "compile": ON_GPU, "records": list(records(dataset))}
    cells = list(records(open_dataset(str(inputs.cells(fields))))) if case.method == "slide-profile" else []
    return told | {"classes": len(classes) - (case.method == "pgcc"), "cells": cells}
