"""A lab's round: train the slide profile, fit its grades, screen, label, and train again."""

import csv
import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from PIL import Image

import cytoray
from cytoray.cli.app import main
from cytoray.data.dataset import Reading
from cytoray.methods import get_method
from cytoray.tracking import server
from cytoray.workflows import inputs
from cytoray.workflows.progress import Display
from helpers import ROOT, SMALL_PROFILE
from slide_helpers import DARK, RADIUS, glass, smear, with_cells, write_diagnosed, write_outlined_fields, write_slide

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fields(tmp_path_factory):
    return write_outlined_fields(tmp_path_factory.mktemp("fields"))


@pytest.fixture(scope="module")
def fitted_to(tmp_path_factory):
    return write_diagnosed(tmp_path_factory.mktemp("fitted"), 100)


@pytest.fixture(scope="module")
def trained(cluster, fields, fitted_to):
    return cytoray.train(
        "slide-profile", fields, recipe="quick", settings=SMALL_PROFILE, slides=fitted_to, name="profile"
    )


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = write_diagnosed(tmp_path_factory.mktemp("lab"), 200)
    write_slide(folder / "s0.tif", smear(200, (900, 620), 1)[0])  # Declared negative, with a false alarm.
    write_slide(folder / "=1+<b>sparse.tif", with_cells(glass(700, 700), [(300, 300), (512, 400)], RADIUS, **DARK))
    write_slide(folder / "empty.tif", glass(700, 700))
    write_slide(folder / "no scale.tif", glass(300, 300), mpp=None)
    content = bytearray(write_slide(folder / "damaged.tif", smear(9, (900, 620), 0)[0], levels=(1,)).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 2000] = bytes(2000)
    (folder / "damaged.tif").write_bytes(content)
    return folder


@pytest.fixture(scope="module")
def screened(trained, lab):
    return cytoray.screen(trained.model, lab, lab / "out", min_cells=10, workers=2)


def test_training_learns_every_stage_and_fits_the_grades(trained):
    metrics = trained.metrics
    assert [stage["name"] for stage in metrics["stages"]] == ["segmenter", "classifier", "calibration", "crf"]
    assert metrics["segmentation"]["test"]["dice_nucleus"] > 0.7
    assert (metrics["test"]["nuclei_found"], metrics["test"]["auc"]) == (1, 1)
    cut_offs = metrics["grades"]["val"]["cut_offs"]
    assert [(row["positive"], row["sensitivity"], row["specificity"]) for row in cut_offs.values()] == [(2, 1, 1)] * 3
    assert all(text in Path(trained.out, "report.html").read_text() for text in ("Without the CRF", "HSIL+", "Dice"))


def test_the_worklist_calls_no_slide_negative_that_was_not_judged(screened):
    assert [(slide.slide, slide.status, slide.grade, slide.flagged) for slide in screened.slides] == [
        ("s3.tif", "screened", "HSIL+", 5),
        ("s2.tif", "screened", "HSIL+", 3),
        ("=1+<b>sparse.tif", "inadequate", "HSIL+", 2),
        ("s0.tif", "screened", "HSIL+", 1),
        ("damaged.tif", "unreadable", None, 0),
        ("empty.tif", "inadequate", None, 0),
        ("no scale.tif", "unreadable", None, 0),
        ("s1.tif", "screened", "NILM", 0),
    ]
    rows = list(csv.DictReader(Path(screened.out, "worklist.csv").read_text().splitlines()))
    assert (rows[2]["slide"], rows[0]["HSIL"], rows[0]["NILM"]) == ("'=1+<b>sparse.tif", "5", "49")
    assert all(row["flagged"] == "" and row["problem"] for row in rows if row["status"] == "unreadable")


def test_screening_finds_what_predict_and_mlflow_find(trained, screened, tmp_path):
    slide = next(each for each in screened.slides if each.slide == "s0.tif")
    folder, (pixels, centres) = Path(screened.out, slide.folder), smear(200, (900, 620), 1)
    found = pd.read_parquet(folder / "findings.parquet")
    pd.testing.assert_frame_equal(found, pd.read_csv(folder / "findings.csv"), check_dtype=False)
    assert len(found) == len(centres)
    assert found.loc[0, ["x0", "y0"]].to_numpy(float) + 22.5 == pytest.approx(centres[0], abs=3)
    assert len(json.loads((folder / "findings.geojson").read_text())["features"]) == 1

    Image.fromarray(pixels).save(tmp_path / "a.png")
    cytoray.predict(trained.model, tmp_path / "a.png", tmp_path / "out")
    server.connect()
    served = mlflow.pyfunc.load_model(trained.model).predict(
        pd.DataFrame({"image": [(tmp_path / "a.png").read_bytes()]})
    )
    for other in (pd.read_csv(tmp_path / "out" / "predictions.csv"), served):
        tables = (table.sort_values(["x0", "y0"], ignore_index=True)[list(found)] for table in (found, other))
        pd.testing.assert_frame_equal(*tables, check_dtype=False, atol=0.01)


