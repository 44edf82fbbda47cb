"""One piece of work, timed through our command and our Python function, and through a peer's script."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import cytoray

# The allocator settings that cytoray gives itself, so that the peers have them too.
_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1), "MALLOC_TOP_PAD_": str(2**26)}
_WITH_MODELS = "import cytoray, timm; cytoray.models()"
_CALL = """
import json, sys, time, cytoray
name, arguments, options = json.loads(sys.argv[1])
function, started = getattr(cytoray, name), time.perf_counter()
function(*arguments, quiet=True, **options)
print(time.perf_counter() - started)
"""


@dataclass
class Row:
    """Each pair is the seconds of a whole process, and those of a call in one that has done its imports."""

    work: str
    size: str
    peer: str
    ours: tuple[float, float]
    peers: list[tuple[float, float]]
    """With its best settings, and with its defaults."""
    bare: float | None = None
    """The network alone."""
    remarks: dict[str, float] = field(default_factory=dict)

    def less(self, smaller: "Row") -> "Row":
        """What the added input costs, without what every run costs."""
        ours, *peers = np.subtract([self.ours, *self.peers], [smaller.ours, *smaller.peers]).tolist()
        return Row(self.work, "the difference", self.peer, ours, peers, self.bare and self.bare - smaller.bare)


def process(*arguments: object, variables: Mapping[str, str] | None = None) -> tuple[float, str]:
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | dict(variables or {})
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], env=variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{arguments} failed:\n{done.stderr[-3000:]}")
    return time.perf_counter() - started, done.stdout


@cache
def imports() -> float:
    """What any script with a timm network pays."""
    return min(process("-c", "import timm")[0] for _ in range(2))


@contextmanager
def home(folder: Path) -> Iterator[None]:
    """Its MLflow database exists, as it does after a user's first run."""
    with patch.dict(os.environ, {"CYTORAY_HOME": str(folder)}):
        cytoray.models()
        yield


def command(name: str, *arguments: object, settings: Mapping[str, Any] | None = None, **options: object) -> float:
    flags = [f"--{option.replace('_', '-')}={value}" for option, value in options.items()]
    flags += [f"--set={setting}={json.dumps(value)}" for setting, value in (settings or {}).items()]
    return process("-m", "cytoray", name, *arguments, *flags)[0]


def call(name: str, *arguments: object, **options: object) -> float:
    """The first in a new process, as the peer's is."""
    described = json.dumps([name, arguments, options], default=str)
    return float(process("-c", _CALL if name in ("prepare", "inspect") else _WITH_MODELS + _CALL, described)[1])


def both(name: str, *arguments: object) -> tuple[float, float]:
    """For the commands that write to --out and keep nothing else."""
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        return command(name, *arguments, out=first), call(name, *arguments, second)


def peer(module: str, function: str, **specification: Any) -> list[tuple[float, float]]:
    times = []
    for settings in ("best", "defaults"):
        with tempfile.TemporaryDirectory() as out:
            (file := Path(out, "job.json")).write_text(json.dumps(specification | {"out": out}, default=str))
            variables = _ALLOCATOR if settings == "best" else None
            whole, printed = process("-m", "peers", module, function, file, settings, variables=variables)
        times.append((whole, float(printed.split()[-1])))
    return [min(times), times[1]]  # On a small input, the tuning may cost more than it gains.
