"""The whole job, with real MLflow and storage, and then each use of the model that it registers."""

import base64
import csv
import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cytoray
from browsing import free_port, mlflow_page, serving
from cytoray.data.dataset import open_dataset
from cytoray.data.splits import assign_splits
from cytoray.evaluation.detection import Evaluation
from cytoray.evaluation.matching import LabelledBoxes, overlaps
from cytoray.reports.model_card import LONGEST, Links, model_card
from cytoray.tracking import server
from cytoray.workflows.champion import challenge
from helpers import SHARED, TINY, needs_shared

LEARNING = {"phase_one.steps": 120, "phase_two.steps": 60, "view.crop": 128}
MODEL = "models:/pgcc-synthetic/1"

FRESH_PROCESS = """
import sys, pathlib
sys.modules["ray"] = None
import mlflow, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
images = pandas.DataFrame({"image": [pathlib.Path(name).read_bytes() for name in sys.argv[2:]]})
print(model.predict(images).to_json(orient="records"))
print(sys.modules["cytoray"].__file__)
"""


@pytest.fixture(scope="module")
def trained(smears):
    return cytoray.train("pgcc", smears, recipe="quick", settings=LEARNING)


@pytest.fixture(scope="module")
def dataset(trained, smears, home):
    dataset = open_dataset(str(smears))
    assign_splits(dataset, f"{home}/splits")
    return dataset


def rows_of(result, name="predictions.csv"):
    return list(csv.DictReader(Path(result.out, name).read_text().splitlines()))


def boxes_of(rows):
    return np.array([[float(row[edge]) for edge in ("x0", "y0", "x1", "y1")] for row in rows]).reshape(-1, 4)


def test_the_model_learns_and_the_run_holds_everything(trained):
    assert trained.metrics["test"]["ap50_any"] > 0.5
    assert (trained.model, trained.champion) == (MODEL, True)
    assert json.loads(Path(trained.out, "metrics.json").read_text())["test"] == trained.metrics["test"]
    assert "SYNTHETIC DATA" in Path(trained.out, "report.html").read_text()
    client, run_id = server.connect(), trained.metrics["run"]
    run = client.get_run(run_id)
    assert run.info.status == "FINISHED"
    assert run.data.params["phase_one.steps"] == "120"
    assert {"code.version", "code.hash", "data.fingerprint", "stage.groups"} <= run.data.tags.keys()
    assert run.data.metrics["test_ap"] == trained.metrics["test"]["ap"]
    assert run.data.metrics["fusion/images_per_second"] > 0
    losses = [metric.value for metric in client.get_metric_history(run_id, "groups/loss")]
    assert len(losses) == 12
    assert losses[-1] < losses[0]
    figures = {Path(entry.path).stem for entry in client.list_artifacts(run_id, "figures")}
    assert {"precision_recall", "froc", "confusion", "detections-1"} <= figures


def test_a_fresh_process_without_ray_predicts_what_the_trained_model_did(trained, dataset, tmp_path):
    samples, classes = dataset.part("test"), list(trained.metrics["test"]["classes"])
    server.connect()
    command = [sys.executable, "-c", FRESH_PROCESS, MODEL, *(sample.uri for sample in samples)]
    printed, package = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert "/code/cytoray/" in package

    def findings(image, most_rank):
        rows = [row for row in json.loads(printed) if row["image"] == image and row["rank"] <= most_rank]
        labels = np.array([classes.index(row["label"]) for row in rows], int)
        return LabelledBoxes(boxes_of(rows), labels, np.array([row["score"] for row in rows]))

    labels, cells = ([findings(image, most) for image in range(len(samples))] for most in (len(classes), 1))
    again = Evaluation(samples, classes, labels, cells).headline()
    assert again == pytest.approx({name: trained.metrics["test"][name] for name in again}, abs=2e-3)
    flagged = sum(row["flagged"] for row in json.loads(printed))
    assert flagged == trained.metrics["test"]["tp"] + trained.metrics["test"]["fp"]


