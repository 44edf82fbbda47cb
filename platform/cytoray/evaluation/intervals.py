"""Intervals and paired tests that respect groups."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import bdtr, betaincinv

RESAMPLES = 500
Measure = Callable[[np.ndarray | None], dict[str, float]]
"""A model's metrics, given how often each item counts, or None for once each."""


def bootstrap(statistic: Callable[[np.ndarray], np.ndarray], groups: Sequence[str]) -> np.ndarray:
    """95 % percentile intervals, (values, 2), from drawing whole groups with replacement.

    `statistic` takes how often each item was drawn. Draws in which a value is undefined (NaN) do not count for it.
    One group gives no interval.
    """
    _, group_of = np.unique(groups, return_inverse=True)
    count = group_of.max() + 1
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), size=RESAMPLES)
    values = np.array([statistic(draw[group_of]) for draw in draws])
    intervals = np.full((values.shape[1], 2), np.nan)
    defined = ~np.isnan(values).all(0) & (count > 1)
    if defined.any():
        intervals[defined] = np.nanpercentile(values[:, defined], [2.5, 97.5], axis=0).T
    return intervals


def with_intervals(
    measure: Callable[[np.ndarray], dict[str, float]], groups: Sequence[str], shares: Mapping[str, np.ndarray] = {}
) -> dict[str, Any]:
    """The values, and under `intervals` theirs. `shares` has the hits of each value that is a plain share."""
    values = measure(np.ones(len(groups)))
    resampled = bootstrap(lambda weights: np.array(list(measure(weights).values())), groups)
    intervals = {name: if_defined(ends) for name, ends in zip(values, resampled, strict=True)}
    intervals |= {name: widened(intervals[name], hits.sum(), len(hits)) for name, hits in shares.items()}
    return {name: _defined(value) for name, value in values.items()} | {"intervals": intervals}


def widened(resampled: list[float] | None, successes: int, trials: int) -> list[float] | None:
    """To at least the exact interval, since resampling no errors would claim that there are none."""
    low, high = exact_share(successes, trials)
    return resampled and [min(low, resampled[0]), max(high, resampled[1])]


def paired_differences(first: Measure, second: Measure, groups: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Per metric, both values, first minus second, and its interval from drawing the same groups for both."""
    ours, theirs = first(None), second(None)

    def difference(weights: np.ndarray | None) -> np.ndarray:
        return np.subtract(list(first(weights).values()), list(second(weights).values()))

    return {
        name: {
            "first": _defined(ours[name]),
            "second": _defined(theirs[name]),
            "difference": _defined(ours[name] - theirs[name]),
            "interval": if_defined(interval),
        }
        for name, interval in zip(ours, bootstrap(difference, groups), strict=True)
    }


def _defined(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def if_defined(ends: np.ndarray) -> list[float] | None:
    """An interval as `metrics.json` holds it."""
    return None if np.isnan(ends).any() else ends.tolist()


def exact_share(successes: int, trials: int) -> tuple[float, float]:
    """The 95 % Clopper-Pearson interval, which takes the trials as independent."""
    failures = trials - successes
    low = betaincinv(successes, failures + 1, 0.025) if successes else 0
    high = betaincinv(successes + 1, failures, 0.975) if failures else 1
    return float(low), float(high)


def mcnemar(first_hits: np.ndarray, second_hits: np.ndarray) -> float:
    """The exact two-sided p-value that two models, scored on the same cases, miss equally often."""
    only_first, only_second = int((first_hits & ~second_hits).sum()), int((second_hits & ~first_hits).sum())
    return min(1.0, 2 * float(bdtr(min(only_first, only_second), only_first + only_second, 0.5)))
