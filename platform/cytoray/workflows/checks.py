"""The checks behind `doctor`. As a program, it runs one group of them and writes down each result at once."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cytoray import storage
from cytoray.errors import UserError, without_credentials
from cytoray.workflows.output import output_folder

type Checks = Generator[Callable[[], str]]


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str
    """What was found and, after a failure, what to do."""


@dataclass(frozen=True)
class Request:
    storage: str
    data: str | None
    method: str
    recipe: str | None
    settings: dict[str, Any]
    seconds: float
    gpus: bool = False


@dataclass(frozen=True)
class Group:
    """Checks that share a process. Each imports only what it needs."""

    names: tuple[str, ...]
    run: Callable[[Request], Checks]
    """For each name, a function that says what it found, or raises."""
    remedy: str
    """For a failure that brings none of its own."""


def _storage(request: Request) -> Checks:
    def check() -> str:
        root = output_folder(request.storage)
        if request.data:
            storage.check_exists(request.data, "Check --data.")
        return f"{root} can be written{f', and {request.data} is there' if request.data else ''}."

    yield check


def _cluster(request: Request) -> Checks:
    if (address := os.environ.get("RAY_ADDRESS", "")).startswith("http"):
        raise UserError(f"{address}, in RAY_ADDRESS, only takes jobs. Run: ray job submit -- cytoray doctor")
    from cytoray.cluster import health, nodes
    from cytoray.cluster.connection import connected

    seconds = request.seconds / 4  # So that a node which does not answer is named before the group's time is up.

    def shared() -> str:
        others = nodes.other_nodes()
        nodes.check_shared(
            others, output_folder(request.storage), request.data and storage.absolute(request.data), seconds
        )
        return f"All {len(others) + 1} nodes read and write the same files." if others else "There is no other node."

    with connected():
        yield lambda: health.check_nodes(seconds)
        yield lambda: health.check_gpus(seconds)
        yield shared


def _tracking(request: Request) -> Checks:
    from cytoray.tracking import server

    server.connect()
    yield lambda: f"MLflow answers at {server.shown_uri()}."


def _weights(request: Request) -> Checks:
    from cytoray.workflows.prefetch import weights

    recipe = request.recipe or ("large" if request.gpus else "quick")
    weights([request.method], recipes=[recipe], settings=request.settings, quiet=True)
    yield lambda: f"Those of {request.method}, recipe {recipe}, can be loaded."


GROUPS = {
    "storage": Group(("storage",), _storage, "Check --storage, its endpoint and your credentials."),
    "cluster": Group(
        ("cluster", "GPUs", "sharing"), _cluster, "Check RAY_ADDRESS and RAY_AUTH_TOKEN, and see: ray status"
    ),
    "tracking": Group(("tracking",), _tracking, "Check MLFLOW_TRACKING_URI, and that the server is running."),
    "weights": Group(
        ("weights",), _weights, "Fetch them first with cytoray weights; without internet, set HF_HUB_OFFLINE=1."
    ),
}


def run_group(group: Group, request: Request) -> Iterator[Check]:
    """A failure of one check does not stop the next, but one of their common start ends the group."""

    def failure(name: str, error: Exception) -> Check:
        text = " ".join(without_credentials(str(error)).split())
        foreign = f"{type(error).__name__}: {text[:200].rstrip('.')}. {group.remedy}"
        return Check(name, False, text if isinstance(error, UserError) else foreign)

    with contextlib.closing(group.run(request)) as checks:
        for name in group.names:
            try:
                check = next(checks)
            except Exception as error:
                yield failure(name, error)
                return
            try:
                yield Check(name, True, without_credentials(check()))
            except Exception as error:
                yield failure(name, error)


if __name__ == "__main__":
    with Path(sys.argv[2]).open("a") as results:
        for found in run_group(GROUPS[sys.argv[1]], Request(**json.load(sys.stdin))):
            print(json.dumps(found), file=results, flush=True)
