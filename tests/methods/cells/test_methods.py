"""Both classifiers through the loop, without Ray."""

import pytest
import torch

from cytoray.methods import get_method
from cytoray.methods.cells.network import calibrate
from cytoray.recipes import override
from cytoray.training.loop import fit
from cytoray.training.stages import read_weights
from cytoray.training.task import Runtime
from helpers import SMALL_CLASSIFIER, prepare

SHORT = SMALL_CLASSIFIER | {"schedule": {"steps": 10, "epochs": 0, "batch_size": 8}}


def run(method, recipe, smears, root, changes=None):
    contrast = {"contrast": SHORT["schedule"]} if method == "lcc" else {}
    settings = override(override(get_method(method).recipes[recipe], SHORT | contrast), changes or {})
    job, feed = prepare(smears, root, recipe=settings, method=method)
    history = []
    return job, feed, job(feed, history.append), history


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("classifiers")


def test_the_papers_lcc_freezes_two_different_encoders_and_its_weights_sum_to_three(smears, root):
    _, _, trained, history = run("lcc", "paper", smears, root)
    assert [stage.name for stage in trained.stages] == ["encoders", "features", "correction", "classifier"]
    before, after = (read_weights(*trained.stages[number].weights) for number in (0, 3))
    assert all(torch.equal(value, after[name]) for name, value in before.items())
    assert not torch.equal(*(before[f"encoders.{number}.body.stem.0.weight"] for number in (0, 1)))
    assert not any(name.startswith("cells.") for name in read_weights(*trained.weights))
    weights = [value for name, value in history[-1].metrics.items() if name.startswith("weight_")]
    assert (len(weights), sum(weights)) == (3, pytest.approx(3))
    assert weights != [1, 1, 1]


@pytest.mark.parametrize(
    ("change", "reused"),
    [
        ({"temperature": 0.3}, 0),
        ({"correction.method": "posterior"}, 2),
        ({"loss.name": "sgl"}, 3),
        ({"loss.name": "ce"}, 3),
    ],
)
def test_a_setting_changes_the_model_and_retrains_only_what_depends_on_it(change, reused, smears, root):
    base, changed = (run("lcc", "paper", smears, root, each)[2] for each in (None, change))
    assert [stage.reused for stage in changed.stages] == [number < reused for number in range(4)]
    assert not torch.equal(*(read_weights(*each.weights)["head.4.weight"] for each in (base, changed)))


def test_ets_trains_each_fold_from_the_last_and_never_on_the_cells_it_validates_on(smears, root):
    job, feed, trained, _ = run("ets", "paper", smears, root)
    (chunk,), start = feed.chunks("train"), read_weights(job.start)
    tasks = [stage.build(stage.settings, read_weights(*trained.stages[0].weights)) for stage in job.plan.stages]
    unshown = torch.stack([task.showings(chunk, torch.Generator()) == 0 for task in tasks])
    assert (unshown.sum(0) == 1).all()
    assert torch.equal(tasks[1].model.head[0].weight, read_weights(*trained.stages[0].weights)["head.0.weight"])
    last = read_weights(*trained.weights)
    layers = [name for name, value in next(iter(tasks[0].model)).named_parameters() if value.ndim > 1]
    assert [torch.equal(start[name], last[f"encoders.0.{name}"]) for name in layers[:9]] == [True] * 7 + [False] * 2
    assert list(job.judge(trained, "val").taxonomy.levels) == ["binary"]


@pytest.mark.parametrize(("most_gap", "rates"), [(1e6, [1, 1, 1]), (0, [1, 0.1, 0.01])])
def test_the_learning_rate_falls_to_a_tenth_when_the_gap_is_too_wide(most_gap, rates, smears, root):
    changes = {"most_gap": most_gap, "schedule": {"steps": 30, "validations": 3, "patience": 0}}
    job, feed = prepare(
        smears, root, recipe=override(override(get_method("ets").recipes["paper"], SHORT), changes), method="ets"
    )
    stage, history = job.plan.stages[0], []
    fit("fold", stage.build(stage.settings, read_weights(job.start)), stage.schedule, feed, Runtime(), history.append)
    assert [step.metrics["learning_rate"] / 0.01 for step in history[1:]] == pytest.approx(rates)


def test_calibration_undoes_overconfidence(smears, root):
    job, feed, trained, _ = run("lcc", "quick", smears, root, {"schedule.steps": 80, "correction.method": "none"})
    weights = read_weights(*trained.stages[-1].weights)
    bold = {name: value * (3 if name.startswith("head.") else 1) for name, value in weights.items()}
    plain, tripled = (
        calibrate(job.plan.network, each, feed, 0)["calibration.factor"].item() for each in (weights, bold)
    )
    assert tripled == pytest.approx(plain / 3, rel=0.01)
