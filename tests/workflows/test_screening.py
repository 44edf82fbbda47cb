"""DA-SimCLR's whole job, with real Ray, MLflow and storage."""

import csv
import json
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import cytoray
from cytoray.cluster.trainer import run_on_workers
from cytoray.cluster.workers import node_resources, size_workers
from cytoray.methods import get_method
from cytoray.methods.backbones import encoder_weights
from cytoray.methods.dasimclr.task import Pretraining, PretrainSettings
from cytoray.recipes import override
from cytoray.tracking import server
from cytoray.training import collectives
from cytoray.training.stages import read_weights
from cytoray.training.stepper import Stepper
from cytoray.training.task import Runtime
from helpers import CPU, SMALL_ENCODER, TINY, prepare
from slide_helpers import glass, with_cells, write_lab

SMALL = SMALL_ENCODER | {"schedule": {"steps": 20, "batch_size": 5}, "one_class.references": 1000}


def write_tiles(folder, kinds=("normal", "abnormal"), count=30):
    """Abnormal tiles have one large, dark nucleus among the cells."""
    for kind in kinds:
        (folder / kind).mkdir(parents=True)
        for number in range(count):
            spots = np.random.default_rng([number, len(kind)]).integers(14, 82, (4, 2)).tolist()
            pixels = with_cells(glass(96, 96, number), spots, 20)
            pixels = with_cells(pixels, spots[:1] * (kind == "abnormal"), 13, *[(30, 20, 60)] * 2)
            Image.fromarray(pixels).save(folder / kind / f"{'x' * (number + 1)}.png")
    return folder


def train(data, name, settings=None, **options):
    return cytoray.train("dasimclr", data, recipe="quick", settings=SMALL | (settings or {}), name=name, **options)


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    return write_tiles(tmp_path_factory.mktemp("tiles"))


@pytest.fixture(scope="module")
def trained(cluster, tiles):
    return train(tiles, "folders", workers=2)


def test_two_workers_give_the_loss_and_gradients_of_one_on_the_joined_batch(cluster, smears, tmp_path):
    """Five tiles, so that the shares differ. With plain SGD at rate 1, the step is the gradient."""
    sgd = {"optimizer": "sgd", "learning_rate": 1, "backbone_rate": 1, "weight_decay": 0, "warmup": 0}
    recipe = override(override(get_method("dasimclr").recipes["quick"], SMALL), {"schedule": sgd})
    settings, start = (
        PretrainSettings(recipe.backbone, recipe.contrast, recipe.view, 5),
        encoder_weights(recipe.backbone, 0),
    )
    start = {name: value + 0.5 * (value.ndim == 1 and name.endswith("weight")) for name, value in start.items()}
    views = torch.rand(5, 3, 2, 3, 32, 32, generator=torch.Generator().manual_seed(0))

    def step(*_):
        torch.manual_seed(0)
        task = Pretraining(settings, start).train()
        before = {name: value.clone() for name, value in task.state_dict().items()}
        own = views[collectives.rank() :: collectives.world_size()]
        loss = Stepper(task, recipe.schedule, 10**6, Runtime(), CPU)({"views": own})[0]["contrast"]
        return collectives.summed(loss), {name: value - before[name] for name, value in task.state_dict().items()}

    two = size_workers([{"CPU": node["CPU"]} for node in node_resources()], 2, batch_size=5)
    alone, together = step(), run_on_workers(step, prepare(smears, tmp_path)[1].store, two, lambda _: None)
    assert min(change.abs().max() for name, change in alone[1].items() if "conv" in name and change.ndim == 4) > 0.005
    torch.testing.assert_close(together, alone, atol=5e-4, rtol=1e-3)


def test_it_learns_from_normal_tiles_alone_and_reports_everything(trained):
    metrics = trained.metrics
    assert metrics["data"]["splits"]["train"]["labels"].keys() == {"normal"}
    assert metrics["test"]["auc"] > 0.9
    assert metrics["folds"]["models"].keys() == {"kde", "ocsvm", "gmm", "kmeans", "mlp"}
    assert metrics["slides"]["models"].keys() == {"highest_tile", "mean", "max"}
    assert metrics["folds"]["abnormal"] == metrics["val"]["abnormal"] + metrics["test"]["abnormal"]
    assert {"roc", "t-SNE", "loss", "heat-map-1"} <= {file.stem for file in Path(trained.out, "figures").iterdir()}
    assert json.loads(Path(trained.out, "metrics.json").read_text())["test"] == metrics["test"]


