"""Joining workers into one process group. Ray Train's controller imports this, so PyTorch is imported late."""

import os
import socket
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psutil
import ray
from ray.train._internal.utils import get_address_and_port
from ray.train.backend import Backend, BackendConfig

from cytoray.cluster.nodes import this_node

_PATIENCE = timedelta(minutes=30)


def unite(call: Callable[..., ray.ObjectRef], count: int, gpus: float) -> None:
    """`call(rank, function, *arguments)` runs a function on one worker."""
    if count > 1:
        nodes = set(ray.get([call(rank, this_node) for rank in range(count)]))
        place = ray.get(call(0, _meeting_place, len(nodes) == 1))
        backend = "nccl" if gpus == 1 else "gloo"  # NCCL refuses two workers on one GPU.
        ray.get([call(rank, join_group, backend, place, rank, count) for rank in range(count)])


def join_group(backend: str, place: str, rank: int, count: int) -> None:
    from torch import distributed

    if place.startswith("file://"):
        interface = socket.if_indextoname(1)
        os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    else:  # Gloo would take the address of the host's name, which on many systems is a loopback one.
        own = ray.util.get_node_ip_address()
        owners = (name for name, addresses in psutil.net_if_addrs().items() if own in [a.address for a in addresses])
        interface = next(owners, "")
    if interface:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    distributed.init_process_group(backend, place, _PATIENCE, count, rank)


@dataclass
class Rendezvous(BackendConfig):
    backend: None = None
    """TorchTrainer reads it."""

    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        gpus = worker_group.get_resources_per_worker().get("GPU", 0)
        unite(worker_group.execute_single_async, len(worker_group), gpus)


def _meeting_place(one_node: bool) -> str:
    """A file, if that will do. Torch's TCP store would listen on every interface and query DNS."""
    if one_node:
        return f"file://{tempfile.gettempdir()}/cytoray-{uuid.uuid4().hex}"
    return "tcp://{}:{}".format(*get_address_and_port())
