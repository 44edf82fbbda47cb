"""`ablate`, with real MLflow and storage."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cytoray
from cytoray.cli.app import main
from cytoray.methods import METHODS, get_method
from cytoray.recipes import override
from cytoray.tracking import server
from cytoray.workflows import ablation
from helpers import SMALL_CLASSIFIER
from slide_helpers import glass, with_cells

SETTINGS = SMALL_CLASSIFIER | {"schedule": {"steps": 10, "batch_size": 8}}


@pytest.mark.parametrize("recipe", ["quick", "paper"])
@pytest.mark.parametrize("name", METHODS)
def test_each_row_is_a_sound_recipe_of_its_own(name, recipe):
    method = get_method(name)
    full, rows, _ = ablation.choose_rows(method, method.recipes[recipe], ())
    recipes = [override(full, changes) for changes in rows.values()]
    assert full == recipes[0] == method.recipes[recipe]
    assert len(set(map(repr, recipes))) == len(recipes) > 1
    assert [each.check() for each in recipes] == [None] * len(recipes)


def test_pgcc_has_the_rows_of_table_5_whatever_the_recipe_switches_off():
    method = get_method("pgcc")
    full, rows, notes = ablation.choose_rows(method, override(method.recipes["quick"], {"ccfs": False}), ())
    recipes = {row: override(full, changes) for row, changes in rows.items()}
    having = ["".join(row for row in sorted(rows) if getattr(recipes[row], on)) for on in ("cbcd", "cellsgd", "ccfs")]
    assert having == ["BEGH", "CEFH", "DFGH"]
    assert notes == ["Row H is the full method, and so has ccfs=true."]


def test_an_unknown_row_is_one_message(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["ablate", "ets", "--recipe=quick", "--row=Z"])
    assert "no row Z. Choose from: full, no-ets." in capsys.readouterr().err


def test_an_interrupted_table_carries_on_in_the_same_runs_and_registers_nothing(tmp_path, monkeypatch):
    for label, colour in {"NILM": (120, 200, 210), "HSIL": (110, 60, 160)}.items():
        (folder := tmp_path / "cells" / label).mkdir(parents=True)
        for number in range(1, 25):
            spots = np.random.default_rng(number).integers(8, 40, (4, 2)).tolist()
            pixels = with_cells(glass(48, 48, number), spots, 12, cytoplasm=colour)
            Image.fromarray(pixels).save(folder / f"{'x' * number}.png")

    def ablate(out):
        options = {"recipe": "quick", "settings": SETTINGS, "rows": ["ce"], "name": "ablated", "out": tmp_path / out}
        return cytoray.ablate("lcc", tmp_path / "cells", **options)

    def interrupt_at_ce(job, *rest, fit=ablation.fit):
        if job.recipe.loss.name == "ce":
            raise KeyboardInterrupt
        return fit(job, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ablation, "fit", interrupt_at_ce)
        ablate("first")
    result = ablate("first")
    full, ce = result.summary["rows"]
    assert (full["reused"], ce["reused"]) == ([], ["features", "correction"])
    paired = ce["difference"]["accuracy"]
    assert (paired["first"], paired["second"]) == (ce["test"]["accuracy"], full["test"]["accuracy"])

    monkeypatch.setattr(ablation, "fit", lambda *_: pytest.fail("A finished row ran again"))
    again = ablate("second")
    assert again.summary == result.summary
    assert "| Accuracy | ce |" in Path(again.out, "ablation.md").read_text()
    assert "name: ce" in Path(again.out, "ce/recipe.yaml").read_text()
    client = server.connect()
    runs = client.search_runs([client.get_experiment_by_name("ablated").experiment_id])
    assert {run.info.run_name: (run.info.status, run.data.tags.get("mlflow.parentRunId")) for run in runs} == {
        "ablation of quick on cells": ("FINISHED", None),
        "full: the full method": ("FINISHED", result.summary["run"]),
        "ce: loss.name=ce": ("FINISHED", result.summary["run"]),
    }
    assert "ablated" not in {version.name for version in cytoray.models()}
