"""Cutting, writing and reading tiles with Ray Data."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import ray.data
from ray import cloudpickle
from ray.data import ExecutionResources
from ray.exceptions import RayTaskError
from ray.util.annotations import RayDeprecationWarning

from cytoray.cluster.nodes import on_this_node
from cytoray.data.training_tiles import PART_BYTES, Part, read_parts
from cytoray.errors import Explained


def write_parts(parts: Sequence[Part]) -> None:
    for _ in run_tasks([part.write for part in parts], len(parts)):
        pass


def run_tasks[T](tasks: Sequence[Callable[[], T]], batches: int) -> Iterator[T]:
    """Each task's result, from any node. They reserve no CPU, since a campaign's trials may hold them all."""
    quieten()
    try:
        items = ray.data.from_items([{"task": cloudpickle.dumps(task)} for task in tasks], override_num_blocks=batches)
        pool = ray.data.TaskPoolStrategy(size=min(batches, max(1, int(ray.cluster_resources().get("CPU", 0)))))
        with warnings.catch_warnings(action="ignore", category=RayDeprecationWarning):
            # Without a limit, a file that crashes its decoder would be tried for ever.
            results = items.map(_run, num_cpus=0, compute=pool, max_retries=3)
        for row in results.iter_rows():
            yield cloudpickle.loads(row["result"])
    except RayTaskError as error:
        raise first_explained([error.cause]) or error from None


def read_shard(files: list[str], readers: int) -> Iterator[pa.Table]:
    """Streams one worker's files. The readers reserve no CPU, so training that holds them all cannot starve them."""
    quieten()
    items = ray.data.from_items([{"file": file} for file in files], override_num_blocks=len(files))
    # Each worker would otherwise take half of the object store for its own.
    items.context.execution_options.resource_limits = ExecutionResources.for_limits(
        object_store_memory=2 * readers * PART_BYTES
    )
    pool = ray.data.TaskPoolStrategy(size=readers)
    here = on_this_node()  # Or each tile would cross the network twice.
    with warnings.catch_warnings(action="ignore", category=RayDeprecationWarning):
        tables = items.map_batches(
            _read, batch_size=None, batch_format="pyarrow", num_cpus=0, compute=pool, scheduling_strategy=here
        )
    try:
        yield from tables.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    except RayTaskError as error:
        raise first_explained([error.cause]) or error from None


def first_explained(errors: Sequence[BaseException | None]) -> Explained | None:
    """An error of ours that Ray has wrapped on its way from a worker."""
    for error in errors:
        while error is not None:
            if isinstance(error, Explained) and not isinstance(error, RayTaskError):
                return error
            error = getattr(error, "cause", None) or error.__cause__
    return None


def _run(row: dict[str, Any]) -> dict[str, bytes]:
    return {"result": cloudpickle.dumps(cloudpickle.loads(row["task"])())}


def _read(batch: pa.Table) -> Iterator[pa.Table]:
    yield from read_parts(batch["file"].to_pylist())


def quieten() -> None:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    context.execution_options.preserve_order = True  # So that a seed gives the same batches.
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
