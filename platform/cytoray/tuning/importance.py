"""Which settings account for the differences between trials, and whether any do."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from cytoray.tuning.study import Study

FEWEST_TRIALS = 8


@dataclass(frozen=True)
class Importance:
    shares: dict[str, float]
    """They sum to 1, even where the settings explain nothing."""
    explained: float
    """The share of the variance that the settings predict in trials left out of the fit."""


def importance(study: Study, fields: Sequence[str], objective: str) -> Importance | None:
    """By a random forest over the finished trials. None if they are too few or all alike."""
    trials = study.having("finished")
    results = [trial.metrics[objective] for trial in trials]
    if len(trials) < FEWEST_TRIALS or len(set(results)) == 1:
        return None
    columns = [_ranks([(study.header.base | trial.values)[field] for trial in trials]) for field in fields]
    forest = RandomForestRegressor(100, min_samples_leaf=2, oob_score=True, random_state=0)
    forest.fit(np.transpose(columns), results)
    return Importance(dict(zip(fields, forest.feature_importances_.tolist(), strict=True)), max(0, forest.oob_score_))


def _ranks(values: list[object]) -> np.ndarray:
    numbers = all(isinstance(value, int | float) for value in values)
    return np.unique(np.array(values if numbers else list(map(str, values))), return_inverse=True)[1]