def test_it_carries_on_per_slide_keeps_a_readers_labels_and_gives_the_same_on_one_worker(
    trained, lab, screened, capsys
):
    out = shutil.copytree(screened.out, lab.with_name(f"{lab.name}-again"))
    (out / screened.slides[0].folder / "profile.json").unlink()
    (mine := out / screened.slides[0].folder / "notes.txt").write_text("mine")
    (out / "uncertain.csv").write_text(edited := (out / "uncertain.csv").read_text().replace(",,", ",HSIL,", 1))
    with pytest.raises(SystemExit, match="2"):
        main(["screen", trained.model, str(lab), "--out", str(out), "--min-cells", "10", "--workers", "1"])
    shown = capsys.readouterr()
    assert "(5 done already)" in shown.out
    assert "2 of the slides could not be read" in shown.err
    for name in ("worklist.csv", f"{screened.slides[0].folder}/findings.csv"):
        tables = (pd.read_csv(Path(folder, name)) for folder in (out, screened.out))
        pd.testing.assert_frame_equal(*tables, atol=1e-3)
    assert [file.read_text() for file in out.glob("*-edited-*")] == [edited]
    assert mine.exists()


def test_a_small_job_without_a_cluster_gives_the_same_in_its_own_process(trained, lab, screened, tmp_path):
    command = [sys.executable, ROOT / "jobs" / "screen.py", trained.model, lab, "--out", tmp_path, "--min-cells", "10"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "Starting Ray" in done.stderr, "Traceback" in done.stderr) == (2, False, False)
    tables = (pd.read_csv(Path(folder, "worklist.csv")) for folder in (tmp_path, screened.out))
    pd.testing.assert_frame_equal(*tables, atol=1e-3)


def test_evaluate_judges_grades_on_slides_that_did_not_fit_them(trained, fitted_to, tmp_path):
    with pytest.raises(cytoray.UserError, match="trained or validated on every group"):
        cytoray.evaluate(trained.model, fitted_to)
    lab = write_diagnosed(tmp_path / "lab", 300)
    write_slide(lab / "s2.tif", glass(700, 700))
    with pytest.raises(cytoray.UserError, match="--min-cells must be 0 or more"):
        cytoray.evaluate(trained.model, lab, min_cells=-1)
    result = cytoray.evaluate(trained.model, lab, out=tmp_path / "out", min_cells=10)
    summary = result.metrics["grades"]["test"]
    assert (summary["slides"], summary["inadequate"]) == (3, {"slides": 1, "abnormal": 1})
    row = summary["cut_offs"]["HSIL+"]
    assert (row["sensitivity"], row["specificity"], row["intervals"]["sensitivity"]) == (
        1,
        1,
        pytest.approx([0.025, 1]),
    )
    assert "1 inadequate slides, 1 of them abnormal" in (tmp_path / "out" / "report.html").read_text()


def test_mined_cells_join_training_and_no_other_split(fields, fitted_to, lab, screened, home, tmp_path):
    uncertain = pd.read_csv(Path(screened.out, "uncertain.csv"), dtype=str)
    uncertain.loc[uncertain.slide.str.endswith("s3.tif"), "label"] = "hsil"
    uncertain.to_csv(tmp_path / "uncertain.csv", index=False)
    extras = inputs.Extras(add=[tmp_path / "uncertain.csv", Path(screened.out, "hard-negatives.csv")], slides=lab)

    def split(extras):
        return inputs.split_data(
            get_method("slide-profile"), None, fields, str(home), Reading(), None, extras, ExitStack(), Display(True)
        )

    before, after = split(inputs.Extras()), split(extras)
    gained = {name: after.class_counts("train")[name] - count for name, count in before.class_counts("train").items()}
    assert gained == {"NILM": 1, "HSIL": 24}
    assert after.fingerprint(["val", "test"]) == before.fingerprint(["val", "test"])
    assert [sample.name for sample in after.slides.samples] == ["s1.tif", "s2.tif"]


def test_export_writes_each_network(trained, tmp_path):
    result = cytoray.export(trained.model, tmp_path)
    assert set(result.files) == {"segmenter.onnx", "classifier.onnx", "crf.onnx", "model.json"}


def test_mistakes_are_refused_with_their_remedy(trained, fields, lab, tmp_path):
    with pytest.raises(cytoray.UserError, match="holds the slide"):
        cytoray.screen(trained.model, lab, lab.parent)
    with pytest.raises(cytoray.UserError, match="holds no slide"):
        cytoray.screen(trained.model, tmp_path, tmp_path / "out")
    with pytest.raises(cytoray.UserError, match="--masks is for slide-profile"):
        cytoray.train("pgcc", fields, recipe="quick", masks="synthetic")
    boxed = shutil.copytree(fields, tmp_path / "boxed")
    (boxed / "labels.json").write_text((fields / "labels.json").read_text().replace('"nuclei"', '"unused"'))
    with pytest.raises(cytoray.UserError, match=r"outlines no nucleus.*Pass --masks"):
        cytoray.train("slide-profile", boxed, recipe="quick", settings=SMALL_PROFILE)
