"""Decides which trial runs next and which stops, and stores each as it ends."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from cytoray.errors import UserError
from cytoray.training.task import Progress
from cytoray.tuning.space import Budget
from cytoray.tuning.stopping import reason_to_stop
from cytoray.tuning.study import Study, Trial
from cytoray.tuning.work import Scored, TrialWork


class Listener(Protocol):
    def started(self, trial: Trial) -> None: ...
    def progressed(self, trial: Trial, history: Sequence[Progress]) -> None: ...
    def ended(self, trial: Trial) -> None: ...


class Unfit(UserError):
    """A trial's values make no recipe that can run."""


@dataclass
class _Claim:
    trial: Trial
    work: TrialWork
    stages: dict[str, str]
    started: float = 0


class Search:
    """A trial that needs a stage which a running one is training waits here, where it holds no resources."""

    def __init__(
        self,
        study: Study,
        budget: Budget,
        slots: int,
        propose: Callable[[], Trial | None],
        prepare: Callable[[Trial], TrialWork],
        listeners: Sequence[Listener] = (),
    ) -> None:
        self._study, self._budget, self._slots = study, budget, slots
        self._propose, self._prepare, self._listeners = propose, prepare, listeners
        self._interrupted = study.having("running")
        self._waiting: list[_Claim] = []
        self._running: dict[int, _Claim] = {}
        self._stored_stages: set[str] = set()
        self.exhausted = False
        study.header.concurrent = slots
        self._began = time.monotonic() - study.header.seconds

    @property
    def over(self) -> bool:
        """No further trial will start."""
        return not (self._interrupted or self._waiting or self._has_budget())

    def start_next(self) -> tuple[int, TrialWork] | None:
        """None if no trial can start until a running one gets further."""
        while len(self._running) < self._slots:
            training = {key for claim in self._running.values() for key in claim.stages.values()} - self._stored_stages
            if claim := next((claim for claim in self._waiting if training.isdisjoint(claim.stages.values())), None):
                self._waiting.remove(claim)
                claim.started, self._running[claim.trial.number] = time.monotonic(), claim
                for listener in self._listeners:
                    listener.started(claim.trial)
                return claim.trial.number, claim.work
            if len(self._waiting) + len(self._running) >= self._slots or not (self._interrupted or self._has_budget()):
                break
            if self._interrupted:
                self._queue(self._interrupted.pop(0))
            elif trial := self._propose():
                self._queue(self._study.add(trial))
            else:
                self.exhausted = True
        return None

    def progress(self, number: int, history: Sequence[Progress]) -> bool:
        """Whether the trial goes on."""
        claim = self._running[number]
        for listener in self._listeners:
            listener.progressed(claim.trial, history)
        self._save()
        names = list(claim.stages)
        for progress in history:
            self._stored_stages.update(claim.stages[name] for name in names[: names.index(progress.stage)])
            if reason := reason_to_stop(self._study, claim.trial, progress):
                claim.trial.state, claim.trial.cause = "stopped", reason
                self._release(claim)
                return False
        return True

    def finish(self, number: int, scored: Scored) -> None:
        claim = self._running[number]
        self._stored_stages.update(claim.stages.values())
        if undefined := [name for name in self._study.objectives if name not in scored.metrics]:
            self.fail(number, f"Its {undefined[0]} on validation is undefined.")
            return
        claim.trial.state, claim.trial.metrics, claim.trial.reused = "finished", scored.metrics, scored.reused
        self._release(claim)

    def fail(self, number: int, cause: str) -> None:
        claim = self._running[number]
        claim.trial.state, claim.trial.cause = "failed", cause
        self._release(claim)

    def _has_budget(self) -> bool:
        trials, seconds = self._budget.trials, self._budget.seconds
        in_time = seconds is None or self._study.header.seconds < seconds
        return in_time and not self.exhausted and (trials is None or len(self._study.trials) < trials)

    def _queue(self, trial: Trial) -> None:
        trial.checks = {}
        try:
            work = self._prepare(trial)
        except Unfit as error:
            trial.state, trial.cause = "failed", str(error)
            self._end(trial)
        else:
            self._waiting.append(_Claim(trial, work, work.stages()))

    def _release(self, claim: _Claim) -> None:
        del self._running[claim.trial.number]
        claim.trial.seconds = time.monotonic() - claim.started
        self._end(claim.trial)

    def _end(self, trial: Trial) -> None:
        self._save(trial)  # First: from the study, a later run makes up whatever the listeners miss.
        for listener in self._listeners:
            listener.ended(trial)

    def _save(self, trial: Trial | None = None) -> None:
        self._study.header.seconds = time.monotonic() - self._began
        self._study.save(trial)
