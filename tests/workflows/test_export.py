import dataclasses
import json
import logging
import os
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from cytoray.data.tiling import Tiling
from cytoray.errors import UserError
from cytoray.evaluation.classification import Taxonomy
from cytoray.methods import get_method
from cytoray.methods.backbones import Backbone, Encoder
from cytoray.methods.cells import network as cells
from cytoray.methods.cells.recipe import PredictSettings
from cytoray.methods.dasimclr.model import Network, highest_within
from cytoray.methods.dasimclr.one_class import abnormality, abnormality_gradient, fit_one_class
from cytoray.methods.dasimclr.recipe import FeatureSettings, OneClassSettings
from cytoray.methods.kind import Graph
from cytoray.methods.onnx_check import compare, smear_tiles
from cytoray.methods.onnx_graphs import runner
from cytoray.methods.pgcc.groups import Group
from cytoray.methods.pgcc.model import Architecture, PGCCNet
from cytoray.methods.slide_profile import model as profile
from cytoray.methods.slide_profile import segmenting
from cytoray.methods.slide_profile.crf import DeformableCRF
from cytoray.methods.slide_profile.recipe import CRFSettings, Thresholds, UNetSettings
from cytoray.methods.slide_profile.unet import UNet
from cytoray.methods.trained import WEIGHTS, Card
from cytoray.reports.wording import RESEARCH_USE
from cytoray.workflows import export as exporting
from cytoray.workflows.export import export
from cytoray.workflows.models import load
from helpers import ROOT, random_boxes, tiny_recipe

# The exporter's time goes with the number of operations.
SHALLOW = Backbone("test_convnext", "random", {"depths": [1, 0, 0, 0]})
FIELDS = Tiling(0.5, 96, 64, 16)
TAXONOMY = Taxonomy(tuple("abcd"), tuple("xxyz"), ("normal",) * 2 + ("abnormal",) * 2, "middle", (5, 9, 4, 1))
PATIENT = "5ca1ab1e5ca1ab1e"


@pytest.fixture(autouse=True)
def seeded_and_quick(monkeypatch):
    torch.manual_seed(0)
    # PyTorch writes out every step of a trace if this logger has a handler, and pytest gives it some.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "addHandler", lambda handler: None)
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
    monkeypatch.setattr("cytoray.methods.rcnn.rpn.SUPPRESSION_ROUNDS", 2)
    monkeypatch.setattr("cytoray.methods.pgcc.model._FINAL_ROUNDS", 2)


def stored(folder, method, classes, network, weights, tiling=FIELDS):
    """The folder of a model, as the registry would give it."""
    (inner := folder / "registered/artifacts/model").mkdir(parents=True)
    Card(method, classes, network, tiling, 0.25, "bf16", 0.4, True, (PATIENT,), (PATIENT,)).write(str(inner))
    save_file({name: value.contiguous() for name, value in weights.items()}, inner / WEIGHTS)
    return str(folder / "registered")


def detector(folder):
    """With fusion and a mirror view, which leave out no step of a plainer one but its heads' vote."""
    recipe = tiny_recipe({"backbone.options": SHALLOW.options, "backbone.strides": [4, 8], "predict.views": 2})
    classes, anchors = ("LSIL", "HSIL"), (((16.0, 16.0),), ((48.0, 40.0),))
    groups = Group("mature", ("LSIL",)), Group("basal", ("HSIL",))
    design = Architecture(classes, groups, anchors, recipe.backbone, recipe.detector, False, fusion=True, merge=True)
    network = {"architecture": dataclasses.asdict(design), "predict": dataclasses.asdict(recipe.predict)}
    return stored(folder, "pgcc", classes, network, PGCCNet(design).state_dict())


def classifier(folder, method="lcc"):
    design = cells.Architecture(SHALLOW, 1, 8, 3)
    network = cells.describe(design, TAXONOMY, get_method(method).recipes["quick"])
    network["predict"]["views"] = 2
    calibration = {"calibration.factor": torch.tensor(30.0), "calibration.offsets": torch.tensor([0.0, -0.3, 0.2])}
    tiling = Tiling(0.5, 32, 32, 0, keep_size=0.25, largest=200)
    return stored(folder, method, TAXONOMY.finest, network, cells.CellNet(design).state_dict() | calibration, tiling)


