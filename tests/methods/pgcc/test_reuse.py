"""Reuse changes no result, and each setting and label reaches just the stages that depend on it."""

import copy
import dataclasses
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cytoray.data.dataset import open_dataset
from cytoray.data.splits import assign_splits
from cytoray.methods import get_method
from cytoray.methods.base import Plan
from cytoray.methods.pgcc.model import PGCCNet
from cytoray.recipes import plain_settings
from cytoray.training.feed import Feed
from cytoray.training.memo import Memo
from cytoray.tuning.work import Planner
from helpers import CPU, tiny_recipe

# The untrained heads give a label about a third, so at this T some cells are typical and some are not.
CORRECTING = {"correction.threshold": 0.25, "phase_one.steps": 2, "phase_two.steps": 6, "tiles.cell_size": 24}
BOTH, FUSION, NEITHER = {"groups", "fusion"}, {"fusion"}, set()
OTHER_VALUES = {
    "precision": "bf16",
    "compile": True,
    "micro_batch": 2,
    "classes": ["LSIL", "HSIL"],
    "tiles.size": 128,
    "tiles.cell_size": 30,
    "tiles.overlap": 16,
    "backbone.name": "test_resnet",
    "backbone.options": {"ls_init_value": 0.5},
    "backbone.strides": [4, 8],
    "loss.normal_cells": "background",
    "phase_one.optimizer": "sgd",
    "phase_two.optimizer": "sgd",
    "phase_one.decay": "none",
    "phase_two.decay": "none",
    "predict.views": 2,
}
FILES = ("group_table", "backbone.weights")  # Stages depend on what these hold, which the other cases cover.


def depends_on(field):
    # cell_size overrules window.
    unread = ("operating", "predict", "compile", "micro_batch", "checkpoint_seconds", "tiles.window")
    if field.startswith(unread) and field != "predict.breadth":
        return NEITHER
    return FUSION if field.startswith(("correction", "ccfs", "phase_two", "detector.fusion_proposals")) else BOTH


@pytest.fixture(scope="module")
def dataset(smears, tmp_path_factory):
    dataset = open_dataset(str(smears))
    assign_splits(dataset, str(tmp_path_factory.mktemp("splits")))
    return dataset


@pytest.fixture(scope="module")
def planner_of(tmp_path_factory):
    root = str(tmp_path_factory.mktemp("root"))

    def make(dataset):
        cut = partial(Plan.cut, dataset=dataset, root=f"{root}/tiles")
        return Planner(get_method("pgcc"), tiny_recipe(CORRECTING), dataset, 0, root, cut)

    return make


@pytest.fixture(scope="module")
def planner(planner_of, dataset):
    return planner_of(dataset)


def feed_of(planner, memory):
    feed = Feed(planner.store(planner.job({})), CPU)
    feed.memo = Memo(memory)
    return feed


@pytest.fixture(scope="module")
def warm(planner):
    return feed_of(planner, 2**30)


def train(planner, values, feed, root=None):
    job = planner.work(planner.job(values)).job
    job = dataclasses.replace(job, root=str(root or job.root))
    trained = job(feed, lambda _: None)
    weights = [stage.weights[-1].rpartition("/")[2] for stage in trained.stages]
    return trained, weights, job.measure(trained, "val")(None)


def invalidated(before, after):
    return {name for name, key in before.items() if after.get(name) != key}


def keys(planner, values):
    return planner.work(planner.job(values)).stages()


@pytest.mark.parametrize(("memory", "remembers_all"), [(2**30, True), (3 * 2**20, False)])
def test_a_trial_that_reuses_gets_the_result_of_one_that_does_not(
    memory, remembers_all, planner, tmp_path, monkeypatch
):
    passes, look = [], PGCCNet.look
    monkeypatch.setattr(PGCCNet, "look", lambda *arguments: passes.append(1) or look(*arguments))
    values = {"correction.weight": 2, "correction.momentum": 0.5, "phase_two.steps": 8, "predict.views": 2}
    feed = feed_of(planner, memory)
    train(planner, values | {"correction.weight": 0.1, "phase_two.steps": 9}, feed, tmp_path / "shared")
    passes.clear()
    reusing, *result = train(planner, values, feed, tmp_path / "shared")
    assert (not passes) == remembers_all
    alone, *expected = train(planner, values, feed_of(planner, 0), tmp_path / "alone")
    assert [stage.reused for stage in (*reusing.stages, *alone.stages)] == [True, False, False, False]
    assert result == expected
    for ours, theirs in zip(reusing.found["val"], alone.found["val"], strict=True):
        assert ours.probabilities.tolist() == theirs.probabilities.tolist()
    assert "test" not in alone.found


def test_features_of_other_weights_or_settings_are_not_reused(planner, warm, tmp_path):
    train(planner, {}, warm)
    for values in ({"phase_one.steps": 3}, {"detector.fusion_proposals": 9}, {"phase_two.batch_size": 4}):
        assert train(planner, values, warm)[1:] == train(planner, values, feed_of(planner, 0), tmp_path)[1:]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("correction.threshold", 0.35),
        ("correction.weight", 3),
        ("correction.momentum", 0),
        ("balance.alpha", 3),
        ("balance.beta", 0.1),
        ("balance.gamma", 3),
    ],
)
def test_each_of_the_papers_settings_changes_what_is_learnt(field, value, planner, warm):
    """The fusion head's own weights, and not merely the centres that are stored beside them."""
    first, second = (train(planner, values, warm)[0].found["val"][0] for values in ({}, {field: value}))
    assert first.probabilities.tolist() != second.probabilities.tolist()


@pytest.mark.parametrize("field", [field for field in plain_settings(tiny_recipe()) if field not in FILES])
@settings(max_examples=2)
@given(step=st.integers(1, 3))
def test_a_setting_invalidates_just_the_stages_that_depend_on_it(field, step, planner):
    old = plain_settings(planner.base)[field]
    if field in OTHER_VALUES:
        new = OTHER_VALUES[field]
    elif isinstance(old, bool):
        new = not old
    else:
        whole = isinstance(plain_settings(tiny_recipe({field: 1}))[field], int)
        new = old + step if whole else 0.11 * step
    assert invalidated(keys(planner, {}), keys(planner, {field: new})) == depends_on(field)


@settings(max_examples=12)
@given(split=st.sampled_from(["train", "val", "test"]), data=st.data())
def test_a_label_invalidates_both_stages_unless_it_is_in_the_test_split(split, data, dataset, planner, planner_of):
    changed = copy.deepcopy(dataset)
    cells = data.draw(st.sampled_from([sample.cells for sample in changed.part(split) if sample.cells]))
    index = data.draw(st.integers(0, len(cells) - 1))
    others = [name for name in dataset.class_counts() if name != cells[index].label]
    if label := data.draw(st.sampled_from([*others, None])):
        cells[index] = cells[index]._replace(label=label)
    else:
        cells += [cells[index]] * 40  # More than any tile had.
    assert invalidated(keys(planner, {}), keys(planner_of(changed), {})) == (NEITHER if split == "test" else BOTH)
