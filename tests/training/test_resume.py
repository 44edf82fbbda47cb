import dataclasses
import itertools
import math
import shutil

import pytest
import torch

from cytoray.errors import Diverged
from cytoray.methods import get_method
from cytoray.recipes import override
from cytoray.training.feed import Feed
from cytoray.training.stages import read_weights
from cytoray.training.stepper import Stepper
from helpers import CPU, SMALL_CLASSIFIER, prepare, tiny_recipe

OFTEN = {"checkpoint_seconds": 0}
DETECTOR = {"phase_one": {"steps": 6, "batch_size": 2, "validations": 3}, "correction.threshold": 0}
DETECTOR |= {"phase_two": {"steps": 6, "batch_size": 2, "validations": 3}, "tiles.cell_size": 12, "view.crop": 64}
CLASSIFIER = {"sequence": 1, "loss.name": "wsgl", "schedule": {"steps": 50, "validations": 2, "average": 0.2}}


class Killed(Exception):
    pass


def run(job, feed, root, kill_at=None):
    def report(progress):
        if progress.metrics and (progress.stage, progress.step) == kill_at:
            raise Killed

    job = dataclasses.replace(job, root=str(root), held_out={"val": job.held_out["val"]})
    if kill_at:
        with pytest.raises(Killed):
            job(feed, report)
        return None
    return job(feed, report)


def assert_same(resumed, whole):
    ours, theirs = read_weights(*resumed.weights), read_weights(*whole.weights)
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)
    for first, second in zip(resumed.stages, whole.stages, strict=True):
        assert first.outcome.tallies == second.outcome.tallies
        losses = ([(each.step, each.metrics["loss"]) for each in stage.outcome.history] for stage in (first, second))
        assert next(losses) == next(losses)


def test_a_detector_carries_on_bit_for_bit_in_both_phases(smears, tmp_path):
    job, feed = prepare(smears, tmp_path, recipe=tiny_recipe(OFTEN | DETECTOR))
    whole = run(job, feed, tmp_path / "whole")
    run(job, feed, tmp_path / "cut", ("groups", 4))
    run(job, feed, tmp_path / "cut", ("fusion", 2))
    resumed = run(job, feed, tmp_path / "cut")
    assert [stage.outcome.resumed_at for stage in resumed.stages] == [4, 2]
    assert read_weights(*resumed.weights)["centres.updates"].any()
    assert_same(resumed, whole)
    assert not list(tmp_path.rglob("checkpoint-*"))


@pytest.fixture(scope="module")
def classifier(smears, tmp_path_factory):
    """Its job, its feed, and the result if nothing goes wrong."""
    root = tmp_path_factory.mktemp("classifier")
    recipe = override(override(get_method("ets").recipes["quick"], SMALL_CLASSIFIER), OFTEN | CLASSIFIER)
    job, feed = prepare(smears, root, recipe=recipe, method="ets")
    return job, feed, run(job, feed, root / "whole")


@pytest.mark.parametrize("streams", [True, False])
def test_a_checkpoint_that_was_cut_short_is_passed_over(classifier, tmp_path, streams):
    job, feed, whole = classifier
    if streams:
        feed = Feed(feed.store, CPU, memory=150 * feed.store.tile_bytes)
        whole = run(job, feed, tmp_path / "whole")
    run(job, feed, tmp_path / "cut", ("fold_1", 40))
    older, newest = sorted((tmp_path / "cut").rglob("checkpoint-*"))
    newest.write_bytes(newest.read_bytes()[:-9])
    shutil.copy(older, older.with_name(".half-written"))
    resumed = run(job, feed, tmp_path / "cut")
    assert resumed.stages[0].outcome.resumed_at == 30
    assert_same(resumed, whole)


@pytest.mark.parametrize(("where", "step"), [("pixels", 35), ("gradient", 40), ("gradient", 50)])
def test_a_nan_stops_the_job_and_the_same_job_then_finishes(classifier, tmp_path, monkeypatch, where, step):
    job, feed, whole = classifier
    calls, original = itertools.count(1), Stepper.__call__

    def poisoned(stepper, batch):
        if next(calls) != step:
            return original(stepper, batch)
        if where == "pixels":
            return original(
                stepper, {name: each * math.nan if each.ndim == 4 else each for name, each in batch.items()}
            )
        with stepper.weights[0].register_hook(lambda gradient: gradient * math.nan):
            return original(stepper, batch)

    monkeypatch.setattr(Stepper, "__call__", poisoned)
    with pytest.raises(Diverged, match=f"fold_1, at step {math.ceil(step / 10) * 10}"):
        run(job, feed, tmp_path)
    assert not list(tmp_path.rglob("stage.json"))
    resumed = run(job, feed, tmp_path)
    assert resumed.stages[0].outcome.resumed_at == (step - 1) // 10 * 10
    assert_same(resumed, whole)
