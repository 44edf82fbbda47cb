"""What the manual takes for granted, made small: its data and its recipes."""

import os
import re
import shutil
import time
from functools import partial

from matplotlib.figure import Figure
from PIL import Image

from cytoray import storage
from cytoray.cli import app
from cytoray.data.tables import format_table
from cytoray.evaluation import intervals
from cytoray.methods import METHODS, get_method
from cytoray.recipes import override, parse_settings
from cytoray.tuning.space import Budget
from cytoray.workflows import slide_runs
from helpers import SMALL_CLASSIFIER, SMALL_ENCODER, SMALL_PROFILE, TINY
from slide_helpers import RADIUS, around, glass, smear, with_cells, write_diagnosed, write_lab, write_outlined_fields

TRIALS = 2
_CLASSIFIER = SMALL_CLASSIFIER | {"schedule": {"steps": 5, "epochs": 0, "batch_size": 8}}
_SMALL = {
    "pgcc": TINY,
    "lcc": _CLASSIFIER,
    "ets": _CLASSIFIER,
    "dasimclr": SMALL_ENCODER,
    "slide-profile": SMALL_PROFILE,
}


def shrink(patch):
    for method in METHODS:
        recipes = get_method(method).recipes
        for name, recipe in recipes.items():
            patch.setitem(recipes, name, override(recipe, _SMALL[method]))
    patch.setattr(Budget, "of", lambda *_: Budget(TRIALS))
    patch.setattr(slide_runs, "LIQUID_BASED", 10)
    patch.setattr(app, "parse_settings", _with_few_steps)
    patch.setattr(intervals, "RESAMPLES", 20)
    # Rendering its charts is half of a job this small.
    patch.setattr(Figure, "savefig", lambda _, file, **options: Image.new("RGB", (8, 8)).save(file, "png"))


def _with_few_steps(settings):
    return parse_settings([re.sub(r"\.steps=\d+$", ".steps=2", setting) for setting in settings])


def _write_field(file):
    Image.fromarray(smear(500, (384, 256), 2)[0]).save(file)


def _write_fields(folder):
    folder.mkdir()
    _write_field(folder / "a.png")


def _write_cells(folder):
    folder.mkdir()
    Image.fromarray(with_cells(glass(2 * RADIUS, 2 * RADIUS), [(RADIUS, RADIUS)], RADIUS)).save(folder / "a.png")


def _write_reviewed(file):
    pixels, centres = smear(600, (384, 256), 1)
    Image.fromarray(pixels).save(image := file.with_name("reviewed.png"))
    rows = [[str(image), 0.5, *around(*centres[0], RADIUS), "HSIL"]]
    file.write_bytes(format_table(["slide", "mpp", "x0", "y0", "x1", "y1", "label"], rows))


def _write_storage(folder):
    """Old enough to be pruned."""
    shutil.copytree(storage.home() / "stages", folder / "stages")
    for file in folder.rglob("*"):
        os.utime(file, (time.time() - 40 * 86400,) * 2)


INPUTS = {
    # The same fields under each name, so that pages reuse one another's stages.
    **dict.fromkeys(["data", "cells", "cric", "CRIC_FOLDER", "SIPAKMED_FOLDER"], write_outlined_fields),
    **dict.fromkeys(["herlev", "HERLEV_FOLDER"], partial(write_outlined_fields, seed=20)),
    **dict.fromkeys(["more-data", "data/other-lab"], partial(write_outlined_fields, seed=40)),
    "slides": write_lab,
    "diagnosed": partial(write_diagnosed, seed=100),
    "other-diagnosed": partial(write_diagnosed, seed=200),
    "fields": _write_fields,
    "field.jpg": _write_field,
    "new-cells": _write_cells,
    "reviewed.csv": _write_reviewed,
    "URI": _write_storage,
}
