"""The feature pipeline: the steps that a trial's feature parameters put before its learner."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from zlib import crc32

import numpy as np

from automl.families import Family, Params, Predictor, Stage
from automl.families.tabular import Fold
from automl.families.tabular.screening import (
    rank_columns,
    select_binned_groups,
    select_crosses,
    select_group_scores,
)
from automl.features import interactions
from automl.features.arithmetic import MAX_CROSSED_COLUMNS, Crosses, draw_crosses
from automl.features.group_scores import GroupScores
from automl.features.interactions import Step
from automl.features.matrix import Features
from automl.features.target_encoding import (
    MAX_COMBINED_COLUMNS,
    Group,
    ValueMeans,
    binned_terms,
    discrete_columns,
    find_groups,
    fit_group_means,
    fit_means,
    repeating_numbers,
    whole_terms,
)
from automl.schema.cells import distinct_counts

# Categories with more levels than this get target encoding, when a trial asks for it.
FEW_LEVELS = 4
MAX_ENCODED_CATEGORIES = 30
MAX_ENCODED_NUMBERS = 16

_CONTEXT_COLUMNS = 40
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


def groupings(x: Features) -> np.ndarray:
    return np.flatnonzero(x.levels > 2)


def crossable_columns(x: Features) -> np.ndarray:
    """Numbers that take more than two values."""
    return np.flatnonzero((x.levels == 0) & (distinct_counts(x.sample(2000)) > 2))


def fit_pipeline(family: Family, fold: Fold, params: Params, memo: Memo) -> Iterator[Stage]:
    """`memo` keeps what all trials on the same training rows have in common."""
    # Trials that draw differently err differently, and so make a better ensemble.
    own = "" if family.custom else repr((sorted(params.items()), fold.feature_params))
    fold, steps = _add_features(family, fold, memo, seed=crc32(own.encode(), fold.seed) % 2**30)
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


def _add_features(family: Family, fold: Fold, memo: Memo, seed: int) -> tuple[Fold, list[Step]]:
    """What trials have in common is fitted with the fold's seed, and the rest with `seed`."""
    plain, wanted, steps = fold, fold.feature_params, []
    fold = replace(fold, seed=seed)
    width = len(plain.x.levels)

    def remembered(compute: Callable[..., Any], *arguments: Any) -> Any:
        if (key := (compute, repr(arguments))) not in memo:
            memo[key] = compute(plain, *arguments)
        return memo[key]

    def in_order(columns: np.ndarray) -> np.ndarray:
        ranking = remembered(rank_columns)
        return ranking[np.isin(ranking, columns) & ~np.isin(ranking, plain.left_out)]

    def ranked(kind: Callable[[Features], np.ndarray]) -> np.ndarray:
        return in_order(kind(plain.x))

    def best(columns: np.ndarray, count: int) -> np.ndarray:
        columns = columns[~np.isin(columns, plain.left_out)]
        return columns if len(columns) <= count else in_order(columns)[:count]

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
        add(*remembered(interactions.fit_text_score))
    encoded: list[Group] = []
    if wanted.target_encoding:
        columns = best(encodable_categories(plain.x), MAX_ENCODED_CATEGORIES)
        encoded += [(term,) for term in whole_terms(columns)]
    if wanted.category_pairs:
        terms = whole_terms(best(discrete_columns(plain.x), MAX_COMBINED_COLUMNS))
        encoded += remembered(find_groups, terms)[: wanted.category_pairs]
    if wanted.binned_pairs:
        terms = binned_terms(plain.x, ranked(crossable_columns), ranked(discrete_columns))
        encoded += remembered(select_binned_groups, terms)[: wanted.binned_pairs]
    if encoded:
        add(*fit_group_means(plain, encoded))
    if wanted.value_encoding and len(columns := repeating_numbers(plain.x)):
        add(*fit_means(plain, ValueMeans(best(columns, MAX_ENCODED_NUMBERS))))
    context = partial(best, np.arange(width), _CONTEXT_COLUMNS)
    if wanted.group_scores:
        numbers, categories = ranked(crossable_columns), ranked(groupings)
        if len(numbers) and len(categories):
            pairs = remembered(select_group_scores, numbers, categories, context())
            if pairs := pairs[: wanted.group_scores]:
                add(GroupScores.fit(plain.x, pairs))
    formulas = []
    if wanted.selected_crosses and len(numbers := ranked(crossable_columns)) > 1:
        found = remembered(select_crosses, numbers[:MAX_CROSSED_COLUMNS], context())
        formulas += found[: wanted.selected_crosses]
    if wanted.crosses:
        numbers = best(crossable_columns(plain.x), MAX_CROSSED_COLUMNS)
        formulas += draw_crosses(numbers, wanted.crosses, fold.seed)
    if formulas:
        add(Crosses.of(list(dict.fromkeys(formulas))))
    if len(kept := np.sort(best(np.arange(width), wanted.top_columns or width))) < width:
        add(interactions.Selection(np.append(kept, np.flatnonzero(~fold.x.in_group("original")))))
    return fold, steps
