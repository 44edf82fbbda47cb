"""Does what docs/adding-a-method.md says, to a copy of the package."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cytoray.methods import METHODS, get_method
from helpers import ROOT

BLOCKS = dict(re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/adding-a-method.md").read_text(), re.M | re.S))
COLOURS = {"NILM": (120, 200, 210), "HSIL": (110, 60, 160)}
SMALL = (
    " --set backbone.name=test_convnext --set backbone.weights=random --set precision=fp32 --set size=32"
    " --set schedule.steps=30 --set schedule.batch_size=8"
)
# One process and one cluster for all commands, since starting them takes most of the time.
RUN_COMMANDS = """
import sys
from cytoray.cli.app import app
from cytoray.cluster.connection import connected

with connected():
    for command in sys.argv[1:]:
        app(command.split()[1:], standalone_mode=False)
"""


def test_the_page_needs_under_100_lines():
    assert (BLOCKS["python"] + BLOCKS["text"]).count("\n") < 100


@pytest.mark.parametrize("name", METHODS)
def test_each_method_provides_what_the_page_asks_for(name):
    method = get_method(name)
    assert (method.name, set(method.recipes)) == (name, {"quick", "best", "large", "paper"})
    assert all(recipe.backbone and recipe.operating for recipe in method.recipes.values())


@pytest.mark.slow
def test_the_pages_method_trains_registers_predicts_and_is_tuned(tmp_path):
    methods = shutil.copytree(ROOT / "platform", tmp_path / "platform") / "cytoray/methods"
    (methods / "cosine").mkdir()
    (methods / "cosine/__init__.py").touch()
    (methods / "cosine/method.py").write_text(BLOCKS["python"])
    listing = methods / "__init__.py"
    listing.write_text(listing.read_text().replace("METHODS = {\n", "METHODS = {\n" + BLOCKS["text"]))
    (tmp_path / "margin.yaml").write_text(BLOCKS["yaml"])
    random = np.random.default_rng(0)
    for label, colour in COLOURS.items():
        (tmp_path / "cells" / label).mkdir(parents=True)
        for number in range(1, 16):
            pixels = colour + random.integers(-40, 40, (32, 32, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "cells" / label / f"{'x' * number}.png")

    commands = [line + SMALL * ("--recipe" in line) for line in BLOCKS["sh"].splitlines()]
    variables = os.environ | {"PYTHONPATH": str(tmp_path / "platform"), "CYTORAY_HOME": str(tmp_path / "home")}
    subprocess.run([sys.executable, "-c", RUN_COMMANDS, *commands], cwd=tmp_path, env=variables, check=True)

    metrics = json.loads((tmp_path / "trained/metrics.json").read_text())
    assert (metrics["model"], metrics["test"]["accuracy"]) == ("models:/cosine/1", 1)
    assert "Cosine classifier" in (tmp_path / "trained/report.html").read_text()
    predicted = pd.read_csv(tmp_path / "predicted/predictions.csv")
    assert predicted.label.tolist() == ["HSIL"] * 15 + ["NILM"] * 15
    campaign = json.loads((tmp_path / "tuned/campaign.json").read_text())
    assert (campaign["model"], campaign["trials"]["finished"]) == ("models:/cosine/2", 2)
