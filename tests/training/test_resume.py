import dataclasses
import shutil

import pytest
import torch

from cytoray.methods import get_method
from cytoray.recipes import override
from cytoray.training.feed import Feed
from cytoray.training.stages import read_weights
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


@pytest.mark.parametrize("tiles_in_memory", [150, 10**6])
def test_a_checkpoint_that_was_cut_short_is_passed_over(smears, tmp_path, tiles_in_memory):
    recipe = override(override(get_method("ets").recipes["quick"], SMALL_CLASSIFIER), OFTEN | CLASSIFIER)
    job, feed = prepare(smears, tmp_path, recipe=recipe, method="ets")
    feed = Feed(feed.store, CPU, memory=tiles_in_memory * feed.store.tile_bytes)
    whole = run(job, feed, tmp_path / "whole")
    run(job, feed, tmp_path / "cut", ("fold_1", 40))
    older, newest = sorted((tmp_path / "cut").rglob("checkpoint-*"))
    newest.write_bytes(newest.read_bytes()[:-9])
    shutil.copy(older, older.with_name(".half-written"))
    resumed = run(job, feed, tmp_path / "cut")
    assert resumed.stages[0].outcome.resumed_at == 30
    assert_same(resumed, whole)
