import queue
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import requests
from mlflow import MlflowClient

from cytoray.errors import Outage
from cytoray.tracking import outbox, registry, server
from cytoray.tracking.runs import JOB, start_run, unfinished_run
from cytoray.training.task import Progress


@pytest.fixture(scope="module")
def client():
    return server.connect()


def test_a_job_carries_on_in_its_run_until_that_has_finished_and_logs_each_step_once(client):
    history = [Progress("stage", step, 30, {"loss": 1 / step}) for step in (10, 20, 30)]
    with pytest.raises(ZeroDivisionError), start_run(client, "resumed", "a", {JOB: "key"}) as first:
        first.log_progress(history[1:2])
        raise ZeroDivisionError
    assert unfinished_run(client, "resumed", "another key") is None
    with start_run(client, "resumed", "a", {JOB: "key"}, unfinished_run(client, "resumed", "key")) as second:
        second.complete(history)
    assert second.id == first.id
    assert sorted(point.step for point in client.get_metric_history(first.id, "stage/loss")) == [10, 20, 30]
    assert unfinished_run(client, "resumed", "key") is None


def test_the_run_of_a_killed_driver_is_ended_with_its_trials_and_no_other(client):
    experiment = server.experiment(client, "silent")
    dead, alive = (client.create_run(experiment, tags={"heartbeat": str(time.time() - age)}) for age in (1000, 100))
    trials = [client.create_run(experiment, tags={"mlflow.parentRunId": run.info.run_id}) for run in (dead, alive)]
    foreign = client.create_run(experiment)
    with start_run(client, "silent", "next", {}):
        statuses = [client.get_run(run.info.run_id).info.status for run in (dead, alive, *trials, foreign)]
    assert statuses == ["KILLED", "RUNNING", "KILLED", "RUNNING", "RUNNING"]


def test_versions_challenge_the_champion_in_turn(client, tmp_path):
    client.create_registered_model("raced")
    for _ in range(2):
        client.create_model_version("raced", str(tmp_path), tags={"contest": "pending"})
    order = []

    def contest(version):
        with registry.in_turn(client, "raced", version):
            order.append(version)

    with ThreadPoolExecutor() as pool:
        later = pool.submit(contest, 2)
        time.sleep(0.3)
        contest(1)
        later.result()
    assert order == [1, 2]


def test_the_outbox_keeps_its_order_through_an_outage_and_does_not_hold_up_its_caller(monkeypatch):
    monkeypatch.setattr(outbox, "_SECONDS_TO_RETRY", 0.01)
    said, sent, is_up = queue.Queue(), [], threading.Event()
    box = outbox.Outbox(said.put)

    def send(number):
        if not is_up.is_set():
            raise requests.ConnectionError
        sent.append(6 // number)

    box.post(partial(send, 6))
    assert "MLflow does not answer" in said.get(timeout=60)
    with pytest.raises(requests.ConnectionError):
        box.drain()
    for number in (1, 0, 2):
        box.post(partial(send, number))
    said.get(timeout=60)
    is_up.set()
    with pytest.raises(ZeroDivisionError):  # A refusal holds up nothing behind it.
        box.drain()
    assert sent == [6, 3]
    assert said.empty()


def test_a_server_that_is_gone_is_one_message(monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        gone = MlflowClient(f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(Outage, match="does not answer"), start_run(gone, "any", "any", {}):
            pass
