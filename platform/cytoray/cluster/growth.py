"""Asking the autoscaler for more nodes. Ray does not publish a cluster's limits, but says if a request can be met."""

import time
from collections.abc import Callable
from typing import Any

import ray
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.util import placement_group, remove_placement_group

_SECONDS_PER_LINE = 60
_SECONDS_OF_SILENCE = 60  # The autoscaler reports every five.


def total(resource: str) -> int:
    return int(ray.cluster_resources().get(resource, 0))


def can_grow() -> bool:
    """Only a launcher gives nodes a type, and only version 2 of the autoscaler reports its state."""
    status = _status()
    typed = any(node.ray_node_type_name for node in status.cluster_resource_state.node_states)
    return typed and status.autoscaling_state.last_seen_cluster_resource_state_version > 0


def grow(resource: str, count: int, say: Callable[[str], None], wait: bool = True) -> bool:
    """Whether the cluster has, or comes to have, that many GPUs or CPUs. Without `wait`, a promise of them is enough.

    The request is a placement group. Unlike `request_resources` it ends with the job, even one that is killed.
    """
    if total(resource) >= count:
        return True
    if not can_grow():
        return False
    # What other jobs hold counts as there: Ray Train waits for its turn.
    free = int(ray.available_resources().get(resource, 0))
    request = placement_group([{resource: 1}] * max(1, count - total(resource) + free))
    try:
        return _await(resource, count, request.id.hex(), say, wait)
    finally:
        remove_placement_group(request)


def _await(resource: str, count: int, request: str, say: Callable[[str], None], wait: bool) -> bool:
    seen = _status().cluster_resource_state.cluster_resource_state_version
    heard, next_line = time.monotonic(), 0.0
    while (present := total(resource)) < count:
        status, now = _status(), time.monotonic()
        state, pending = status.autoscaling_state, status.cluster_resource_state.pending_gang_resource_requests
        if state.last_seen_cluster_resource_state_version > seen:  # A report made since the request.
            seen, heard = state.last_seen_cluster_resource_state_version, now
            refused = any(request in entry.details for entry in state.infeasible_gang_resource_requests)
            if refused and len(pending) == 1:  # Otherwise other jobs' requests may have taken the room.
                return False
            if not (wait or refused):
                return True
            if now >= next_line:
                next_line = now + _SECONDS_PER_LINE
                wanted = f"{count} {resource}{'s' * (count > 1)}"
                say(f"Waiting for {wanted}, of which the cluster has {present}: {_reason(state, refused)}")
        elif now - heard > _SECONDS_OF_SILENCE:
            say("The cluster's autoscaler does not answer.")
            return False
        time.sleep(0.25)
    return True


def _reason(state: Any, refused: bool) -> str:
    if refused:
        return "other jobs asked first"
    failures = sorted(state.failed_instance_requests, key=lambda failure: failure.failed_ts)
    failed = f" (a launch of {failures[-1].ray_node_type_name} failed: {failures[-1].reason})" if failures else ""
    return f"the autoscaler is starting nodes{failed}"


def _status() -> Any:
    return GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status(timeout_s=30))
