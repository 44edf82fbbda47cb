"""Running a search's trials under Ray Tune."""

import logging
import os
import pickle
import tempfile
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import ray
from ray import cloudpickle, tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from cytoray.cluster.crew import Crew, Order
from cytoray.cluster.workers import Workers
from cytoray.errors import Outage, UserError
from cytoray.methods.job import Trained
from cytoray.tuning.search import Search
from cytoray.tuning.work import FinalWork

# The study is the record of a campaign, so Tune keeps none, and Ctrl-C needs no orderly end.
_VARIABLES = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
    "RAY_AIR_NEW_OUTPUT": "0",  # The new one prints even when told not to.
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


def run_trials(
    search: Search, finale: Callable[[], FinalWork | None], workers: Workers, slots: int, remember: bool
) -> list[Trained]:
    """Runs every trial and then, on workers that are still warm, what `finale` asks for, whose result it returns.

    All of a trial's workers are reserved at once, so that no two trials can each hold a part of what both need.
    """
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    searcher = _Searcher(search, finale, lambda work: Order(ray.put(cloudpickle.dumps(work)), workers, remember))
    resources = tune.PlacementGroupFactory([{}] + [{"CPU": workers.cpus, "GPU": workers.gpus}] * workers.count)
    variables = _VARIABLES | {"TUNE_MAX_PENDING_TRIALS_PG": str(slots)}
    with tempfile.TemporaryDirectory(prefix="cytoray-") as folder, patch.dict(os.environ, variables):
        tuner = tune.Tuner(
            tune.with_resources(Crew, resources),
            tune_config=tune.TuneConfig(
                search_alg=searcher, scheduler=_Scheduler(searcher), num_samples=-1, reuse_actors=True
            ),
            run_config=tune.RunConfig(
                storage_path=folder, verbose=0, checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False)
            ),
        )
        try:
            tuner.fit()
        except tune.TuneError as error:
            raise error.__cause__ or error.__context__ or error from None
    return searcher.final_result


class _Searcher(Searcher):
    def __init__(self, search: Search, finale: Callable[[], FinalWork | None], order: Callable[[Any], Order]) -> None:
        super().__init__(metric="kind", mode="max")
        self._search, self._finale, self._order = search, finale, order
        self._numbers: dict[str, int] = {}
        self._ending = False
        self.final_result: list[Trained] = []

    def __reduce__(self) -> Any:
        """Tune pickles its searcher for a restore that is never used."""
        return Searcher, ()

    def suggest(self, trial_id: str) -> Any:
        if self._ending:
            return Searcher.FINISHED
        if started := self._search.start_next():
            self._numbers[trial_id] = started[0]
            return {"order": self._order(started[1])}
        if self._numbers:
            return None
        self._ending, work = True, self._finale()
        return {"order": self._order(work)} if work else Searcher.FINISHED

    def goes_on(self, trial_id: str, result: dict[str, Any]) -> bool:
        return self._ending or self._search.progress(self._numbers[trial_id], pickle.loads(result["content"]))

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if error or result is None:
            raise Outage("Ray lost a trial; a node may have gone.")
        kind, content, number = result["kind"], result["content"], self._numbers.pop(trial_id, 0)
        if kind == "halted":
            raise content
        if self._ending and kind == "failed":
            raise UserError(content)
        if self._ending:
            self.final_result = pickle.loads(content)
        elif kind == "failed":
            self._search.fail(number, content)
        elif kind == "finished":
            self._search.finish(number, pickle.loads(content))


class _Scheduler(FIFOScheduler):
    def __init__(self, searcher: _Searcher) -> None:
        super().__init__()
        self._searcher = searcher

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return self.CONTINUE if self._searcher.goes_on(trial.trial_id, result) else self.STOP
