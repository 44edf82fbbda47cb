"""A campaign's progress: a line for each trial that ends, and a bar for those that run."""

from collections.abc import Sequence
from datetime import timedelta

from cytoray.reports.wording import trial_settings
from cytoray.training.task import Progress
from cytoray.tuning.space import Budget
from cytoray.tuning.study import Study, Trial
from cytoray.workflows.progress import Display

_SHOWN = 3


class TrialDisplay:
    def __init__(self, display: Display, study: Study, budget: Budget) -> None:
        self._display, self._study, self._budget = display, study, budget
        self._running: dict[int, str] = {}
        if study.trials:
            display.say(f"Carrying on: {self._ended()} trials have ended, in {study.folder}")

    def started(self, trial: Trial) -> None:
        self._running[trial.number] = "starting"
        self._show()

    def progressed(self, trial: Trial, history: Sequence[Progress]) -> None:
        self._running[trial.number] = f"{history[-1].stage} {history[-1].step:,}/{history[-1].steps:,}"
        self._show()

    def ended(self, trial: Trial) -> None:
        self._running.pop(trial.number, None)
        outcome = f"{trial.state}: {trial.cause}"
        if trial.state == "finished":
            best = self._study.ranked()[0]
            outcome = ", ".join(f"{name} {trial.metrics[name]:.4f}" for name in self._study.objectives)
            outcome += ", the best so far" if best is trial else f" (best: trial {best.number})"
        self._display.say(f"Trial {trial.number} ({trial_settings(trial.values)}), {trial.seconds:.0f} s, {outcome}")
        self._show()

    def _ended(self) -> int:
        return len(self._study.trials) - len(self._study.having("running"))

    def _show(self) -> None:
        trials, seconds, spent = self._budget.trials, self._budget.seconds, self._study.header.seconds
        parts = [f"{self._ended()}{f' of {trials}' * bool(trials)} ended"]
        if seconds:
            parts.append(f"{timedelta(seconds=round(max(0, seconds - spent)))} left")
        parts += [f"trial {number}: {doing}" for number, doing in list(self._running.items())[:_SHOWN]]
        share = max(self._ended() / trials if trials else 0, spent / seconds if seconds else 0)
        self._display.show("Trials", share, "; ".join(parts))
