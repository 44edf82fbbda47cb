import json
import subprocess
import sys

import pytest
import ray

from cytoray.cli.app import main
from helpers import ROOT, write_coco


def run(arguments, capsys):
    with pytest.raises(SystemExit) as ended:
        main([str(argument) for argument in arguments])
    return ended.value.code, *capsys.readouterr()


@pytest.fixture
def data(tmp_path):
    write_coco(tmp_path / "data", [["LSIL", "HSIL"]] * 10)
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--data", "nowhere"], "nowhere does not exist"),
        (["--epochs", "3"], "No such option"),
        (["--set", "ccsf=false"], "Did you mean ccfs"),
        (["--recipe", "quik"], "Did you mean quick"),
        (["--recipe", "paper"], "no examples of ASC-US, ASC-H, SCC"),
        (["--set", "backbone.name=resnet19"], "timm has no model"),
        (["--workers", "0"], "--workers must be from 1"),
        (["--name", "a/b"], "use only letters"),
        (["--mpp", "250"], "a 40× scan has about 0.25"),
        (["--out", f"{__file__}/out"], "Cannot write"),
    ],
)
def test_a_mistake_gets_one_message_before_ray_starts(options, message, data, capsys, monkeypatch):
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    status, out, err = run(["pgcc", "--data", data, *options], capsys)
    assert (status, out, err.count("Error:")) == (2, "", 1)
    assert message in err.splitlines()[-1]


def test_a_declared_class_without_examples_is_named_before_ray_starts(tmp_path, capsys, monkeypatch):
    write_coco(tmp_path, [["LSIL"]] * 10, classes=["LSIL", "SCC"])
    monkeypatch.setattr("cytoray.tracking.server.connect", sys.exit)  # Comes before Ray, and before any training.
    _, _, err = run(["pgcc", "--data", tmp_path, "--set", "backbone.weights=random"], capsys)
    assert err.count("No examples of SCC") == 1


def test_a_truncated_image_is_named_by_training_and_by_inspect(data, capsys):
    image = data / "field 3.png"
    image.write_bytes(image.read_bytes()[:4000])
    status, _, err = run(["pgcc", "--data", data], capsys)
    assert status == 2
    assert f"Error: {image} is damaged" in err
    status, out, _ = run(["inspect", data, "--json"], capsys)
    found = json.loads(out)
    assert (status, found["images"], found["objects"], found["classes"]) == (0, 10, 20, {"LSIL": 10, "HSIL": 10})
    assert len(found["problems"]) == 1


@pytest.mark.parametrize("command", [[ROOT / "jobs/pgcc.py", "--help"], ["-m", "cytoray", "inspect", "."]])
def test_help_and_inspect_import_nothing_heavy(command, data):
    done = subprocess.run([sys.executable, "-X", "importtime", *command], cwd=data, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "typer" in imported
    assert not imported & {"torch", "ray", "mlflow"}


def test_a_model_is_looked_up_in_another_process_whose_message_comes_back(data, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "cytoray", "predict", "models:/absent@champion", data]
    done = subprocess.run([*command, "--out", tmp_path / "out"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "has no model absent" in done.stderr.splitlines()[-1]
    assert "| mlflow" not in done.stderr