def test_mlflow_serves_the_model_for_an_image(trained, dataset):
    image, port = Path(dataset.part("test")[0].uri), free_port()
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", MODEL, "--env-manager=local", f"--port={port}"]
    variables = {"MLFLOW_TRACKING_URI": server.tracking_uri()}
    variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    body = {"dataframe_records": [{"image": base64.b64encode(image.read_bytes()).decode()}], "params": {"mpp": 0.5}}
    with serving(command, os.environ | variables, port) as address:
        sent = urllib.request.Request(
            f"{address}/invocations", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(sent) as answer:
            served = json.load(answer)["predictions"]
    model = cytoray.load(MODEL)
    rows = model.rows(next(model.score([Image.open(image)])))
    assert served[0]["label"] == rows[0].label
    assert [row["score"] for row in served[:5]] == pytest.approx([row.score for row in rows[:5]], abs=1e-3)


def test_a_card_stays_within_what_mlflow_stores(trained):
    card = model_card(cytoray.load(MODEL).card, trained.metrics, Links("#", "#", None), ["<" * 900] * 40)
    assert len(card) <= LONGEST
    assert "### Limits" in card
    assert card.endswith("The report has the rest.")


def test_in_a_browser_the_card_leads_to_the_run_its_data_curves_and_pictures(trained, smears):
    client = server.connect()
    written = client.get_model_version("pgcc-synthetic", "1").description
    markup = "<img src=x> *a* [b](c) `d` | www.e.f :smile:"
    other = model_card(
        dataclasses.replace(cytoray.load(MODEL).card, classes=(markup,)), trained.metrics, Links("#", "#", None), []
    )
    with mlflow_page() as (page, expect):
        client.update_registered_model("pgcc-synthetic", other)
        page.goto("/#/models/pgcc-synthetic")
        expect(page.get_by_text(f"Classes: {markup}.")).to_be_attached()

        page.goto("/#/models/pgcc-synthetic/versions/1")
        expect(page.get_by_role("heading", name="Version 1")).to_be_visible()
        expect(page.get_by_role("row", name="AP50, any class")).to_contain_text(
            f"{trained.metrics['test']['ap50_any']:.3f} ("
        )
        expect(page.get_by_text("SYNTHETIC DATA")).to_be_visible()
        expect(page.get_by_text("Inputs (1)")).to_be_visible()
        run = page.get_by_role("link", name=str(smears)).get_attribute("href")
        report = page.get_by_role("link", name="report", exact=True).get_attribute("href")
        assert f"[run]({run})" in written

        page.goto(f"/{run}")
        expect(page.get_by_text("quick on synthetic").first).to_be_visible()
        expect(page.get_by_text(re.compile(r"synthetic \(\w+\)")).first).to_be_visible()
        page.get_by_role("tab", name="Model metrics").click()
        expect(page.locator(".js-plotly-plot .scatterlayer .js-line").first).to_be_attached()
        page.goto(f"/{report}")
        expect(page.frame_locator("iframe").first.get_by_role("img").first).to_be_visible()
        page.get_by_text("figures", exact=True).click()
        page.get_by_text("detections-1.jpg", exact=True).click()
        expect(page.locator("img[src^='blob:']").first).to_be_visible()


def test_evaluate_leaves_out_what_the_model_has_seen(trained, smears, tmp_path):
    result = cytoray.evaluate("models:/pgcc-synthetic@champion", smears, out=tmp_path, against=MODEL)
    assert result.metrics["test"]["images"] == trained.metrics["test"]["images"]
    assert result.metrics["test"]["ap"] == pytest.approx(trained.metrics["test"]["ap"], abs=1e-4)
    assert result.metrics["against"]["mcnemar_p"] == 1
    assert "that the model was trained on" in (tmp_path / "report.html").read_text()


def test_predict_walks_a_tree_and_never_hides_a_broken_image(trained, dataset, tmp_path):
    source = Path(dataset.part("test")[0].uri)
    (tmp_path / "in/=ward 1").mkdir(parents=True)
    shutil.copy(source, tmp_path / "in/=ward 1/A.JPG")
    (tmp_path / "in/cut.jpg").write_bytes(source.read_bytes()[:3000])
    Image.new("L", (3, 2), 255).save(tmp_path / "in/speck.png")
    result = cytoray.predict(MODEL, tmp_path / "in", tmp_path / "out")
    assert (list(result.flagged), list(result.unreadable)) == (["=ward 1/A.JPG", "speck.png"], ["cut.jpg"])
    assert rows_of(result)[0]["image"] == "'=ward 1/A.JPG"
    assert [bool(row["problem"]) for row in rows_of(result, "images.csv")] == [False, True, False]
    assert any("0.5 µm per pixel" in note for note in result.notes)


def test_a_large_image_at_another_scale_gives_the_cells_in_its_own_pixels(trained, dataset, tmp_path):
    samples = dataset.part("train")[:9]
    mosaic, truth = Image.new("RGB", (3 * 480, 3 * 384)), []
    for number, sample in enumerate(samples):
        corner = (number % 3 * 480, number // 3 * 384)
        mosaic.paste(Image.open(sample.uri), corner)
        truth += [2 * np.add(cell.box, corner * 2) for cell in sample.cells if cell.label != "NILM"]
    mosaic.resize((6 * 480, 6 * 384)).save(tmp_path / "large.jpg", quality=95)
    rows = rows_of(cytoray.predict(MODEL, tmp_path / "large.jpg", tmp_path / "out", mpp=0.25))
    found = boxes_of([row for row in rows if row["flagged"] == "True"])
    assert (overlaps(np.array(truth), found).max(1) >= 0.5).mean() > 0.6
    assert np.triu(overlaps(found, found), 1).max() < 0.75


def test_a_worse_model_does_not_become_champion_unless_promoted(trained, smears, dataset):
    worse = cytoray.train("pgcc", smears, recipe="quick", settings=TINY)
    assert not worse.champion
    assert "Version 1 stays champion" in worse.verdict
    assert [version.aliases for version in cytoray.models("pgcc-synthetic")] == [(), ("champion",)]
    good = cytoray.load(MODEL)
    found = list(good.score_samples(dataset.part("val"), None))
    assert challenge(cytoray.load(worse.model), good.card, dataset, found)[0]
    for sample in dataset.samples:
        sample.split = {"train": "val", "val": "train", "test": "test"}[sample.split]
    assert challenge(good, good.card, dataset, [])[1].startswith("fewer than 2 validation groups")
    for sample in dataset.samples:
        sample.split = {"train": "val", "val": "train", "test": "test"}[sample.split]
    cytoray.promote("pgcc-synthetic", 2)
    assert [version.aliases for version in cytoray.models("pgcc-synthetic")] == [("champion",), ()]
    cytoray.promote("pgcc-synthetic", 1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("models:/pgcc-syntetic@champion", "Did you mean pgcc-synthetic"),
        ("models:/pgcc-synthetic/77", "Cannot load"),
        ("weights.pkl", "not a cytoray model"),
    ],
)
def test_a_wrong_model_is_explained(trained, model, message):
    with pytest.raises(cytoray.UserError, match=message):
        cytoray.load(model)


@pytest.mark.slow
@needs_shared
def test_bccd_trains(tmp_path):
    """On every sixth image, since scoring them all takes minutes."""
    for file in sorted((SHARED / "bccd/Annotations").iterdir())[::6]:
        shutil.copy(file, tmp_path)
        shutil.copy(SHARED / f"bccd/JPEGImages/{file.stem}.jpg", tmp_path)
    result = cytoray.train("pgcc", tmp_path, recipe="quick", settings=LEARNING, name="blood")
    assert result.metrics["heads"] == ["other"]
    assert set(result.metrics["test"]["classes"]) == {"Platelets", "RBC", "WBC"}
    assert result.metrics["test"]["ap50_any"] > 0.4
