"""Asking every node a question, and whether they all see the same files."""

import contextlib
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cytoray import storage
from cytoray.errors import UserError, some

Record = Mapping[str, Any]
"""An entry of `ray.nodes()`."""

_SECONDS_TO_ANSWER = 300  # A new node may first have to fetch the job's code.
_SECONDS_TO_APPEAR = 3  # NFS may hide a new file for a moment.


def live_nodes() -> list[Record]:
    return [node for node in ray.nodes() if node["Alive"]]


def this_node() -> str:
    return ray.get_runtime_context().get_node_id()


def other_nodes() -> list[Record]:
    here = this_node()
    return [node for node in live_nodes() if node["NodeID"] != here]


def on_this_node() -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(this_node(), soft=False)


def faults_on(nodes: Sequence[Record], check: Callable[[], None], seconds: float) -> list[str]:
    """Runs `check` on each node. One sentence for each thing that it raised, with the nodes where it did."""
    # It reserves nothing, so a busy node answers too.
    task = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(lambda: check())
    answers = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote()
        for node in nodes
    ]
    deadline, faults = time.monotonic() + seconds, dict[str, list[str]]()
    for node, answer in zip(nodes, answers, strict=True):
        try:
            ray.get(answer, timeout=max(0.1, deadline - time.monotonic()))
            continue
        except GetTimeoutError:
            ray.cancel(answer, force=True)
            fault = f"no answer within {seconds:.0f} s"
        except RayError as error:
            if node["NodeID"] not in {alive["NodeID"] for alive in live_nodes()}:
                continue  # Preempted meanwhile, and so no longer part of the cluster.
            cause = error.cause if isinstance(error, RayTaskError) else error
            fault = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
        faults.setdefault(fault, []).append(node["NodeManagerAddress"])
    return [f"On {some(addresses)}: {fault}." for fault, addresses in faults.items()]


def check_shared(
    nodes: Sequence[Record], root: str | None, data: str | None, seconds: float = _SECONDS_TO_ANSWER
) -> None:
    """Refuses storage that the nodes do not share with this process, and data that they cannot find.

    A path's looks say nothing, since it may be on NFS. So each node must find a file that was just written here.
    """
    if not nodes:
        return
    with contextlib.ExitStack() as stack:
        probe = f"{root}/.probe-{uuid.uuid4().hex}"
        if root:
            storage.write_bytes(probe, b"probe")
            stack.callback(storage.remove_file, probe)
        faults = faults_on(nodes, partial(_reach, root, probe, data), seconds)
    if faults:
        raise UserError(
            f"The nodes do not share their files. {' '.join(faults)} Pass a --storage and --data that every node "
            "reaches with its own credentials, such as s3://BUCKET/FOLDER, or a disk that all mount at the same path."
        )


def _reach(root: str | None, probe: str, data: str | None) -> None:
    deadline = time.monotonic() + _SECONDS_TO_APPEAR
    while root and not storage.exists(probe):
        if time.monotonic() > deadline:
            raise UserError(f"a file just written to {root} is not there")
        time.sleep(0.5)
    if root:
        storage.check_writable(root)
    if data and not storage.exists(data):
        raise UserError(f"{data} is not there")
