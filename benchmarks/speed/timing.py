"""One piece of work, timed through our command and our Python function, and through a peer's script."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import cytoray
from cytoray.training.hardware import local_device
from speed.bare import Bare
from speed.turns import Program, in_turns

ON_GPU = local_device().type == "cuda"
TURN = None if ON_GPU else 0.5  # A GPU would work on through the others' turns, and hold all their memory.
# The allocator settings that cytoray gives itself, so that the peers have them too.
_ALLOCATOR = {"MALLOC_MMAP_MAX_": 0, "MALLOC_TRIM_THRESHOLD_": 2**31 - 1, "MALLOC_TOP_PAD_": 2**26}
_WITH_MODELS = "import cytoray, timm; cytoray.models()"
_CALL = """
import json, sys, time, cytoray
name, arguments, options = json.loads(sys.argv[1])
function, started = getattr(cytoray, name), time.time()
function(*arguments, quiet=True, **options)
print(started, time.time())
"""
Pair = tuple[float, float]
"""The seconds of a whole process, and those of a call in one that has done its imports."""


@dataclass
class Row:
    work: str
    size: str
    peer: str
    ours: Pair
    peers: list[Pair]
    """With its best settings, and with its defaults."""
    bare: Pair | None = None
    """The networks alone."""

    def less(self, smaller: "Row") -> "Row":
        """What the added input costs, without what every run costs."""
        ours, *peers = np.subtract([self.ours, *self.peers], [smaller.ours, *smaller.peers]).tolist()
        bare = self.bare and np.subtract(self.bare, smaller.bare).tolist()
        return Row(self.work, "the difference", self.peer, ours, peers, bare)


@dataclass
class Peer:
    module: str
    function: str
    told: dict[str, Any] = field(default_factory=dict)

    def program(self, settings: str, out: Path) -> Program:
        """With the settings `best` or `defaults`."""
        out.mkdir()
        (file := out / "job.json").write_text(json.dumps(self.told | {"out": out}, default=str))
        variables = _ALLOCATOR if settings == "best" else None
        return Program("-m", "peers", self.module, self.function, file, settings, variables=variables)


@contextmanager
def home(folder: Path) -> Iterator[Path]:
    """Its MLflow database exists, as it does after a user's first run."""
    with patch.dict(os.environ, {"CYTORAY_HOME": str(folder)}):
        cytoray.models()
        yield folder


def imports() -> Program:
    """What any script with a timm network pays."""
    return Program("-c", "import os, timm; os._exit(0)")


def command(
    folder: Path, name: str, *arguments: object, settings: Mapping[str, Any] | None = None, **options: object
) -> Program:
    flags = [f"--{option.replace('_', '-')}={value}" for option, value in options.items()]
    flags += [f"--set={setting}={json.dumps(value)}" for setting, value in (settings or {}).items()]
    with home(folder):
        return Program("-m", "cytoray", name, *arguments, *flags, variables={"CYTORAY_HOME": folder})


def call(folder: Path, name: str, *arguments: object, **options: object) -> Program:
    """The first in a new process, as the peer's is."""
    script = _CALL if name in ("prepare", "inspect") else _WITH_MODELS + _CALL
    with home(folder):
        described = json.dumps([name, arguments, options], default=str)
        return Program("-c", script, described, variables={"CYTORAY_HOME": folder})


@contextmanager
def both(name: str, *arguments: object, models: Path | None = None, out: bool = True) -> Iterator[list[Program]]:
    """The command and the call. Each has a copy of the registry of `models`, lest it wait for a paused one's lock."""
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        for folder in (one, other) if models else ():
            shutil.copy(models / "mlflow.db", folder)
        first, second = ({"out": f"{folder}/out"} if out else {} for folder in (one, other))
        yield [command(Path(one), name, *arguments, **first), call(Path(other), name, *arguments, **second)]


def race(ours: Sequence[Program], peer: Peer, bare: Bare | None = None) -> tuple[Pair, list[Pair], Pair | None]:
    """The last three fields of a row. `ours` is a command and a call."""
    with tempfile.TemporaryDirectory() as scratch:
        peers, importing = [peer.program(each, Path(scratch, each)) for each in ("best", "defaults")], imports()
        in_turns([*ours, *peers, *[importing] * bool(bare)], TURN, bare and bare.keep_up)
    theirs = [(each.seconds(), each.inner_seconds()) for each in peers]
    alone = bare and (bare.seconds() + importing.seconds(), bare.seconds())
    # On a small input, the tuning may cost more than it gains.
    return (ours[0].seconds(), ours[1].inner_seconds()), [tuple(np.min(theirs, 0).tolist()), theirs[1]], alone
