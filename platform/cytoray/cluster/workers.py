"""How many workers train, and what each gets of the cluster."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import ray

from cytoray.errors import UserError

_CORES_PER_WORKER = 8  # Beyond this, a second process gains more than further threads.


@dataclass(frozen=True)
class Workers:
    count: int
    gpu: bool
    cpus: float
    """Reserved for each."""

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def __str__(self) -> str:
        each = "one GPU" if self.gpu else f"{self.threads} CPU thread{'s' * (self.threads > 1)}"
        return f"1 worker with {each}" if self.count == 1 else f"{self.count} workers with {each} each"


def node_resources() -> list[Mapping[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def size_workers(nodes: Sequence[Mapping[str, float]], asked: int | None, batch_size: int) -> Workers:
    """One per GPU if there are any, else one per node or per eight cores, and no more than a batch has images."""
    if gpus := int(sum(node.get("GPU", 0) for node in nodes)):
        if asked and asked > gpus:
            raise UserError(f"--workers {asked}: the cluster has {gpus} GPUs, and each worker takes one. Lower it.")
        cpus = min(node.get("CPU", 0) / node["GPU"] for node in nodes if node.get("GPU"))
        return Workers(asked or min(gpus, batch_size), True, _reservable(min(cpus, _CORES_PER_WORKER)))
    cores = [node["CPU"] for node in nodes if node.get("CPU")]
    if not cores:
        raise UserError("The cluster has no node with CPUs to train on. Add a worker node.")
    count = asked or min(batch_size, sum(max(1, int(node // _CORES_PER_WORKER)) for node in cores))
    # The largest equal share of which the nodes hold enough.
    shares = sorted((node / parts for node in cores for parts in range(1, count + 1)), reverse=True)
    return Workers(count, False, _reservable(shares[count - 1]))


def _reservable(cpus: float) -> float:
    """Ray takes fractions only below 1."""
    return math.floor(cpus) or math.floor(cpus * 100) / 100
