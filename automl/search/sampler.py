"""Optuna: its proposals for one family, and a finished run as one of its studies."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from automl.leaderboard.ranking import TrialRecord
from automl.search.space import Choices, Parameter

# A proposal costs in proportion to the history, so only the best and the newest are kept.
KEPT_BEST = 40
KEPT_NEWEST = 40
# In a study, a parameter whose values span this ratio is drawn on a log scale.
_LOG_FROM_RATIO = 20

optuna.logging.set_verbosity(optuna.logging.ERROR)


def _distribution(parameter: Parameter) -> BaseDistribution:
    if isinstance(parameter, Choices):
        # By position, since a user's choices may be lists or other values that Optuna refuses.
        return CategoricalDistribution(range(len(parameter.choices)))
    if parameter.whole:
        return IntDistribution(int(parameter.low), int(parameter.high), parameter.log)
    return FloatDistribution(parameter.low, parameter.high, parameter.log)


class Sampler:
    """Optuna's TPE sampler, told of results as plain (hyperparameters, loss) pairs."""

    def __init__(self, parameters: dict[str, Parameter], seed: int) -> None:
        self.parameters = parameters
        self.distributions = {name: _distribution(each) for name, each in parameters.items()}
        self.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=3, multivariate=True)
        self.chance = optuna.samplers.RandomSampler(seed)
        self.study = optuna.create_study(sampler=self.sampler)
        self.size = 0

    def tell(self, params: dict[str, Any], loss: float) -> None:
        point: dict[str, Any] = {}
        for name, parameter in self.parameters.items():
            value = params.get(name, parameter.default)
            if isinstance(parameter, Choices):
                point[name] = parameter.choices.index(
                    value if parameter.holds(value) else parameter.default
                )
            else:
                point[name] = min(max(value, parameter.low), parameter.high)
        value = loss if math.isfinite(loss) else 1e300
        self.study.add_trial(
            optuna.trial.create_trial(params=point, distributions=self.distributions, value=value)
        )
        self.size += 1

    def ask(self, at_random: bool = False) -> dict[str, Any]:
        if self.size > 2 * (KEPT_BEST + KEPT_NEWEST):
            self._forget()
        self.study.sampler = self.chance if at_random else self.sampler
        trial = self.study.ask(self.distributions)
        # The scheduler may change or refuse a proposal; what then runs comes back through `tell`.
        self.study.tell(trial, state=TrialState.FAIL)
        self.size += 1
        return {
            name: each.choices[trial.params[name]]
            if isinstance(each, Choices)
            else _rounded(trial.params[name], each.low, each.high)
            for name, each in self.parameters.items()
        }

    def _forget(self) -> None:
        done = self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        best = sorted(done[:-KEPT_NEWEST], key=lambda trial: trial.values)[:KEPT_BEST]
        self.study = optuna.create_study(sampler=self.sampler)
        self.study.add_trials(kept := best + done[-KEPT_NEWEST:])
        self.size = len(kept)


def _rounded(value: float, low: float, high: float) -> float:
    """Three digits read better on a leaderboard and search just as well."""
    short = float(f"{value:.3g}")
    return short if isinstance(value, float) and low < short < high else value


def study_of(
    records: Sequence[TrialRecord], greater_is_better: bool, began: datetime
) -> optuna.Study:
    """An Optuna study of a run's trials, with the parameters `family` and `FAMILY.NAME`.

    Each distribution spans the values that were tried, so no search space has to be imported.
    """
    records = [record for record in records if record.number]
    points, tried = [], defaultdict(list)
    for record in records:
        points.append(point := {"family": record.family})
        for name, value in record.params.items():
            point[f"{record.family}.{name}"] = (
                str(value) if isinstance(value, list | dict) else value
            )
        for name, value in point.items():
            tried[name].append(value)
    distributions = {name: _spanning(values) for name, values in tried.items()}
    study = optuna.create_study(direction="maximize" if greater_is_better else "minimize")
    for record, point in zip(records, points, strict=True):
        scored = record.status == "ok" and not math.isnan(record.score)
        unscored = TrialState.PRUNED if record.status == "pruned" else TrialState.FAIL
        trial = optuna.trial.create_trial(
            state=TrialState.COMPLETE if scored else unscored,
            value=record.score if scored else None,
            params=point,
            distributions={name: distributions[name] for name in point},
            user_attrs={"model": record.model, "status": record.status},
        )
        # A trial that the end of the search cut off has no finishing time of its own.
        seconds = record.finished_at or max(each.finished_at for each in records)
        trial.datetime_complete = began + timedelta(seconds=seconds)
        trial.datetime_start = trial.datetime_complete - timedelta(seconds=record.fit_seconds)
        study.add_trial(trial)
    return study


def _spanning(values: list[Any]) -> BaseDistribution:
    if not all(type(value) in (int, float) and math.isfinite(value) for value in values):
        return CategoricalDistribution(list(dict.fromkeys(values)))
    low, high = min(values), max(values)
    log = 0 < low <= high / _LOG_FROM_RATIO
    whole = all(isinstance(value, int) for value in values)
    return IntDistribution(low, high, log) if whole else FloatDistribution(low, high, log)