def one_class(folder, local, model):
    features = FeatureSettings(layer=0, local=local, neighbourhood=3, nuclei=0.5, top=0.1)
    network, encoder = Network(SHALLOW, features, OneClassSettings(model, components=2), 14), Encoder(SHALLOW)
    width = encoder.places(torch.zeros(1, 3, 32, 32), 0, 1).shape[1]
    fitted = fit_one_class(torch.randn(50, width), network.one_class, 0)
    weights = encoder.state_dict() | {f"one_class.{name}": value for name, value in fitted.items()}
    return stored(folder, "dasimclr", ("HSIL",), dataclasses.asdict(network), weights)


def slide_profile(folder):
    unet, design = UNetSettings(Backbone("test_resnet", "random"), (8,)), cells.Architecture(SHALLOW, 1, 0, 4)
    taxonomy, tiling = dataclasses.replace(TAXONOMY, level="finest"), Tiling(0.625, 128, 128, 96, padded=True)
    network = profile.Network(
        unet, design, CRFSettings(rounds=1), taxonomy, PredictSettings(), Thresholds(), 0.4, 32, tiling
    )
    crf = DeformableCRF(design, network.crf)
    for weight in (crf.pair_weights, crf.offsets.weight):  # They start at 0, where they do nothing.
        torch.nn.init.normal_(weight)
    parts = {segmenting.PREFIX: UNet(unet), profile.CLASSIFIER: cells.CellNet(design), profile.CRF: crf}
    weights = {prefix + name: value for prefix, part in parts.items() for name, value in part.state_dict().items()}
    weights |= {"calibration.factor": torch.tensor(3.0), "calibration.offsets": torch.zeros(4)}
    return stored(folder, "slide-profile", taxonomy.finest, dataclasses.asdict(network), weights, tiling)


def exported(model, out):
    """The description, and a function from tiles to named outputs, from the files alone."""
    result = export(model, out, quiet=True)
    assert result.files == ["model.onnx", "model.json"]
    assert sorted(file.name for file in out.iterdir()) == sorted(result.files)
    assert result.largest_difference < 1e-4
    description, run = json.loads((out / "model.json").read_text()), runner((out / "model.onnx").read_bytes())
    file = description["files"]["model.onnx"]
    assert file["inputs"]["tiles"]["shape"][0] == "batch"
    return description, lambda tiles: dict(zip(file["outputs"], run(tiles), strict=True))


def with_graphs(monkeypatch, **graphs):
    def loaded(model):
        trained = load(model)
        trained.predictor = dataclasses.replace(trained.predictor, graphs=graphs)
        return trained

    monkeypatch.setattr(exporting, "load", loaded)


def test_a_detector_is_exported_in_silence_with_nothing_of_its_patients_or_computer(tmp_path, capfd):
    description, _ = exported(detector(tmp_path), tmp_path / "out")
    assert capfd.readouterr() == ("", "")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    assert description["files"]["model.onnx"]["check"]["detections"] > 20
    assert (description["classes"], description["threshold"], description["synthetic"]) == (["LSIL", "HSIL"], 0.4, True)
    assert [description["tiles"][name] for name in ("mpp", "width", "height", "overlap")] == [0.5, 96, 64, 16]
    for file in (tmp_path / "out").iterdir():
        content = file.read_bytes()
        assert RESEARCH_USE.encode() in content
        assert not any(private.encode() in content for private in (PATIENT, str(ROOT), sys.prefix))


