"""The feature pipeline: the steps that a trial's feature parameters put before its learner."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from automl.families import Family, Params, Predictor, Stage
from automl.families.tabular import Fold
from automl.features import interactions
from automl.features.interactions import Step
from automl.features.matrix import Features
from automl.features.target_encoding import (
    MAX_COMBINED_COLUMNS,
    Group,
    ValueMeans,
    discrete_columns,
    find_groups,
    fit_group_means,
    fit_means,
    repeating_numbers,
)
from automl.schema.cells import distinct_counts, subsample

# Categories with more levels than this get target encoding, when a trial asks for it.
FEW_LEVELS = 4
MAX_ENCODED_CATEGORIES = 30
MAX_ENCODED_NUMBERS = 16

_RANKING_ROWS = 10_000
Memo = dict[Any, Any]


@dataclass
class Pipeline(Predictor):
    """Steps, then a predictor.

    With `log_range`, the predictor gives log(target + log_shift), which is clipped to that range.
    """

    steps: list[Step]
    predictor: Predictor
    log_range: tuple[float, float] | None = None
    log_shift: float = 0.0

    @property
    def keeps_training_rows(self) -> bool:
        return self.predictor.keeps_training_rows

    @property
    def nanoseconds(self) -> float:
        return self.predictor.nanoseconds + sum(step.nanoseconds for step in self.steps)

    def predict(self, inputs: Features) -> np.ndarray:
        for step in self.steps:
            inputs = step.apply(inputs)
        return self.on_target_scale(self.predictor.predict(inputs))

    def on_target_scale(self, outputs: np.ndarray) -> np.ndarray:
        return _undo_log(outputs, self.log_range, self.log_shift)


def _undo_log(outputs: np.ndarray, limits: tuple[float, float] | None, shift: float) -> np.ndarray:
    return outputs if limits is None else np.exp(outputs.clip(*limits)) - shift


def encodable_categories(x: Features) -> np.ndarray:
    return np.flatnonzero(x.levels > FEW_LEVELS)


def crossable_columns(x: Features) -> np.ndarray:
    """Numbers that take more than two values."""
    return np.flatnonzero((x.levels == 0) & (distinct_counts(x.sample(2000)) > 2))


def fit_pipeline(family: Family, fold: Fold, params: Params, memo: Memo) -> Iterator[Stage]:
    """`memo` keeps what all trials on the same training rows have in common."""
    fold, steps = _add_features(family, fold, memo)
    log_range, log_shift = None, 0.0
    if fold.feature_params.balance_classes:
        weights = np.ones(len(fold.y)) if fold.weights is None else fold.weights
        weights = weights / (fold.mean_target()[fold.y] + 1e-12)
        fold = replace(fold, weights=weights / weights.mean())
    if fold.feature_params.log_target:
        log_shift = 0.0 if fold.y.min() > 0 else 0.05 * float(fold.y.mean()) or 1.0
        fold = replace(fold, y=np.log(fold.y + log_shift))
        log_range = float(fold.y.min() - (0 if log_shift else 1)), float(fold.y.max() + 1)

    def wrap(model: Predictor) -> Predictor:
        return Pipeline(steps, model, log_range, log_shift) if steps or log_range else model

    for stage in family.fit(fold, params):
        yield stage.wrapped(_undo_log(stage.predictions, log_range, log_shift), wrap)


def _add_features(family: Family, fold: Fold, memo: Memo) -> tuple[Fold, list[Step]]:
    plain, wanted, steps = fold, fold.feature_params, []
    width = len(plain.x.levels)

    def remembered(key: str, compute: Callable[[Fold], Any]) -> Any:
        if key not in memo:
            memo[key] = compute(plain)
        return memo[key]

    def best(columns: np.ndarray, count: int) -> np.ndarray:
        columns = columns[~np.isin(columns, plain.left_out)]
        if len(columns) <= count:
            return columns
        ranking = remembered("ranking", rank_columns)
        return ranking[np.isin(ranking, columns)][:count]

    def add(step: Step, out_of_fold: np.ndarray | None = None) -> None:
        nonlocal fold
        valid = step.apply(fold.valid)
        if out_of_fold is None:
            x = step.apply(fold.x)
        else:
            x = fold.x.with_columns(out_of_fold, valid.added[-1])
        fold = replace(fold, x=x, valid=valid)
        steps.append(step)

    if plain.capped:
        add(interactions.Cap.fit(plain.x, plain.capped))
    if fold.x.text is not None and not family.reads_text:
        add(*remembered("text", interactions.fit_text_score))
    encoded: list[Group] = []
    if wanted.target_encoding:
        encoded += [(int(j),) for j in best(encodable_categories(plain.x), MAX_ENCODED_CATEGORIES)]
    if wanted.category_pairs:
        columns = best(discrete_columns(plain.x), MAX_COMBINED_COLUMNS)
        found = remembered(f"groups of {columns.tolist()}", partial(find_groups, columns=columns))
        encoded += found[: wanted.category_pairs]
    if encoded:
        add(*fit_group_means(plain, encoded))
    if wanted.value_encoding and len(columns := repeating_numbers(plain.x)):
        add(*fit_means(plain, ValueMeans(best(columns, MAX_ENCODED_NUMBERS))))
    if wanted.crosses:
        columns = best(crossable_columns(plain.x), interactions.MAX_CROSSED_COLUMNS)
        if len(columns) > 1:
            add(interactions.draw_crosses(columns, wanted.crosses, fold.seed))
    if len(kept := np.sort(best(np.arange(width), wanted.top_columns or width))) < width:
        add(interactions.Selection(np.append(kept, np.flatnonzero(~fold.x.in_group("original")))))
    return fold, steps


def rank_columns(fold: Fold) -> np.ndarray:
    """Columns from most to least useful to a small boosted model."""
    import lightgbm

    from automl.families.tabular.lightgbm import QUIET_AND_REPEATABLE

    rows = subsample(len(fold.x), _RANKING_ROWS)
    y = fold.y[rows].astype(float)
    if fold.classes > 2:
        # One tree a round, on a random number for each class, instead of a tree for each class.
        y = np.random.default_rng(fold.seed).permutation(fold.classes)[fold.y[rows]]
    params = QUIET_AND_REPEATABLE | {"num_threads": fold.threads, "seed": fold.seed}
    params |= {"learning_rate": 0.15, "feature_fraction": 0.5, "max_bin": 31, "num_leaves": 24}
    params |= {"min_data_in_leaf": 5, "force_col_wise": True}
    dataset = lightgbm.Dataset(fold.x.values[rows], (y - y.mean()) / (y.std() or 1))
    booster = lightgbm.train(params, dataset, 30)
    return np.argsort(-booster.feature_importance("gain"), kind="stable")
