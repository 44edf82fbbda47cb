"""Ray Train's TorchTrainer, with two changes."""

import os
import socket
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _TorchBackend
from torch import distributed


class Trainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Without the watchdog that frees a dead controller's resources, as the end of the job does anyway.

        It polls the dashboard, which an embedded Ray lacks, and then holds up the end by up to ten seconds.
        """
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]  # mypy sees Ray Train v1.
        return [callback for callback in callbacks if type(callback).__name__ != "PlacementGroupCleanerCallback"]


@dataclass
class Rendezvous(TorchConfig):
    """Workers on one node meet through a file. Torch's TCP store would listen on every interface and query DNS."""

    file: str = ""

    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        count = len(worker_group)
        if len(set(worker_group.execute(_node))) > 1:
            super().on_start(worker_group, backend_config)
        elif count > 1:
            backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
            place = f"file://{backend_config.file}"
            ray.get([worker_group.execute_single_async(r, join_group, backend, place, r, count) for r in range(count)])


def _node() -> str:
    return ray.get_runtime_context().get_node_id()


def join_group(backend: str, place: str, rank: int, count: int) -> None:
    """`place` is a file:// URI for workers on one node, which then talk over loopback, or else tcp://."""
    if place.startswith("file://"):
        loopback = socket.if_indextoname(1)
        os.environ.setdefault("GLOO_SOCKET_IFNAME", loopback)
        os.environ.setdefault("NCCL_SOCKET_IFNAME", loopback)
        Path(place.removeprefix("file://")).parent.mkdir(parents=True, exist_ok=True)  # The driver may be elsewhere.
    distributed.init_process_group(backend, place, timedelta(seconds=TorchConfig.timeout_s), count, rank)
