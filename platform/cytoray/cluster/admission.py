"""Before a job takes the cluster: waiting for the nodes that it needs, or refusing what can never work."""

import math
from collections.abc import Callable

from cytoray.cluster.growth import can_grow, grow, total
from cytoray.cluster.nodes import check_shared, other_nodes
from cytoray.cluster.workers import Node, node_resources
from cytoray.errors import UserError

Say = Callable[[str], None]


def offers_gpus(say: Say) -> bool:
    """Now, or on a node that the autoscaler can add."""
    return grow("GPU", 1, say, wait=False)


def nodes_for_training(root: str, data: str, workers: int | None, say: Say) -> list[Node]:
    """What `size_workers` may count on."""
    return _admit(root, data, workers or 1, workers or 1, workers or 1, say)


def nodes_for_screening(slide: str, workers: int | None, say: Say) -> list[Node]:
    """Its workers write nothing, so they need share no storage, but each must find the slides."""
    return _admit(None, slide, workers or 1, workers or 1, workers or 1, say)


def nodes_for_trials(
    root: str, data: str, workers: int, concurrent: int | None, gpus: float | None, say: Say
) -> list[Node]:
    """What `size_trials` may count on. Trials can take turns or share GPUs, so less than they ask for may do."""
    together = workers * (concurrent or 1)
    if not gpus:
        return _admit(root, data, together if gpus is None else 0, 1, together, say)
    per_card = int(1 / gpus)
    return _admit(root, data, math.ceil(together / per_card), math.ceil(workers / per_card), 0, say)


def _admit(root: str | None, data: str, gpus: int, fewest_gpus: int, cpus: int, say: Say) -> list[Node]:
    """The nodes that are there are probed first, so that a mistake starts no more of them."""
    check_shared(probed := other_nodes(), root, data)
    if can_grow():
        if not (gpus and _grow_towards("GPU", gpus, fewest_gpus, say)):
            if gpus and offers_gpus(say):
                raise UserError(
                    f"This job needs {fewest_gpus} GPUs, which is more than the cluster can grow to (it has "
                    f"{total('GPU')} now). Lower --workers, or raise the cluster's maxReplicas or max_workers."
                )
            _grow_towards("CPU", cpus, 1, say)
        known = {node["NodeID"] for node in probed}
        check_shared([node for node in other_nodes() if node["NodeID"] not in known], root, data)
    return node_resources()


def _grow_towards(resource: str, wanted: int, fewest: int, say: Say) -> bool:
    while not grow(resource, wanted, say):
        if wanted <= fewest:
            return False
        wanted = max(fewest, wanted // 2)
    return True
