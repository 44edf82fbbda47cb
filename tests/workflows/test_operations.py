"""`doctor`, `weights`, and servers in the background."""

import dataclasses
import json
import socket
import subprocess
import sys
import time

import pytest
import typer
from typer.testing import CliRunner

from cytoray.cli.operations import register
from cytoray.cluster import health
from cytoray.cluster.background import Background
from cytoray.errors import UserError
from cytoray.workflows import diagnosis, services
from cytoray.workflows.checks import GROUPS, Check, Request, run_group
from cytoray.workflows.prefetch import weights

RANDOM = {"backbone.name": "test_convnext", "backbone.weights": "random"}
WITH_A_CHILD = """
import socket, subprocess
server = socket.create_server(("127.0.0.1", 0))
child = subprocess.Popen(["sleep", "600"], pass_fds=[server.fileno()])
print(server.getsockname()[1], "up")
child.wait()
"""


@pytest.fixture
def asked(tmp_path):
    return Request(str(tmp_path), None, "lcc", None, RANDOM, 120)


@pytest.fixture
def silent():
    """The port of a server that accepts and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def test_a_sound_set_up_passes(asked):
    found = diagnosis.run_bounded("storage", asked)
    found += [check for name in ("tracking", "weights") for check in run_group(GROUPS[name], asked)]
    assert [(check.name, check.ok) for check in found] == [("storage", True), ("tracking", True), ("weights", True)]


@pytest.mark.parametrize(
    ("group", "changes", "remedy"),
    [
        ("storage", {"storage": f"{__file__}/work"}, "Choose another folder"),
        ("storage", {"data": "absent"}, "Check --data"),
        ("weights", {"settings": RANDOM | {"backbone.weights": "absent.safetensors"}}, "--set backbone.weights="),
        ("weights", {"method": "pgc"}, "Did you mean pgcc"),
    ],
)
def test_a_fault_gets_its_remedy(asked, group, changes, remedy):
    (found,) = run_group(GROUPS[group], dataclasses.replace(asked, **changes))
    assert not found.ok
    assert remedy in found.detail


def test_checks_that_need_the_cluster_fail_with_it(asked, silent, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", f"http://ann:hunter2@127.0.0.1:{silent}")
    found = diagnosis.run_bounded("cluster", asked)
    assert [(check.name, check.ok) for check in found] == [("cluster", False), ("GPUs", False), ("sharing", False)]
    assert "ray job submit -- cytoray doctor" in found[0].detail
    assert "hunter2" not in str(found)


def test_a_silent_server_is_not_waited_for(asked, silent, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent}")
    started = time.monotonic()
    (found,) = diagnosis.run_bounded("tracking", dataclasses.replace(asked, seconds=1))
    assert time.monotonic() - started < 20
    assert found == ("tracking", False, f"No answer within 1 s (--timeout). {GROUPS['tracking'].remedy}")


def test_a_node_with_other_packages_is_named():
    with pytest.raises(UserError, match=r"^torch is [\d.]+, not 1.0$"):
        health._has_packages(health._versions() | {"torch": "1.0"})


@pytest.mark.parametrize("failing", [None, "tracking"])
def test_doctor_prints_a_line_per_check_and_fails_if_any_does(failing, monkeypatch):
    def run(group, _):
        return [Check(name, name != failing, "Seen.") for name in GROUPS[group].names]

    monkeypatch.setattr(diagnosis, "run_bounded", run)
    register(app := typer.Typer())
    result = CliRunner().invoke(app, ["doctor"])
    assert [line.split()[0] for line in result.stdout.splitlines()] == [
        *["ok"] * 4,
        "FAILED" if failing else "ok",
        "ok",
    ]
    assert isinstance(result.exception, UserError) if failing else result.exit_code == 0
    assert len(json.loads(CliRunner().invoke(app, ["doctor", "--json"]).stdout)) == 6


def test_weights_are_fetched_for_both_default_recipes():
    assert list(weights(["ets"], settings=RANDOM, quiet=True).bytes) == ["ets quick", "ets large"]


def test_a_server_is_stopped_with_its_children_and_nothing_else(silent):
    server = Background("test", "The server", ready="up")
    server.start([sys.executable, "-c", WITH_A_CHILD], {})
    connection = socket.create_connection(("127.0.0.1", int(server.path(".log").read_text().split()[0])), timeout=30)
    with pytest.raises(UserError, match="running already"):
        server.check_free(silent, "--port")
    assert server.stop()
    with connection, pytest.raises(ConnectionResetError):
        connection.recv(1)
    with pytest.raises(UserError, match="is in use"):
        server.check_free(silent, "--port")
    with subprocess.Popen(["sleep", "600"]) as stranger:
        server.path(".pid").write_text(str(stranger.pid))
        assert not server.stop()
        assert stranger.poll() is None
        stranger.kill()


def test_a_server_that_ends_at_once_is_reported():
    with pytest.raises(UserError, match=r"did not start.*test\.log"):
        Background("test", "The server", ready="up").start([sys.executable, "-c", "pass"], {})


def test_the_head_is_stopped_again_if_mlflow_cannot_start(silent, monkeypatch):
    calls = []
    monkeypatch.setattr(services, "start_head", calls.append)
    monkeypatch.setattr(services, "stop_head", lambda: calls.append("stopped"))
    with pytest.raises(UserError, match="--mlflow-port"):
        services.start_services(8265, silent)
    assert calls == [8265, "stopped"]
