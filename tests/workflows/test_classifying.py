"""The classifiers' whole jobs and the commands around them, with real Ray, MLflow and storage."""

import csv
import json
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cytoray
from cytoray.cli.app import main
from cytoray.data.cells import cut_cells
from cytoray.data.dataset import open_dataset
from cytoray.workflows.folds import fold_datasets
from helpers import SMALL_CLASSIFIER
from slide_helpers import glass, with_cells

COLOURS = {"NILM": (120, 200, 210), "LSIL": (230, 150, 90), "HSIL": (110, 60, 160)}
SETTINGS = SMALL_CLASSIFIER | {"schedule": {"steps": 60, "batch_size": 16}}
MISFILED = {f"NILM/{name}.png" for name in ("=a", "b", "c")}


def rows_of(file):
    return list(csv.DictReader(Path(file).read_text().splitlines()))


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    """A class is a colour. Three HSIL cells lie among the normal ones."""
    folder, random = tmp_path_factory.mktemp("cells"), np.random.default_rng(0)
    names = [(f"{label}/{'x' * number}.png", label) for label in COLOURS for number in range(1, 41)]
    for name, label in names + [(name, "HSIL") for name in sorted(MISFILED)]:
        pixels = with_cells(
            glass(48, 48, random.integers(10**6)), random.integers(8, 40, (4, 2)).tolist(), 12, cytoplasm=COLOURS[label]
        )
        (folder / name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / name)
    return folder


@pytest.fixture(scope="module")
def trained(cluster, cells):
    return cytoray.train("lcc", cells, recipe="quick", settings=SETTINGS, workers=2)


def test_it_learns_and_reports_each_level(trained):
    metrics = json.loads(Path(trained.out, "metrics.json").read_text())
    assert metrics["test"]["accuracy"] > 0.85
    assert (list(metrics["test"]["levels"]), metrics["val"]["sensitivity"]) == (["finest", "binary"], 1)
    assert metrics["threshold"] <= 0.5
    assert len(rows_of(f"{trained.out}/cells.csv")) == metrics["data"]["splits"]["train"]["images"]
    figures = {file.stem for file in Path(trained.out, "figures").iterdir()}
    assert {"confusion_finest", "roc", "calibration", "t-SNE", "ICA_before", "suggestions"} <= figures


def test_predict_gives_probabilities_and_refuses_a_field(trained, cells, tmp_path):
    cytoray.predict(trained.model, cells / "LSIL", tmp_path)
    rows = rows_of(tmp_path / "predictions.csv")
    assert [row["label"] for row in rows].count("LSIL") > 36
    assert all(float(row["abnormal"]) == pytest.approx(1 - float(row["p_NILM"]), abs=1e-5) for row in rows)
    served = mlflow.pyfunc.load_model(trained.model).predict(
        pd.DataFrame({"image": [(cells / "LSIL/x.png").read_bytes()]})
    )
    assert served["p_LSIL"][0] == pytest.approx(float(rows[0]["p_LSIL"]), abs=1e-4)
    Image.new("RGB", (1280, 960)).save(tmp_path / "field.png")
    with pytest.raises(cytoray.UserError, match="one cell per image"):
        cytoray.predict(trained.model, tmp_path / "field.png", tmp_path)


def test_a_review_finds_misfiled_cells_and_its_corrected_table_goes_back_in(cells, tmp_path):
    before = {file: file.read_bytes() for file in cells.rglob("*.png")}
    result = cytoray.review(cells, tmp_path / "first", recipe="quick", settings=SETTINGS)
    table = tmp_path / "first/review.csv"
    assert {(row["image"], row["suggested"]) for row in rows_of(table)[:3]} == {(name, "HSIL") for name in MISFILED}
    assert (result.cells, (tmp_path / "first/review.html").read_text().count("<figure>")) == (
        123,
        max(12, result.suspects),
    )
    table.write_text(table.read_text().replace("noisy,NILM", "noisy,HSIL"))
    edited = table.read_bytes()
    again = cytoray.review(cells, tmp_path / "first", recipe="quick", settings=SETTINGS, labels=table)
    assert again.suspects == result.suspects - 3
    assert {(row["image"], row["label"]) for row in rows_of(table)} >= {(name, "HSIL") for name in MISFILED}
    assert [file.read_bytes() for file in (tmp_path / "first").glob("review-edited-*")] == [edited]
    assert before == {file: file.read_bytes() for file in cells.rglob("*.png")}


def test_compare_with_a_reader_at_the_level_that_the_reader_answers(trained, cells, tmp_path, capsys):
    rows = [f"{file.relative_to(cells)};Normal" for file in cells.rglob("*.png")]
    (tmp_path / "reader.csv").write_text("\n".join(["image;label", *rows, "LSIL/x.png;abnormal"]))
    with pytest.raises(SystemExit):
        main(["compare", trained.model, str(tmp_path / "reader.csv"), str(cells), "--json"])
    binary, test = json.loads(capsys.readouterr().out)["levels"]["binary"], trained.metrics["test"]
    assert (binary["cells"], binary["first"]) == (test["cells"], pytest.approx(test["binary_accuracy"]))
    assert binary["only_first"] >= 10
    assert binary["mcnemar_p"] < 0.05


@pytest.mark.slow
def test_ets_cross_validates_and_is_compared_at_the_binary_level(trained, cells):
    result = cytoray.train(
        "ets", cells, recipe="quick", settings=SETTINGS | {"level": "binary", "sequence": 2}, folds=2
    )
    folds, splits = result.metrics["cross_validation"], result.metrics["data"]["splits"]
    assert folds["cells"] == splits["train"]["images"] + splits["val"]["images"]
    assert folds["accuracy"] == pytest.approx(np.mean([fold["accuracy"] for fold in folds["folds"]]))
    assert folds["intervals"]["accuracy"][1] >= folds["accuracy"] > 0.8
    levels = cytoray.compare(trained.model, result.model, cells)["levels"]
    assert (list(levels), levels["binary"]["second"]) == (["binary"], pytest.approx(result.metrics["test"]["accuracy"]))


def test_no_fold_scores_what_the_starting_encoder_saw(cells):
    cut_cells(dataset := open_dataset(str(cells)))
    dataset.parent = "models:/encoder/1", tuple(cell.content for cell in dataset.samples[::2])
    scored = [cell.content for part in fold_datasets(dataset, 3) for cell in part.part("test")]
    assert sorted(scored) == sorted(cell.content for cell in dataset.samples[1::2])


def test_a_classifiers_options_are_refused_elsewhere(smears):
    with pytest.raises(cytoray.UserError, match="--folds is for the cell classifiers"):
        cytoray.train("pgcc", smears, recipe="quick", folds=3)