def test_a_classifiers_description_is_enough_to_get_the_rows_of_predict(tmp_path):
    description, run = exported(model := classifier(tmp_path), tmp_path / "out")
    image, tiles, classes = Image.fromarray(smear_tiles((31, 50))[0]), description["tiles"], description["classes"]
    factor = tiles["width"] * min(1, 50 * tiles["scale"] / tiles["width"]) ** tiles["keep_size"] / 50
    cell = image.resize([round(side * factor) for side in image.size], Image.Resampling.BICUBIC)
    tile = Image.new("RGB", (tiles["width"], tiles["height"]), "white")
    tile.paste(cell, ((tile.width - cell.width) // 2, (tile.height - cell.height) // 2))
    (probabilities,) = run(np.array([tile]))["probabilities"]

    trained = load(model)
    trained.card = dataclasses.replace(trained.card, precision="fp32")  # As the export, also on a CPU with bf16.
    ((label, _, _, abnormal, *expected),) = trained.rows(next(trained.score([image])))
    assert probabilities == pytest.approx(expected, abs=1e-5)
    assert classes[(probabilities * description["label_weights"]).argmax()] == label
    assert probabilities[np.isin(classes, description["abnormal_classes"])].sum() == pytest.approx(abnormal, abs=1e-5)


@pytest.mark.parametrize(("local", "model"), [(True, "gmm"), (False, "kde")])
def test_a_one_class_model_is_exported_with_its_heat_map(tmp_path, local, model):
    _, run = exported(one_class(tmp_path, local, model), tmp_path / "out")
    heat = run(smear_tiles((64, 96)))["heat"]
    assert heat.shape == (4, 16, 24)
    assert heat.std() > 0


@pytest.mark.parametrize("model", ["kde", "ocsvm", "gmm"])
def test_the_gradient_that_grad_cam_exports_is_autograds(model):
    fitted = fit_one_class(torch.randn(200, 6), OneClassSettings(model, components=3), 0)
    features = torch.randn(20, 6, requires_grad=True)
    (expected,) = torch.autograd.grad(abnormality(features, fitted, 0.05).sum(), features)
    torch.testing.assert_close(abnormality_gradient(features, fitted, 0.05), expected)


@pytest.mark.parametrize("size", [(8, 12), (5, 7), (19, 47), (40, 1)])
def test_the_exported_pooling_is_pytorchs_for_any_grid(monkeypatch, size):
    expected = highest_within(maps := torch.randn(2, 1, 32, 48), *size)
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
    assert torch.equal(highest_within(maps, *size), expected)


def test_each_network_of_a_slide_profile_gets_a_file(tmp_path):
    result = export(slide_profile(tmp_path), tmp_path / "out", quiet=True)
    assert result.files == ["segmenter.onnx", "classifier.onnx", "crf.onnx", "model.json"]
    assert result.largest_difference < 1e-4
    description = json.loads((tmp_path / "out/model.json").read_text())
    shapes = [file["outputs"]["probabilities"]["shape"] for file in description["files"].values()]
    assert shapes == [["batch", 3, 128, 128], ["batch", 4], ["batch", 4]]
    assert description["settings"]["thresholds"] == dataclasses.asdict(Thresholds())


def test_a_network_whose_code_fixes_the_batch_takes_one_tile_at_a_time(tmp_path, monkeypatch):
    with_graphs(monkeypatch, flat=Graph(lambda tiles: (tiles.float().view(len(tiles), -1),), (16, 16), {"out": ""}))
    export(classifier(tmp_path, "ets"), tmp_path, quiet=True)
    (file,) = json.loads((tmp_path / "model.json").read_text())["files"].values()
    assert file["inputs"]["tiles"]["shape"] == [1, 16, 16, 3]


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda tiles: (tiles + 1.0 * torch.compiler.is_exporting(),), "out differs by 0.004"),
        (lambda tiles: (tiles.float() if tiles.any() else -tiles.float(),), "cannot write this model as ONNX"),
    ],
)
def test_nothing_is_written_unless_every_network_matches(tmp_path, monkeypatch, capfd, run, message):
    good = Graph(lambda tiles: (tiles.float(),), (16, 16), {"out": ""})
    with_graphs(monkeypatch, good=good, bad=dataclasses.replace(good, run=run))
    with pytest.raises(UserError, match=message):
        export(classifier(tmp_path), tmp_path / "out", quiet=True)
    assert not list((tmp_path / "out").iterdir())
    assert capfd.readouterr() == ("", "")


def test_detections_are_compared_as_sets_and_only_a_rare_swap_passes():
    expected = {"boxes": random_boxes(2, 80).numpy(), "probabilities": torch.rand(2, 80, 3).numpy()}
    expected["probabilities"][:, 70:] = 0
    found = {name: values[:, ::-1].copy() for name, values in expected.items()}
    found["boxes"][:, :10] = 999
    assert compare(expected, found).differences == {"boxes": 0, "probabilities": 0}
    found["boxes"][0, 20] += 1
    assert (compare(expected, found).detections, compare(expected, found).swapped) == (140, 1)
    found["probabilities"][1, 30] = 0
    with pytest.raises(UserError, match="2 of 140 detections differ"):
        compare(expected, found)
    found["boxes"][0, 20] = np.nan
    with pytest.raises(UserError, match="not finite"):
        compare(expected, found)


def test_a_missing_extra_is_one_message(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UserError, match=r"pip install 'cytoray\[onnx\]'"):
        export("models:/any@champion", tmp_path / "out")
