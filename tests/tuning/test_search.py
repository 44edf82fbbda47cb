"""The choice of trials, with a stored study and made-up results."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cytoray.errors import UserError
from cytoray.methods import get_method
from cytoray.methods.kind import Objective
from cytoray.recipes import plain_settings
from cytoray.training.task import Progress
from cytoray.tuning.importance import importance
from cytoray.tuning.parameters import Range, Weights
from cytoray.tuning.sampling import propose
from cytoray.tuning.search import Search, Unfit
from cytoray.tuning.space import Budget, read_space
from cytoray.tuning.study import Header, Study, Trial
from cytoray.tuning.work import Scored

PAPER, QUICK = (plain_settings(get_method("pgcc").recipes[name]) for name in ("paper", "quick"))
T = "correction.threshold"


def study_in(folder, **objectives):
    return Study(str(folder), Header({}, "quick", QUICK), objectives or {"score": Objective()})


def apart(trial):
    return SimpleNamespace(stages=lambda: {"groups": f"a{trial.number}", "fusion": f"b{trial.number}"})


def sharing(trial):
    return SimpleNamespace(stages=lambda: {"groups": "shared", "fusion": f"b{trial.number}"})


def search_of(study, budget, slots=1, prepare=apart, space="pgcc_thresholds"):
    return Search(study, budget, slots, partial(propose, study, read_space(space).parameters, PAPER, 0), prepare)


def run(study, trials, space="pgcc_thresholds"):
    search = search_of(study, Budget(trials), space=space)
    while started := search.start_next():
        threshold = (QUICK | study.trials[started[0] - 1].values)[T]
        search.finish(started[0], Scored({"score": -abs(threshold - 0.5)}, ()))
    assert search.over
    return study


@given(st.lists(st.floats(0, 1), min_size=1, max_size=5))
def test_weights_sum_to_one_and_map_back(coordinates):
    weights = Weights(tuple("abcdef"[: len(coordinates) + 1]))
    values = weights.values(dict(zip(weights.axes(), coordinates, strict=True)))
    assert sum(values.values()) == pytest.approx(1)
    assert min(values.values()) >= 0
    assert weights.values(weights.point(values)) == pytest.approx(values)


def test_even_draws_favour_no_weight():
    weights = Weights(("a", "b", "c"))
    draws = [weights.values({"a": a, "b": b}) for a, b in np.random.default_rng(0).random((3000, 2))]
    assert np.mean([list(draw.values()) for draw in draws], 0) == pytest.approx([1 / 3] * 3, abs=0.015)


@pytest.mark.parametrize(
    ("low", "high", "log", "drawn", "kept"),
    [
        (0, 1, False, 0.123456, 0.1235),
        (1e-6, 1, True, 1.23456e-5, 1.235e-5),
        (0.999, 0.9999, True, 0.99912346, 0.9991235),
    ],
)
def test_rounding_keeps_four_digits_of_a_range(low, high, log, drawn, kept):
    assert Range(("x",), low, high, log, False).values({"x": drawn}) == {"x": kept}


def test_the_paper_goes_first_then_the_base_and_conditions_hold(tmp_path):
    first, second, *rest = run(study_in(tmp_path), 14, "pgcc_full").trials
    assert [first.values[f"balance.{name}"] for name in ("alpha", "beta", "gamma")] == [0.1, 0.4, 0.5]
    assert [first.values[f"correction.{name}"] for name in ("threshold", "weight", "momentum")] == [0.95, 0.3, 0.99]
    assert first.values["phase_one.learning_rate"] == QUICK["phase_one.learning_rate"]  # The paper's is out of range.
    assert second.values == {}
    assert {(trial.values["ccfs"], T in trial.values) for trial in rest} == {(True, True), (False, False)}


def test_the_sampler_closes_in_and_a_broken_campaign_draws_what_an_unbroken_one_does(tmp_path):
    whole = run(study_in(tmp_path / "whole"), 30)
    scores = [trial.metrics["score"] for trial in whole.trials]
    assert np.mean(scores[20:]) > 0.5 * np.mean(scores[:10])
    assert search_of(run(study_in(tmp_path / "broken"), 12), Budget(30)).start_next()[0] == 13
    resumed = run(study_in(tmp_path / "broken"), 30)
    assert [trial.values for trial in resumed.trials] == [trial.values for trial in whole.trials]
    assert len({trial.values[T] for trial in resumed.trials}) == 30
    found = importance(whole, [T, "correction.weight"], "score")
    assert found.shares[T] > 0.8
    assert found.explained > 0.5


def test_noise_is_explained_by_no_setting(tmp_path):
    study = study_in(tmp_path)
    for number, (value, score) in enumerate(np.random.default_rng(0).random((40, 2))):
        study.trials.append(Trial(number, {T: value}, state="finished", metrics={"score": score}))
    assert importance(study, [T], "score").explained < 0.2


def test_trials_wait_for_a_shared_stage_and_take_it_over_if_its_trainer_fails(tmp_path):
    search = search_of(study_in(tmp_path), Budget(9), 3, sharing)
    assert (search.start_next()[0], search.start_next()) == (1, None)
    search.fail(1, "Out of memory.")
    assert (search.start_next()[0], search.start_next()) == (2, None)
    search.progress(2, [Progress("groups", 10, 10, {})])
    assert search.start_next() is None
    search.progress(2, [Progress("fusion", 0, 10, {})])
    assert (search.start_next()[0], search.start_next()[0], search.start_next()) == (3, 4, None)


def test_a_trial_behind_the_median_stops_but_not_at_its_last_step(tmp_path):
    study = study_in(tmp_path)
    search = search_of(study, Budget(9))

    def attempt(halfway, end=0.5):
        number = search.start_next()[0]
        history = [Progress("fusion", step, 10, {"val_score": score}) for step, score in ((5, halfway), (10, end))]
        if search.progress(number, history):
            search.finish(number, Scored({"score": end}, ()))
        return study_in(tmp_path).trials[-1].state

    assert [attempt(score) for score in (0.5, 0.4, 0.3, 0.2, 0.1)] == ["finished"] * 5
    assert [attempt(0.3, end=0), attempt(0.29)] == ["finished", "stopped"]
    assert study.trials[-1].cause == "Behind the median of 6 trials at 50% of stage fusion."


def test_a_trial_that_is_behind_after_phase_one_stops_once_that_stage_is_stored(tmp_path):
    search = search_of(study_in(tmp_path), Budget(9))
    for score in (0.5, 0.5, 0.5, 0.5, 0.5, 0.1):
        number = search.start_next()[0]
        assert search.progress(number, [Progress("groups", 10, 10, {"val_score": score})])
        if search.progress(number, [Progress("fusion", 0, 10, {})]):
            search.finish(number, Scored({"score": score}, ()))
    assert [trial.state for trial in study_in(tmp_path).trials] == ["finished"] * 5 + ["stopped"]


def test_a_failed_trial_runs_again_only_if_asked(tmp_path):
    search = search_of(study_in(tmp_path), Budget(1))
    search.fail(search.start_next()[0], "Out of memory.")
    assert search_of(study_in(tmp_path), Budget(1)).over
    study_in(tmp_path).retry_failed()
    assert search_of(study_in(tmp_path), Budget(1)).start_next()[0] == 1


def test_values_that_make_no_recipe_fail_their_trial_alone(tmp_path):
    def prepare(trial):
        if trial.number == 1:
            raise Unfit("All weights are 0.")
        return apart(trial)

    assert search_of(study_in(tmp_path), Budget(2), prepare=prepare).start_next()[0] == 2
    assert [(t.state, t.cause) for t in study_in(tmp_path).trials] == [
        ("failed", "All weights are 0."),
        ("running", ""),
    ]


def test_a_budget_of_time_counts_earlier_runs(tmp_path):
    study = study_in(tmp_path)
    study.header.seconds = 100
    study.save()
    assert search_of(study_in(tmp_path), Budget(seconds=100)).start_next() is None
    assert search_of(study_in(tmp_path), Budget(seconds=200)).start_next()[0] == 1


def test_the_front_holds_what_nothing_beats_in_both_objectives(tmp_path):
    study = study_in(tmp_path, ap=Objective(), false=Objective(-1))
    for number, (ap, false) in enumerate([(0.3, 9), (0.2, 4), (0.2, 5), (0.1, 4), (0.05, 1), (0.3, 9)], start=1):
        study.add(Trial(number, {} if number == 6 else {T: 0}, state="finished", metrics={"ap": ap, "false": false}))
    assert [trial.number for trial in study.front()] == [6, 2, 5]


def test_a_study_from_a_later_version_is_refused(tmp_path):
    study_in(tmp_path)
    file = tmp_path / "study.json"
    file.write_text(file.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(UserError, match="Upgrade cytoray"):
        study_in(tmp_path)


def test_a_choice_among_uris_gets_its_credentials_back_when_the_study_is_opened_again(tmp_path):
    first, second = ({"weights": f"https://host/{name}.safetensors?token=secret"} for name in "ab")
    Study(str(tmp_path), Header({}, "quick", dict(first)), {}).add(Trial(1, dict(second)))
    study = Study(str(tmp_path), Header({}, "quick", {}), {})
    assert "secret" not in str([study.header.base, study.trials])
    study.unmask([first, second])
    assert [study.header.base, study.trials[0].values] == [first, second]
