"""Against a stand-in for the autoscaler, and with real nodes for the probe."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

from cytoray.cluster import admission, growth
from cytoray.cluster.environment import head_environment
from cytoray.errors import UserError


class Autoscaler:
    """Adds a node of two CPUs, and a GPU if any are allowed, at every fifth look."""

    def __init__(self, nodes=0, most=4, busy=0, gpus=True, launched=True, rivals=0):
        self.nodes, self.most, self.busy, self.launched, self.rivals = nodes, most, busy, launched, rivals
        self.node, self.looks, self.request = {"CPU": 2, "GPU": int(gpus)}, 0, []

    def resources(self):
        return {name: amount * self.nodes for name, amount in self.node.items()}

    def ask(self, bundles):
        self.request = bundles
        return SimpleNamespace(id=b"\x01\x02")

    def status(self):
        self.looks += 1
        reply = GetClusterStatusReply()
        state, report = reply.cluster_resource_state, reply.autoscaling_state
        state.node_states.add(ray_node_type_name="head" * self.launched)
        state.cluster_resource_state_version = report.last_seen_cluster_resource_state_version = self.looks
        if self.request:
            (resource,) = self.request[0]
            self.rivals = max(0, self.rivals - 1)
            for details in ["0102:PACK|PENDING", *["ff:PACK|PENDING"] * bool(self.rivals)]:
                state.pending_gang_resource_requests.add(details=details)
            if self.rivals or len(self.request) > self.most * self.node[resource] - self.busy:
                report.infeasible_gang_resource_requests.add(details="0102:PACK|PENDING")
            elif self.looks % 5 == 0:
                self.nodes += 1
        return reply


@pytest.fixture
def autoscaler(monkeypatch):
    def install(**options):
        made = Autoscaler(**options)
        monkeypatch.setattr(growth, "_status", made.status)
        monkeypatch.setattr(growth, "placement_group", made.ask)
        monkeypatch.setattr(growth, "remove_placement_group", lambda _: made.ask([]))
        monkeypatch.setattr(growth, "time", SimpleNamespace(monotonic=lambda: made.looks, sleep=lambda _: None))
        monkeypatch.setattr(growth.ray, "cluster_resources", made.resources)
        monkeypatch.setattr(growth.ray, "available_resources", lambda: {"GPU": made.nodes - made.busy})
        monkeypatch.setattr(admission, "other_nodes", list)
        monkeypatch.setattr(admission, "node_resources", lambda: [made.node] * made.nodes)
        return made

    return install


@pytest.mark.parametrize(
    ("cluster", "workers", "nodes", "line"),
    [
        ({}, 4, 4, "Waiting for 4 GPUs, of which the cluster has 0: the autoscaler is starting nodes"),
        ({}, None, 1, "Waiting for 1 GPU,"),
        ({"nodes": 2, "busy": 2}, 4, 4, "Waiting for 4 GPUs, of which the cluster has 2"),
        ({"rivals": 5}, 2, 2, "other jobs asked first"),
        ({"gpus": False}, 4, 2, "Waiting for 4 CPUs"),
    ],
)
def test_a_cluster_that_can_grow_is_waited_for(autoscaler, cluster, workers, nodes, line):
    made, said = autoscaler(**cluster), []
    assert len(admission.nodes_for_training("root", "data", workers, said.append)) == nodes
    assert len(said) == 1
    assert line in said[0]
    assert not made.request


@pytest.mark.parametrize("cluster", [{}, {"nodes": 2, "busy": 2}])
def test_more_gpus_than_it_can_ever_have_are_refused(autoscaler, cluster):
    made = autoscaler(**cluster)
    with pytest.raises(UserError, match=r"needs 5 GPUs.*Lower --workers, or raise"):
        admission.nodes_for_training("root", "data", 5, pytest.fail)
    assert not made.request


def test_a_fixed_cluster_is_not_waited_for(autoscaler):
    autoscaler(nodes=1, launched=False)
    assert len(admission.nodes_for_training("root", "data", 3, pytest.fail)) == 1


@pytest.mark.parametrize(("workers", "concurrent", "gpus", "nodes"), [(1, 16, None, 4), (2, 4, 0.25, 2), (1, 2, 0, 1)])
def test_trials_take_what_can_be_had(autoscaler, workers, concurrent, gpus, nodes):
    autoscaler()
    assert len(admission.nodes_for_trials("root", "data", workers, concurrent, gpus, print)) == nodes


@pytest.mark.parametrize("gpus", [True, False])
def test_gpus_that_are_not_there_yet_count_for_the_default_recipe(autoscaler, gpus):
    autoscaler(gpus=gpus)
    assert admission.offers_gpus(pytest.fail) is gpus


TWO_NODES = """
import sys
import ray
from ray.cluster_utils import Cluster
from cytoray.cluster import admission, health
from cytoray.errors import UserError

shared = sys.argv[1]
cluster = Cluster()
cluster.add_node(num_cpus=0, include_dashboard=False, object_store_memory=10**8)
cluster.add_node(num_cpus=1, object_store_memory=10**8)
ray.init(cluster.address, log_to_driver=False)
try:
    print(len(admission.nodes_for_training(shared, shared, None, print)))
    # Storage in memory is this process's alone, as a local disk is its node's.
    for root, data in (("memory://work", shared), (shared, f"{shared}/absent")):
        try:
            admission.nodes_for_training(root, data, None, print)
        except UserError as error:
            print(error)
    print(health.check_nodes(120))
finally:
    ray.shutdown()
    cluster.shutdown()
"""


def test_only_files_that_every_node_finds_are_admitted(tmp_path):
    (home := tmp_path / "home").mkdir()
    (shared := tmp_path / "shared").mkdir()
    variables = os.environ | head_environment(home) | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "test"}
    done = subprocess.run(
        [sys.executable, "-c", TWO_NODES, shared], env=variables, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    count, local, absent, healthy = done.stdout.splitlines()
    assert count == "2"
    assert "a file just written to memory://work is not there. Pass a --storage" in local
    assert f"{shared}/absent is not there" in absent
    assert "2 nodes" in healthy
    assert not list(shared.iterdir())
