"""The stored state of a campaign: one JSON file for the study and one per trial, each written whole."""

import dataclasses
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from cytoray import storage
from cytoray.errors import without_credentials
from cytoray.methods.kind import Objective
from cytoray.recipes import restore
from cytoray.tuning.parameters import Values

FORMAT = 1


@dataclass
class Trial:
    number: int
    """From 1."""
    values: Values
    """What it changes in the base recipe."""
    origin: Literal["paper", "base", "sampler"] = "sampler"
    state: Literal["running", "finished", "stopped", "failed"] = "running"
    metrics: dict[str, float] = field(default_factory=dict)
    """On validation, once it has finished."""
    checks: dict[str, dict[str, float]] = field(default_factory=dict)
    """The objectives at each validation during training."""
    cause: str = ""
    """Why it failed or was stopped."""
    code: str = ""
    """A hash of the source that trained it."""
    reused: tuple[str, ...] = ()
    seconds: float = 0


@dataclass
class Header:
    space: dict[str, Any]
    recipe_name: str
    base: dict[str, Any]
    """Every setting of the base recipe, as resolved when the study began."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    seconds: float = 0
    """Spent on trials, over all runs of the command."""
    concurrent: int = 1
    """In the latest of those runs."""
    verdicts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each look at the test split, by the winner's number."""


class Study:
    def __init__(self, folder: str, new: Header, objectives: dict[str, Objective]) -> None:
        """Opens the study in the folder. `new` counts only if there is none yet."""
        self.folder, self.header, self.objectives = folder, new, objectives
        if storage.exists(f"{folder}/study.json"):
            self.header = restore(Header, storage.read_versioned(f"{folder}/study.json", FORMAT))
        else:
            self.save()
        files = storage.list_files(f"{folder}/trials")
        trials = (restore(Trial, storage.read_versioned(file, FORMAT)) for file in files)
        self.trials = sorted(trials, key=lambda trial: trial.number)

    def save(self, trial: Trial | None = None) -> None:
        if trial is not None:
            _write(f"{self.folder}/trials/{trial.number:05}.json", trial)
        _write(f"{self.folder}/study.json", self.header)

    def add(self, trial: Trial) -> Trial:
        self.trials.append(trial)
        self.save(trial)
        return trial

    def unmask(self, given: Sequence[Values]) -> None:
        """A URI's credentials are not stored, so they are taken from the values that this run was given."""
        known = {(name, without_credentials(str(value))): value for values in given for name, value in values.items()}
        for values in (self.header.base, *(trial.values for trial in self.trials)):
            values |= {name: known.get((name, str(each)), each) for name, each in values.items() if "***" in str(each)}

    def retry_failed(self) -> None:
        self.header.verdicts = {n: found for n, found in self.header.verdicts.items() if not found["base_failure"]}
        for trial in self.having("failed"):
            trial.state, trial.cause = "running", ""
            self.save(trial)

    def having(self, *states: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.state in states]

    def merits(self, metrics: dict[str, float]) -> list[float]:
        """The objectives, signed so that higher is better."""
        return [objective.sign * metrics[name] for name, objective in self.objectives.items()]

    def ranked(self) -> list[Trial]:
        """Finished trials, best first: by the first objective, then the second. A tie goes to the base recipe."""

        def rank(trial: Trial) -> tuple[list[float], bool, int]:
            return self.merits(trial.metrics), self.is_base(trial), -trial.number

        return sorted(self.having("finished"), key=rank, reverse=True)

    def front(self) -> list[Trial]:
        """The trials that no other beats in one objective without losing in the other."""
        front: list[Trial] = []
        for trial in self.ranked():
            if not front or self.merits(trial.metrics)[-1] > self.merits(front[-1].metrics)[-1]:
                front.append(trial)
        return front

    def is_base(self, trial: Trial) -> bool:
        return all(self.header.base[name] == value for name, value in trial.values.items())


def _write(uri: str, record: Header | Trial) -> None:
    storage.write_json(uri, {"format": FORMAT, **dataclasses.asdict(record)})
