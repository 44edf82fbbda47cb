"""Each method's training and prediction. Both sides get the same networks, input size, batch, steps and precision."""

import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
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
from speed.bare import Bare, Part
from speed.inputs import Inputs
from speed.timing import ON_GPU, Peer, Row
from speed.turns import in_turns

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
    """Both inputs are predicted with the models of a large training."""
    with tempfile.TemporaryDirectory() as scratch, timing.home(Path(scratch, "models")) as models:
        # What the slide profile finds decides how much it classifies. The others' work is the same with any weights.
        times, data = 10 if case.method == "slide-profile" else 1, getattr(inputs, case.data)
        settings = case.recipe(times * scale)
        model = cytoray.train(case.method, data(FIELDS * times), recipe="quick", settings=settings, quiet=True).model
        trained = TrainedModel.read(stored := registry.fetch(model, f"{scratch}/model"))
        scoring = partial(bare.scoring, trained, _tiles(trained, data(FIELDS * 10)))
        for times in (1, 10):
            row, told = _train(case, inputs, times, scale, scoring, Path(scratch, str(times)))
            yield row
        for times in (1, 10):
            images = inputs.repeated(data(FIELDS * 10), count := case.images * times * scale)
            records = [{"file": file} for file in sorted(images.iterdir())]
            peer = Peer(case.modules[1], "predict", told | {"records": records, "our_weights": f"{stored}/{WEIGHTS}"})
            name = "timm" if case.peer in ("lightly", "cleanlab and timm") else case.peer
            with timing.both("predict", model, images, models=models) as ours:
                measured = timing.race(ours, peer, Bare([scoring(count)]))
            yield Row(f"`predict`, {case.method}", f"{count:,} images", name, *measured)


def through_ray(inputs: Inputs, scale: int) -> dict[str, float]:
    """The loop's rate over a long stage as a share of the bare one, under Ray Train and without."""
    case, data = CASES["ets"], inputs.cells(FIELDS)
    settings = case.recipe(100 * scale) | {"sequence": 1, "schedule.validations": 0}
    with tempfile.TemporaryDirectory() as scratch:
        asked = {"ray": {"workers": 1}, "alone": {}}
        programs = {
            name: timing.command(Path(scratch, name), "ets", data=data, recipe="quick", settings=settings, **more)
            for name, more in asked.items()
        }
        stepping = Bare(_steps(case, settings, _split(data, Path(scratch)), Path(scratch)))
        # Turns that are long beside Ray's timers, which go on while it is paused.
        in_turns(list(programs.values()), timing.TURN and 2, stepping.keep_up)
        shares = {"steps": case.steps * 100 * scale}
        for name, program in programs.items():
            (file,) = Path(scratch, name).glob("stages/*/stage.json")
            end, length = file.stat().st_mtime, json.loads(file.read_text())["outcome"]["seconds"]
            shares[name] = stepping.seconds() / program.seconds(end - length, end)
        return shares


def _train(
    case: Case, inputs: Inputs, times: int, scale: int, scoring: Callable[[int], Part], folder: Path
) -> tuple[Row, dict]:
    data, settings = getattr(inputs, case.data)(FIELDS * times), case.recipe(times * scale)
    ours = [
        timing.command(folder / "command", case.method, data=data, recipe="quick", settings=settings),
        timing.call(folder / "call", "train", case.method, data, recipe="quick", settings=settings),
    ]
    dataset, steps = _split(data, folder), case.steps * times * scale * (2 if case.method == "pgcc" else 1)
    told = case.shared | _told(case, inputs, dataset, FIELDS * times) | {"steps": steps, "weights": folder / "peer.pt"}
    parts = _steps(case, settings, dataset, folder)
    scored = scoring(sum(sample.split != "train" or case.looks_at_training for sample in dataset.samples))
    measured = timing.race(ours, Peer(case.modules[0], "train", told), Bare([*parts, scored]))
    size = f"{len(dataset.samples):,} images, {sum(part.times for part in parts):,} steps"
    return Row(f"`{case.method}`", size, case.peer, *measured), told


def _split(data: Path, folder: Path) -> Dataset:
    """As a job with a new home splits it."""
    assign_splits(dataset := open_dataset(str(data)), str(folder / "splits"))
    return dataset


def _steps(case: Case, settings: dict[str, Any], dataset: Dataset, folder: Path) -> list[Part]:
    method = get_method(case.method)
    recipe = override(method.recipes["quick"], settings)
    method.kind.arrange(dataset)
    plan = method.plan(recipe, dataset)
    feed = Feed(plan.cut(dataset, str(folder / "tiles")), local_device())
    return bare.steps(Job.of(method, recipe, plan, dataset, 0, str(folder)), feed, Runtime(0, PRECISION, ON_GPU))


def _tiles(model: TrainedModel, data: Path) -> torch.Tensor:
    """Of some images, each of which is one tile."""
    images = (read_image(str(file)) for file in islice(sorted(data.rglob("*.jpg")), 16))
    tiles = [tile for image in images for tile in model.card.tiling.cut(image)]
    assert len(tiles) == 16
    return torch.from_numpy(np.stack(tiles))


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
