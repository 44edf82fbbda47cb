"""Batch inference with Ray Data: tasks read pixels while actors, each with the model, score those read before."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
from ray import cloudpickle
from ray.data import ExecutionResources
from ray.exceptions import RayError, RayTaskError
from ray.util.annotations import RayDeprecationWarning

from cytoray.cluster.tiles import first_explained, quieten
from cytoray.cluster.workers import Node, Workers, size_workers
from cytoray.startup import collect_rarely

_IN_FLIGHT = 96 * 2**20  # Bytes of pixels for each reader, or they would run ahead until the object store is full.
_READERS_PER_GPU = 12


class Crashed(Exception):
    """A process died, and again when its work was retried."""


def size_scoring(nodes: Sequence[Node], asked: int | None) -> Workers:
    """One per GPU, or else per core: tiles are independent, and threads that share one wait for each other."""
    cores = 0 if any(node.get("GPU") for node in nodes) else sum(int(node.get("CPU", 0)) for node in nodes)
    return size_workers(nodes, asked or cores or None, 2**20)


def score_all[Header, Result](
    readers: Sequence[Callable[[], Iterable[tuple[Header, np.ndarray]]]],
    score: Callable[[Header, np.ndarray], Result],
    workers: Workers,
) -> Iterator[Result]:
    """`score` of all the uint8 arrays that the readers yield, roughly in their order."""
    quieten()
    cpus = int(ray.cluster_resources().get("CPU", 1))
    reading = max(1, min(cpus, workers.count * _READERS_PER_GPU) if workers.gpus else cpus // 4)
    items = ray.data.from_items(
        [{"read": cloudpickle.dumps(read)} for read in readers], override_num_blocks=len(readers)
    )
    options = items.context.execution_options
    options.preserve_order = False
    options.resource_limits = ExecutionResources.for_limits(object_store_memory=_IN_FLIGHT * (reading + workers.count))
    items.context.target_max_block_size = 1  # Each array is passed on at once.
    shared: dict[str, Any] = {"batch_size": None, "batch_format": "pyarrow", "zero_copy_batch": True}
    restarts = -1 if len(ray.nodes()) > 1 else 0  # With them Ray prints a warning that cannot be switched off.
    with warnings.catch_warnings(action="ignore", category=RayDeprecationWarning):
        # Readers reserve no CPU, since the actors hold them all. A file that crashes its decoder is not tried for ever.
        arrays = items.map_batches(
            _read, compute=ray.data.TaskPoolStrategy(size=reading), num_cpus=0, max_retries=3, **shared
        )
        results = arrays.map_batches(
            _Scorer, fn_constructor_args=([ray.put(score)], workers.threads),
            compute=ray.data.ActorPoolStrategy(size=workers.count, max_tasks_in_flight_per_actor=2),
            num_cpus=workers.cpus, num_gpus=workers.gpus, max_restarts=restarts, **shared,
        )  # fmt: skip
    try:
        batch: pa.Table
        for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            yield from map(cloudpickle.loads, batch["result"].to_pylist())
    except RayTaskError as error:
        raise first_explained([error.cause]) or error from None
    except RayError as error:
        raise Crashed(str(error).strip().partition("\n")[0]) from error


def _read(batch: pa.Table) -> Iterator[pa.Table]:
    for read in batch["read"].to_pylist():
        for header, pixels in cloudpickle.loads(read)():
            # From its buffer: `pa.array` never frees a memoryview, and would copy bytes twice.
            buffers = [None, *map(pa.py_buffer, (np.array([0, pixels.nbytes], np.int64), pixels.ravel()))]
            content = pa.Array.from_buffers(pa.large_binary(), 1, buffers)
            yield pa.table({"header": [cloudpickle.dumps((header, pixels.shape))], "pixels": content})


class _Scorer:
    def __init__(self, score: list[ray.ObjectRef], threads: int) -> None:
        collect_rarely()
        import torch  # Here, so that the readers start without it.

        from cytoray.training.hardware import tune_process

        torch.set_num_threads(threads)
        tune_process()
        self._score = ray.get(score[0])

    def __call__(self, batch: pa.Table) -> pa.Table:
        results = []
        for described, pixels in zip(batch["header"].to_pylist(), batch["pixels"], strict=True):
            header, shape = cloudpickle.loads(described)
            results.append(
                cloudpickle.dumps(self._score(header, np.frombuffer(pixels.as_buffer(), np.uint8).reshape(shape)))
            )
        return pa.table({"result": results})
