"""Whole campaigns, with real Ray Tune, MLflow and storage."""

import csv
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import ray
import yaml

import cytoray
from browsing import mlflow_page
from cytoray.methods import get_method
from cytoray.recipes import plain_settings
from cytoray.tracking import server
from cytoray.workflows.choose_recipe import choose_recipe
from helpers import ROOT, TINY

NAME, TRIALS = "killed", 9
SETTINGS = TINY | {"phase_one.steps": 30, "phase_two.steps": 40, "phase_two.validations": 2, "tiles.cell_size": 24}


def write_space(folder, parameters, **more):
    file = folder / "space.yaml"
    space = {"method": "pgcc", "recipe": "quick", "settings": SETTINGS, "parameters": parameters, **more}
    file.write_text(yaml.safe_dump(space, sort_keys=False))
    return file


def stored_trials(home):
    return [json.loads(file.read_text()) for file in sorted(home.glob(f"studies/{NAME}/*/trials/[0-9]*.json"))]


def runs_of(name):
    """The parent, and the children by number."""
    client = server.connect()
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    children = sorted((run for run in runs if run is not parent), key=lambda run: int(run.data.tags["trial.number"]))
    assert all(run.data.tags["mlflow.parentRunId"] == parent.info.run_id for run in children)
    return parent, children


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    parameters = {"correction.threshold": {"float": [0, 0.99]}, "phase_two.learning_rate": {"log": [1e-4, 1e-2]}}
    return write_space(tmp_path_factory.mktemp("space"), parameters, objective=["score", "ar"])


@pytest.fixture(scope="module")
def killed(cluster, space, smears, home):
    """What is left after Ctrl-C in the midst of phase one, and then a kill in a later trial, two running at a time."""
    command = [sys.executable, ROOT / "jobs/tune.py", space, "--data", smears, "--name", NAME, "--trials", str(TRIALS)]
    environment = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}

    def end_when(ready, how, *options):
        # A shell that starts pytest in the background has it ignore Ctrl-C, and the driver would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with subprocess.Popen([*command, *options], env=environment, stderr=subprocess.PIPE, text=True) as driver:
            try:
                deadline = time.monotonic() + 240
                while not ready():
                    assert driver.poll() is None, driver.stderr.read()
                    assert time.monotonic() < deadline
                    time.sleep(0.05)
                driver.send_signal(how)
                messages = driver.communicate(timeout=60)[1]
            finally:
                driver.kill()
        return driver.returncode, messages, stored_trials(home), runs_of(NAME)

    def has_curve():
        return stored_trials(home) and any("groups/loss" in run.data.metrics for run in runs_of(NAME)[1])

    def well_under_way():
        states = [trial["state"] for trial in stored_trials(home)]
        return states.count("finished") >= 3 and "running" in states

    return end_when(has_curve, signal.SIGINT), end_when(well_under_way, signal.SIGKILL, "--concurrent=2")


@pytest.fixture(scope="module")
def finished(killed, space, smears):
    # As if the kill had come between the study's record of a trial and MLflow's.
    server.connect().update_run(killed[1][3][1][0].info.run_id, "RUNNING")
    return cytoray.tune(space, smears, trials=TRIALS + 1, name=NAME)


def test_ctrl_c_leaves_no_run_open_and_prints_no_traceback(killed):
    status, messages, trials, (parent, children) = killed[0]
    assert status == 130
    assert "Traceback" not in messages
    assert [trial["state"] for trial in trials] == ["running"]
    assert [run.info.status for run in (parent, *children)] == ["KILLED", "KILLED"]


def test_after_a_kill_no_finished_trial_is_lost_or_repeated(killed, finished, home):
    status, _, before, _ = killed[1]
    after = stored_trials(home)
    assert status == -signal.SIGKILL
    assert [trial["number"] for trial in after] == list(range(1, TRIALS + 2))
    assert {trial["state"] for trial in after} <= {"finished", "stopped"}
    for old, new in zip(before, after, strict=False):
        assert old["values"] == new["values"] if old["state"] == "running" else old == new
    assert len({json.dumps(trial["values"]) for trial in after}) == len(after)


