"""Whole jobs in a network namespace that has only loopback, as a user would start them."""

import ipaddress
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cytoray.cluster.environment import NO_OUTSIDE_CONTACTS
from helpers import ROOT, TINY

ISOLATE = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
OPTIONS = shlex.join(f"--set={name}={value}" for name, value in TINY.items())

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ("unshare", "ip", "strace"))) or subprocess.call([*ISOLATE, "true"]) != 0,
    reason="needs network namespaces and strace",
)


def isolated(script, folder):
    """Runs with an empty home, and without any of the variables that keep Ray and MLflow quiet."""
    variables = {name: value for name, value in os.environ.items() if name not in NO_OUTSIDE_CONTACTS}
    variables |= {"HOME": str(folder), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for name in ("CYTORAY_HOME", "MLFLOW_TRACKING_URI", "PYTEST_CURRENT_TEST", "CI"):
        variables.pop(name, None)
    command = [*ISOLATE, "bash", "-ec", f"ip link set lo up\n{script}"]
    done = subprocess.run(command, env=variables, cwd=ROOT, capture_output=True, text=True, timeout=420)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.slow
def test_an_embedded_job_contacts_nothing_outside_loopback(smears, tmp_path):
    trace = f"strace --follow-forks --seccomp-bpf --trace=connect --output={tmp_path}/trace"
    done = isolated(f"{trace} jobs/pgcc.py --data {smears} --workers 2 {OPTIONS}", tmp_path)
    calls = (tmp_path / "trace").read_text()
    addresses = map(ipaddress.ip_address, re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', calls))
    assert {(getattr(address, "ipv4_mapped", None) or address).is_loopback for address in addresses} == {True}
    assert "htons(53)" not in calls
    assert re.search(r"Report: +\S+/cytoray/runs/\S+/report.html\nRegistry: sqlite:\S+.*\n$", done.stdout)
    assert len(done.stderr.splitlines()) < 15, done.stderr
    assert not (tmp_path / "ray_bootstrap_config.yaml").exists()


@pytest.mark.slow
def test_a_job_is_submitted_to_the_head_on_this_machine(smears, tmp_path):
    script = f"""
        cytoray head
        trap 'cytoray head --stop' EXIT
        ray job submit -- jobs/pgcc.py --data {smears} --out {tmp_path}/out {OPTIONS}
    """
    assert "Waiting for 1 worker" in isolated(script, tmp_path).stdout
    assert json.loads((tmp_path / "out/metrics.json").read_text())["model"] == "models:/pgcc-synthetic/1"
