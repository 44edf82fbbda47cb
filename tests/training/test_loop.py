import copy
import itertools
import math

import pytest
import torch
from torch import nn

from cytoray.errors import UserError
from cytoray.training.feed import Feed
from cytoray.training.loop import fit
from cytoray.training.stages import Stage, run_stages, store_weights
from cytoray.training.stepper import Stepper, WeightAverage
from cytoray.training.task import Runtime, Schedule, Task
from helpers import CPU, prepare


class Regression(Task):
    def __init__(self, scores=(0,), factor=1):
        super().__init__()
        self.model, self.scores, self.factor, self.seen = nn.Linear(1, 1), list(scores), factor, []

    def augment(self, batch):
        return {"x": batch["image"][:, None].float()}

    def forward(self, batch):
        return {"error": self.factor * (self.model(batch["x"]) - 1).square().mean()}, {}

    def validate(self, feed):
        self.seen.append(self.model.weight.item())
        return {"score": self.scores.pop(0)}


@pytest.fixture(scope="module")
def feed(smears, tmp_path_factory):
    return prepare(smears, tmp_path_factory.mktemp("store"))[1]


def test_accumulating_uneven_parts_gives_the_step_of_the_whole_batch():
    whole = Regression()
    parts, before = copy.deepcopy(whole), whole.model.weight.item()
    for task, size in ((whole, None), (parts, 3)):
        schedule = Schedule(optimizer="sgd", clip_norm=0)
        Stepper(task, schedule, 1, Runtime(micro_batch=size), CPU)(task.augment({"image": torch.arange(8)}))
    assert parts.model.weight.item() == pytest.approx(whole.model.weight.item())
    assert whole.model.weight.item() != before


def test_the_best_weights_are_kept_and_patience_ends_training(feed):
    task = Regression(scores=[1, 3, 2, 2, 9])
    outcome = fit("toy", task, Schedule(steps=10, validations=5, patience=2), feed, Runtime(), lambda _: None)
    assert (outcome.steps, outcome.best_step) == (8, 4)
    assert task.model.weight.item() == task.seen[1] != task.seen[3]


def test_without_validations_the_last_average_is_kept(feed):
    checked, unchecked, plain = (copy.deepcopy(task) for task in [Regression()] * 3)
    for task, validations, average in ((checked, 1, 0.5), (unchecked, 0, 0.5), (plain, 0, 0)):
        schedule = Schedule(steps=13, validations=validations, average=average)
        assert fit("toy", task, schedule, feed, Runtime(), lambda _: None).best_step == 13
    assert unchecked.seen == []
    assert unchecked.model.weight.item() == checked.model.weight.item() != plain.model.weight.item()


def test_a_diverged_stage_stops_and_publishes_nothing(feed, tmp_path):
    stage = Stage("toy", Schedule(steps=50), None, lambda *_: Regression(factor=math.nan))
    start = store_weights({}, str(tmp_path / "start"))
    with pytest.raises(UserError, match="diverged in stage toy, at step 10"):
        run_stages([stage], start, "", str(tmp_path / "stages"), feed, Runtime(), lambda _: None)
    assert not (tmp_path / "stages").exists()


def test_weight_averaging_by_hand():
    weight = nn.Parameter(torch.zeros(()))
    average = WeightAverage([weight], span=4)
    weight.data.fill_(8)
    average.update(step=100)
    with average.applied():
        assert weight.item() == 2
    assert weight.item() == 8


@pytest.mark.parametrize("tiles_in_memory", [4, 1000])
def test_an_epoch_shows_each_tile_once_in_a_new_order(tiles_in_memory, feed):
    count = feed.store.tiles["train"]
    limited = Feed(feed.store, CPU, memory=tiles_in_memory * feed.store.tile_bytes)
    batches = itertools.islice(limited.batches(3, Regression().showings, seed=0), count)
    first, second, _ = torch.cat([batch["image"] for batch in batches]).view(3, count).tolist()
    assert sorted(first) == sorted(second) == list(range(count))
    assert first != second
    assert max(len(chunk["image"]) for chunk in limited.chunks("train")) == (2 if tiles_in_memory == 4 else count)
