"""Two workers under a real Ray, which hold every CPU of a two-core machine."""

import pytest
import torch

from cytoray.cluster.trainer import run_on_workers
from cytoray.cluster.workers import node_resources, size_workers
from cytoray.errors import UserError
from cytoray.training import collectives
from cytoray.training.loop import fit
from cytoray.training.stages import read_weights
from cytoray.training.task import Runtime
from helpers import prepare


@pytest.fixture(scope="module")
def two(cluster):
    return size_workers([{"CPU": node["CPU"]} for node in node_resources()], 2, batch_size=8)


@pytest.fixture(scope="module")
def prepared(smears, tmp_path_factory):
    changes = {"joint": True, "correction.threshold": 0, "phase_one.batch_size": 5, "phase_one.steps": 8}
    return prepare(smears, tmp_path_factory.mktemp("store"), changes)


@pytest.fixture(scope="module")
def reports(two, prepared):
    job, feed = prepared

    def work(feed, report):
        stage = job.plan.stages[0]
        task = stage.build(stage.settings, read_weights(job.start))
        if collectives.rank() == 1:
            # This worker never sees a basal cell, so two of its heads never have an example.
            task.recode[task.recode > 2] = 0
        fit("joint", task, stage.schedule, feed, Runtime(), report)
        images = {split: torch.cat([chunk["image"] for chunk in feed.chunks(split)]) for split in ("train", "val")}
        return collectives.gathered({"weights": task.state_dict(), "found": task.validate(feed), **images})

    return run_on_workers(work, feed.store, two, lambda _: None)


def test_workers_hold_equal_weights_and_centres_though_groups_are_empty_on_one(reports, prepared):
    first, second = (report["weights"] for report in reports)
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert second["model.centres.updates"][4:].sum() > 0
    start = read_weights(prepared[0].start)
    assert not all(torch.equal(first[f"model.pyramid.body.{name}"], weight) for name, weight in start.items())


def test_each_image_is_in_one_shard_and_counted_once(reports, prepared):
    tiles = prepared[1].store.tiles
    for split in ("train", "val"):
        assert all(len(report[split]) for report in reports)
        assert sorted(torch.cat([report[split] for report in reports]).tolist()) == list(range(tiles[split]))
    job = prepared[0]
    alone = job.plan.stages[0].build(job.plan.stages[0].settings, read_weights(job.start))
    alone.load_state_dict(reports[0]["weights"])
    assert reports[0]["found"] == reports[1]["found"] == pytest.approx(alone.eval().validate(prepared[1]), abs=1e-4)
    assert reports[0]["found"]["ar"] > 0


def test_a_mistake_on_one_worker_comes_back_as_it_was_raised(two, prepared):
    def work(feed, report):
        if collectives.rank() == 1:
            raise UserError("Only this.")
        collectives.gathered(None)

    with pytest.raises(UserError, match=r"^Only this\.$"):
        run_on_workers(work, prepared[1].store, two, lambda _: None)