def test_predict_mlflow_and_evaluate_agree_with_training(trained, tiles, tmp_path):
    result = cytoray.predict(trained.model, tiles, tmp_path)
    rows = list(csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines()))
    scores = {row["image"]: float(row["score"]) for row in rows}
    assert len(rows) == len(scores) == len(result.flagged) == 60
    assert all(
        (row["label"] == "abnormal") == (float(row["score"]) > trained.metrics["threshold"] - 1e-6) for row in rows
    )
    for row in csv.DictReader(Path(trained.out, "slide_scores.csv").read_text().splitlines()):
        assert float(row["highest_tile"]) == pytest.approx(scores[row["image"]], abs=1e-4)
    images = pd.DataFrame({"image": [(tiles / rows[0]["image"]).read_bytes()]})
    assert mlflow.pyfunc.load_model(trained.model).predict(images)["score"].tolist() == [float(rows[0]["score"])]
    again = cytoray.evaluate(trained.model, tiles, against=trained.model, out=tmp_path).metrics
    assert (again["test"]["normal"], again["against"]["mcnemar_p"]) == (trained.metrics["test"]["normal"], 1)


@pytest.mark.slow
def test_with_normal_tiles_only_the_threshold_comes_from_specificity(tmp_path):
    data = write_tiles(tmp_path / "data", ["normal"], 60)
    result = train(data, "normal-only", {"pretrain": False, "operating.specificity": 0.7})
    assert (result.metrics["test"]["auc"], result.metrics["stages"]) == (None, [])
    assert 0.7 <= result.metrics["val"]["specificity"] < 0.9
    assert "specificity of 70%" in Path(result.out, "report.html").read_text()


def test_images_that_nothing_calls_normal_are_refused(tmp_path):
    shutil.move(write_tiles(tmp_path, ["normal"], 9) / "normal", tmp_path / "ward")
    with pytest.raises(cytoray.UserError, match="does not say which images are normal"):
        train(tmp_path, "refused")


@pytest.mark.slow
def test_the_one_class_search_trains_one_encoder(trained, tiles):
    result = cytoray.tune("dasimclr_one_class", tiles, recipe="quick", settings=SMALL, trials=5, name="folders")
    assert [(trial.state, tuple(trial.reused)) for trial in result.trials] == [("finished", ("pretrain",))] * 5
    assert len({trial.values.get("one_class.model") for trial in result.trials}) > 1
    assert "scores" in result.summary["champion"]


@pytest.mark.slow
def test_a_detector_starts_from_an_encoder_of_slides_and_is_not_tested_on_what_that_saw(tmp_path):
    lab = write_lab(tmp_path / "lab", slides=24)
    parent = train(lab, "encoder", hold_out="site=north")
    slides = list(csv.DictReader(Path(parent.out, "slide_scores.csv").read_text().splitlines()))
    assert len(slides) == parent.metrics["val"]["groups"] + parent.metrics["test"]["groups"]
    header, *rows = (lab / "manifest.csv").read_text().splitlines()
    sides = ["val"] * 2 + ["test"] * 6 + [""] * 16
    (lab / "manifest.csv").write_text("\n".join([f"{header},split", *map(",".join, zip(rows, sides, strict=True))]))
    settings = TINY | {"backbone.weights": "models:/encoder@champion"}
    child = cytoray.train("pgcc", lab, recipe="quick", settings=settings, name="child")
    assert server.connect().get_run(child.metrics["run"]).data.tags["encoder"] == parent.model
    assert "(#/models/encoder/versions/1)" in server.connect().get_model_version("child", "1").description
    assert any("the starting encoder was trained on them" in note for note in child.metrics["notes"])
    seen, card = set(cytoray.load(parent.model).card.trained_on), cytoray.load(child.model).card
    assert seen <= set(card.trained_on)
    assert seen.isdisjoint(card.validated_on)
    assert cytoray.evaluate(child.model, lab).metrics["test"]["groups"] == child.metrics["test"]["groups"]
    recipe = Path(child.out, "recipe.yaml")
    encoder = read_weights(next(line.split()[1] for line in recipe.read_text().splitlines() if ".safetensors" in line))
    starts = [read_weights(str(file)) for file in Path(child.out).parents[1].glob("weights/*")]
    assert any(torch.equal(start.get("conv1.0.weight", torch.zeros(0)), encoder["conv1.0.weight"]) for start in starts)
