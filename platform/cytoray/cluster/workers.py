"""How many workers train, and what each gets of the cluster."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cytoray.cluster.nodes import live_nodes
from cytoray.errors import UserError

Node = Mapping[str, float]

_CORES_PER_WORKER = 8  # Beyond this, a second process gains more than further threads.


@dataclass(frozen=True)
class Workers:
    count: int
    gpus: float
    """Of each: none, one, or a share of one."""
    cpus: float
    """Reserved for each."""
    memory: float = 0
    """Each one's share of its node's, in bytes."""

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def __str__(self) -> str:
        each = f"{self.threads} CPU thread{'s' * (self.threads > 1)}"
        if self.gpus:
            each = "one GPU" if self.gpus == 1 else f"{self.gpus:.2g} of a GPU"
        return f"1 worker with {each}" if self.count == 1 else f"{self.count} workers with {each} each"


def node_resources() -> list[Node]:
    return [node["Resources"] for node in live_nodes()]


def size_workers(nodes: Sequence[Node], asked: int | None, batch_size: int) -> Workers:
    """One per GPU if there are any, else one per node or per eight cores, and no more than a batch has images."""
    if gpus := _gpus(nodes):
        if asked and asked > gpus:
            raise UserError(f"--workers {asked}: the cluster has {gpus} GPUs, and each worker takes one. Lower it.")
        return _on_gpus(nodes, asked or min(gpus, batch_size), 1)
    return _on_cpus(nodes, asked or min(batch_size, _cpu_teams(nodes)))


def size_trials(nodes: Sequence[Node], workers: int, concurrent: int | None, gpus: float | None) -> tuple[int, Workers]:
    """How many trials run at once, and each one's workers. All of them together always fit the cluster."""
    cards = _gpus(nodes)
    if gpus == 0 or (gpus is None and not cards):
        slots = concurrent or max(1, _cpu_teams(nodes) // workers)
        return slots, dataclasses.replace(_on_cpus(nodes, slots * workers), count=workers)
    if not cards:
        raise UserError(f"--gpus {gpus:g}: the cluster has no GPU. Leave it out.")
    per_card = int(1 / gpus) if gpus else math.ceil((concurrent or 1) * workers / cards)
    if not (room := cards * per_card // workers):
        raise UserError(f"--workers {workers} with --gpus {gpus:g} each need more than the cluster's {cards} GPUs.")
    return min(concurrent or room, room), _on_gpus(nodes, workers, per_card)


def _gpus(nodes: Sequence[Node]) -> int:
    return sum(int(node.get("GPU", 0)) for node in nodes)


def _cpu_teams(nodes: Sequence[Node]) -> int:
    return sum(max(1, int(node["CPU"] // _CORES_PER_WORKER)) for node in nodes if node.get("CPU"))


def _on_gpus(nodes: Sequence[Node], count: int, per_card: int) -> Workers:
    cpus = min(node.get("CPU", 0) / node["GPU"] for node in nodes if node.get("GPU")) / per_card
    return Workers(count, _reservable(1 / per_card), _reservable(min(cpus, _CORES_PER_WORKER)))


def _on_cpus(nodes: Sequence[Node], count: int) -> Workers:
    nodes = [node for node in nodes if node.get("CPU")]
    if not nodes:
        raise UserError("The cluster has no node with CPUs to train on. Add a worker node.")
    # The largest equal share of which the nodes hold enough.
    share = sorted((node["CPU"] / parts for node in nodes for parts in range(1, count + 1)), reverse=True)[count - 1]
    return Workers(count, 0, _reservable(share), share * min(node.get("memory", 0) / node["CPU"] for node in nodes))


def _reservable(amount: float) -> float:
    """Ray takes fractions only below 1, and counts in ten-thousandths."""
    return math.floor(amount) or math.floor(amount * 10_000) / 10_000
