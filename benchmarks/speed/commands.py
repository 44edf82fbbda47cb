"""`prepare`, `screen`, `inspect`, a campaign, and starting."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import openslide
import torch

import cytoray
from cytoray.data.cutting import MARGIN_MICRONS, SIDE
from cytoray.data.synthetic import MPP
from cytoray.methods.trained import TrainedModel
from cytoray.tracking import registry
from peers.screening import Windows
from peers.tiling import occupied
from speed import bare, timing
from speed.inputs import Inputs
from speed.methods import FIELDS, PRECISION
from speed.timing import Row

_DETECTOR = {"precision": PRECISION, "backbone.weights": "random"}


def _sides(small: int, scale: int) -> list[int]:
    return [round(small * (times * scale) ** 0.5) for times in (1, 10)]


def prepare(inputs: Inputs, scale: int) -> Iterator[Row]:
    for side in _sides(6000, scale):
        slide = inputs.slide(side)
        ours = timing.both("prepare", slide)
        peers = timing.peer("tiling", "prepare", slide=slide, side=SIDE, margin=round(MARGIN_MICRONS[0] / MPP))
        yield Row("`prepare`", f"{side:,} px", "OpenSlide", ours, peers)


def screen(inputs: Inputs, scale: int) -> Iterator[Row]:
    """With `quick`'s detector, trained for so long that it finds a plausible number of cells."""
    settings = _DETECTOR | {"phase_one.steps": 30, "phase_two.steps": 30, "backbone.weights": "pretrained"}
    with timing.home(inputs.folder / "screener"), tempfile.TemporaryDirectory() as scratch:
        model = "models:/pgcc-synthetic/1"
        if not cytoray.models():
            cytoray.train("pgcc", inputs.large_fields(8), recipe="quick", settings=settings, quiet=True)
        stored = registry.fetch(model, scratch)
        for side in _sides(3200, scale):
            slide = inputs.slide(side)
            ours = timing.both("screen", model, slide)
            peers = timing.peer("screening", "screen", slide=slide, model=stored, mpp=MPP)
            yield Row("`screen`", f"{side:,} px", "OpenSlide", ours, peers, _scoring(TrainedModel.read(stored), slide))


def inspect(inputs: Inputs, scale: int) -> Iterator[Row]:
    source = inputs.large_fields(8)
    for count in (100 * scale, 1000 * scale):
        with tempfile.TemporaryDirectory() as data, timing.home(inputs.folder / "screener"):
            _repeat_coco(source, Path(data), count)
            ours = timing.command("inspect", data), timing.call("inspect", data)
            peers = timing.peer("inspection", "inspect", data=data)
            yield Row("`inspect`", f"{count:,} fields", "pycocotools", ours, peers)


def campaign(inputs: Inputs, scale: int) -> Iterator[Row]:
    """The baseline trains each trial from the start, in a warm process, and stops each as early as ours can."""
    settings = _DETECTOR | {"phase_one.steps": 24 * scale, "phase_two.steps": 8 * scale}
    data, options = inputs.fields(FIELDS), {"recipe": "quick", "settings": settings}
    with tempfile.TemporaryDirectory() as scratch:
        with timing.home(Path(scratch, "alone")):
            stages = cytoray.train("pgcc", data, quiet=True, **options).metrics["stages"]
        one = stages[0]["seconds"] + stages[1]["seconds"] / 2
        for trials in (3, 30):
            with timing.home(Path(scratch, f"command-{trials}")):
                whole = timing.command("tune", "pgcc_thresholds", data=data, trials=trials, **options)
            with timing.home(Path(scratch, f"call-{trials}")):
                call = timing.call("tune", "pgcc_thresholds", data, trials=trials, **options)
            theirs = trials * one + timing.imports(), trials * one
            yield Row("`tune`", f"{trials} trials", "retraining", (whole, call), [theirs] * 2)


def start(_inputs: Inputs, _scale: int) -> Iterator[Row]:
    """`--help` as the command, and the import in place of a call."""

    def least(*arguments: str) -> float:
        return min(timing.process(*arguments)[0] for _ in range(3))

    ours, theirs = ((least("-m", name, "--help"), least("-c", f"import {name}")) for name in ("cytoray", "mlflow"))
    yield Row("start", "`--help`, `import`", "MLflow", ours, [theirs] * 2)


def _scoring(model: TrainedModel, path: Path) -> float:
    """Of the tiles that are not glass."""
    tiling = model.tiling(MPP)
    with openslide.OpenSlide(path) as slide:
        corners = [(round(x / tiling.scale), round(y / tiling.scale)) for x, y in tiling.origins(slide.dimensions)]
        corners = occupied(slide, corners, round(tiling.width / tiling.scale))
    windows = Windows(str(path), corners, tiling.scale, (tiling.width, tiling.height))
    return len(corners) * bare.per_tile(model, torch.stack([windows[len(corners) // 2]]))


def _repeat_coco(source: Path, folder: Path, count: int) -> None:
    document = json.loads((source / "annotations.json").read_text())
    images, objects = [], []
    for number in range(count):
        image = document["images"][number % len(document["images"])]
        with Path(shutil.copy(source / image["file_name"], folder / f"{number}.jpg")).open("ab") as file:
            file.write(str(number).encode())  # So that no two files are the same.
        images.append(image | {"id": number, "file_name": f"{number}.jpg"})
        for entry in (entry for entry in document["annotations"] if entry["image_id"] == image["id"]):
            objects.append(entry | {"id": len(objects) + 1, "image_id": number})
    (folder / "annotations.json").write_text(json.dumps(document | {"images": images, "annotations": objects}))