def test_after_a_kill_there_is_one_parent_run_and_one_closed_child_per_trial(killed, finished):
    parent, children = runs_of(NAME)
    assert parent.info.run_id == killed[0][3][0].info.run_id
    assert children[0].info.run_id == killed[0][3][1][0].info.run_id
    assert {run.info.status for run in (parent, *children)} == {"FINISHED"}
    for run, trial in zip(children, finished.trials, strict=True):
        assert run.data.params["correction.threshold"] == str(trial.values.get("correction.threshold", 0.95))
        assert run.data.metrics.get("val_score") == trial.metrics.get("score")
        assert ("test_ap" in run.data.metrics) == (trial is finished.winner)
        steps = [point.step for point in server.connect().get_metric_history(run.info.run_id, "fusion/loss")]
        assert sorted(steps) == [10, 20, 30, 40][: 4 if trial.state == "finished" else 2]


def test_in_a_browser_the_first_page_has_the_trials_under_their_campaign(finished):
    with mlflow_page() as (page, expect):
        page.goto(server.first_page())
        campaign = page.get_by_role("link", name="space on synthetic")
        trials = page.get_by_role("link", name=re.compile(r"^trial \d+"))
        expect(campaign).to_be_visible()
        expect(trials).to_have_count(0)
        page.get_by_role("row").filter(has=campaign).get_by_role("button").first.click()
        expect(trials).to_have_count(TRIALS + 1)
        campaign.click()
        model = page.get_by_role("link", name="its model")
        expect(model).to_have_attribute("href", f"#/models/{NAME}/versions/1")


def test_concurrent_trials_train_phase_one_once(finished):
    trained = [run for run in runs_of(NAME)[1] if "groups/loss" in run.data.metrics]
    assert [run.data.tags["trial.number"] for run in trained] == ["1"]
    history = server.connect().get_metric_history(trained[0].info.run_id, "groups/loss")
    assert sorted(point.step for point in history) == [10, 20, 30]


def test_the_winner_is_the_best_on_validation_and_its_recipe_trains_the_registered_model(finished):
    assert finished.winner.metrics["score"] == max(trial.metrics.get("score", 0) for trial in finished.trials)
    assert finished.summary["val"]["ap"] == finished.winner.metrics["ap"]
    assert finished.summary["comparison"]["ap"]["first"] == finished.summary["test"]["ap"]
    recipe = choose_recipe(get_method("pgcc"), finished.recipe, {}, lambda: True)[1]
    expected = choose_recipe(get_method("pgcc"), "quick", SETTINGS | finished.winner.values, bool)[1]
    assert plain_settings(recipe) == plain_settings(expected)
    assert cytoray.load(f"models:/{NAME}@champion").card.synthetic
    page = Path(finished.out, "report.html").read_text()
    assert "too few groups to tell" in finished.verdict
    assert all(text in page for text in ("SYNTHETIC DATA", finished.verdict, 'alt="pareto"', 'alt="history score"'))
    assert len(list(csv.DictReader(Path(finished.out, "trials.csv").read_text().splitlines()))) == TRIALS + 1


def test_the_same_command_again_trains_and_registers_nothing(finished, space, smears, tmp_path):
    again = cytoray.tune(space, smears, trials=TRIALS + 1, name=NAME, out=tmp_path)
    assert (tmp_path / "winner/report.html").read_text() == Path(finished.out, "winner/report.html").read_text()
    assert (again.trials, again.verdict) == (finished.trials, finished.verdict)
    assert [version.uri for version in cytoray.models() if version.name == NAME] == [finished.model]


def test_a_search_of_what_the_recipe_never_reads_is_refused(smears):
    with pytest.raises(cytoray.UserError, match=r"searching correction\.threshold changes nothing"):
        cytoray.tune("pgcc_thresholds", smears, recipe="quick", settings=TINY | {"ccfs": False})


@pytest.mark.slow
def test_trials_on_two_workers_that_diverge_or_run_out_of_memory_fail_alone(cluster, smears, tmp_path):
    parameters = {
        "phase_two.learning_rate": {"choice": [3e-4, 1e30]},
        "detector.head_width": {"choice": [64, 10**10], "when": {"phase_two.learning_rate": 3e-4}},
    }
    space = write_space(tmp_path, parameters, settings=TINY)
    result = cytoray.tune(space, smears, trials=9, workers=2, name="failing")
    assert [trial.state for trial in result.trials] == ["finished", "failed", "failed"]
    causes = {trial.values["phase_two.learning_rate"]: trial.cause for trial in result.trials[1:]}
    assert "diverged" in causes[1e30]
    assert "Out of memory" in causes[3e-4]
    children = runs_of("failing")[1]
    assert [(run.info.status, run.data.tags["trial.cause"]) for run in children[1:]] == [
        ("FAILED", trial.cause) for trial in result.trials[1:]
    ]
    assert "No trial beat the base recipe" in result.verdict
