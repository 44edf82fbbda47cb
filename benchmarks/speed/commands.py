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
from speed.bare import Bare, Part
from speed.inputs import Inputs
from speed.methods import FIELDS, PRECISION
from speed.timing import Peer, Row
from speed.turns import Program, in_turns

_DETECTOR = {"precision": PRECISION, "backbone.weights": "random"}


def _sides(small: int, scale: int) -> list[int]:
    return [round(small * (times * scale) ** 0.5) for times in (1, 10)]


def prepare(inputs: Inputs, scale: int) -> Iterator[Row]:
    for side in _sides(6000, scale):
        slide = inputs.slide(side)
        peer = Peer("tiling", "prepare", {"slide": slide, "side": SIDE, "margin": round(MARGIN_MICRONS[0] / MPP)})
        with timing.both("prepare", slide) as ours:
            yield Row("`prepare`", f"{side:,} px", "OpenSlide", *timing.race(ours, peer))


def screen(inputs: Inputs, scale: int) -> Iterator[Row]:
    """With `quick`'s detector, trained for so long that it finds a plausible number of cells."""
    settings = _DETECTOR | {"phase_one.steps": 30, "phase_two.steps": 30, "backbone.weights": "pretrained"}
    with timing.home(inputs.folder / "screener") as models, tempfile.TemporaryDirectory() as scratch:
        model = "models:/pgcc-synthetic/1"
        if not cytoray.models():
            cytoray.train("pgcc", inputs.large_fields(8), recipe="quick", settings=settings, quiet=True)
        stored = registry.fetch(model, scratch)
        for side in _sides(3200, scale):
            slide = inputs.slide(side)
            peer = Peer("screening", "screen", {"slide": slide, "model": stored, "mpp": MPP})
            alone = Bare([_scoring(TrainedModel.read(stored), slide)])
            with timing.both("screen", model, slide, models=models) as ours:
                yield Row("`screen`", f"{side:,} px", "OpenSlide", *timing.race(ours, peer, alone))


def inspect(inputs: Inputs, scale: int) -> Iterator[Row]:
    source = inputs.large_fields(8)
    for count in (100 * scale, 1000 * scale):
        with tempfile.TemporaryDirectory() as data, timing.both("inspect", data, out=False) as ours:
            _repeat_coco(source, Path(data), count)
            peer = Peer("inspection", "inspect", {"data": data})
            yield Row("`inspect`", f"{count:,} fields", "pycocotools", *timing.race(ours, peer))


def campaign(inputs: Inputs, scale: int) -> Iterator[Row]:
    """The baseline trains each trial from the start, in a warm process, and stops each as early as ours can.

    These take no turns, since Ray's waits would pass in the pauses. The baseline is timed between the two.
    """
    settings = _DETECTOR | {"phase_one.steps": 24 * scale, "phase_two.steps": 8 * scale}
    data, options = inputs.fields(FIELDS), {"recipe": "quick", "settings": settings}
    for trials in (3, 30):
        with tempfile.TemporaryDirectory() as scratch:
            whole = timing.command(Path(scratch, "a"), "tune", "pgcc_thresholds", data=data, trials=trials, **options)
            call = timing.call(Path(scratch, "b"), "tune", "pgcc_thresholds", data, trials=trials, **options)
            in_turns([whole, importing := timing.imports()], None)
            with timing.home(Path(scratch, "alone")):
                stages = cytoray.train("pgcc", data, quiet=True, **options).metrics["stages"]
            in_turns([call], None)
        every = trials * (stages[0]["seconds"] + stages[1]["seconds"] / 2)
        ours, theirs = (whole.seconds(), call.inner_seconds()), (every + importing.seconds(), every)
        yield Row("`tune`", f"{trials} trials", "retraining", ours, [theirs] * 2)


def start(_inputs: Inputs, _scale: int) -> Iterator[Row]:
    """`--help` as the command, and the import in place of a call."""

    def least(*arguments: str) -> float:
        in_turns(programs := [Program(*arguments) for _ in range(3)], None)
        return min(program.seconds() for program in programs)

    ours, theirs = ((least("-m", name, "--help"), least("-c", f"import {name}")) for name in ("cytoray", "mlflow"))
    yield Row("start", "`--help`, `import`", "MLflow", ours, [theirs] * 2)


def _scoring(model: TrainedModel, path: Path) -> Part:
    """Of the tiles that are not glass."""
    tiling = model.tiling(MPP)
    with openslide.OpenSlide(path) as slide:
        corners = [(round(x / tiling.scale), round(y / tiling.scale)) for x, y in tiling.origins(slide.dimensions)]
        corners = occupied(slide, corners, round(tiling.width / tiling.scale))
    windows = Windows(str(path), corners, tiling.scale, (tiling.width, tiling.height))
    return bare.scoring(model, torch.stack([windows[len(corners) // 2]]), len(corners))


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
