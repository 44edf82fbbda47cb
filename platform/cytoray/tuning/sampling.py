"""The next trial's values: the paper's, then the base recipe's, then those of Optuna's TPE sampler."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from cytoray.tuning.parameters import Parameter, Values
from cytoray.tuning.study import Study, Trial

optuna.logging.set_verbosity(optuna.logging.ERROR)

_REDRAWS = 500


def propose(study: Study, parameters: Sequence[Parameter], paper: Values, seed: int) -> Trial | None:
    """None if the space holds nothing untried.

    Depends only on the stored trials, so a resumed campaign draws what an unbroken one would.
    """
    number, base = len(study.trials) + 1, study.header.base
    if number == 2 and not study.is_base(study.trials[0]):
        return Trial(number, {}, "base")
    sampler_seed = int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        guided = _as_optuna(study, parameters, TPESampler(seed=sampler_seed, multivariate=True, group=True))
    if number == 1:
        return Trial(number, _values(guided.ask(), parameters, [paper, base]), "paper")
    tried = [base | trial.values for trial in study.trials]
    # Among choices, TPE returns to the best point, whose result is known.
    for source in (guided, *[optuna.create_study(sampler=RandomSampler(sampler_seed))] * _REDRAWS):
        if base | (values := _values(source.ask(), parameters, [])) not in tried:
            return Trial(number, values)
    return None


def _values(asked: optuna.Trial, parameters: Sequence[Parameter], preferred: Sequence[Values]) -> Values:
    values: Values = {}
    for parameter in parameters:
        if not parameter.applies(values):
            continue
        if known := next(filter(parameter.point, preferred), None):
            values |= {name: known[name] for name in parameter.fields}
        else:
            values |= parameter.values({name: _draw(asked, name, axis) for name, axis in parameter.axes().items()})
    return values


def _as_optuna(study: Study, parameters: Sequence[Parameter], sampler: BaseSampler) -> optuna.Study:
    signs = {1: StudyDirection.MAXIMIZE, -1: StudyDirection.MINIMIZE}
    directions = [signs[objective.sign] for objective in study.objectives.values()]
    mirror = optuna.create_study(directions=directions, sampler=sampler)
    mirror.add_trials([_frozen(study, trial, parameters) for trial in study.trials])
    return mirror


def _frozen(study: Study, trial: Trial, parameters: Sequence[Parameter]) -> FrozenTrial:
    settings = study.header.base | trial.values
    point: dict[str, Any] = {}
    axes: dict[str, BaseDistribution] = {}
    for parameter in parameters:
        if parameter.applies(settings) and (coordinates := parameter.point(settings)):
            point |= coordinates
            axes |= parameter.axes()
    # TPE ignores failed trials and would return to where training diverges. Pruned ones it ranks last.
    state = {"running": TrialState.RUNNING, "finished": TrialState.COMPLETE}.get(trial.state, TrialState.PRUNED)
    values = [trial.metrics[name] for name in study.objectives] if trial.state == "finished" else None
    return optuna.trial.create_trial(state=state, values=values, params=point, distributions=axes)


def _draw(asked: optuna.Trial, name: str, axis: BaseDistribution) -> object:
    if isinstance(axis, FloatDistribution):
        return asked.suggest_float(name, axis.low, axis.high, log=axis.log)
    if isinstance(axis, IntDistribution):
        return asked.suggest_int(name, axis.low, axis.high, log=axis.log)
    assert isinstance(axis, CategoricalDistribution)
    return asked.suggest_categorical(name, axis.choices)
