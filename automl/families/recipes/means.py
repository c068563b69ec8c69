"""Target and count encoding: what the training rows with the same key were like."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from automl.data.features import Features, distinct_counts
from automl.families.fold import Fold
from automl.families.recipes.steps import Step, encoded_targets, with_columns

INNER_FOLDS = 5
SMOOTHING_ROWS = 10
KEYS_PER_COLUMN = 2**32
_FEW_VALUES = 8


@dataclass(kw_only=True)
class KeyedMeans(Step):
    """Adds the smoothed mean targets and the log count of each of a row's keys.

    `table` has a row for each of the sorted `keys`, and a last row for unseen keys.
    """

    keys: np.ndarray = field(default_factory=lambda: np.empty(0))
    table: np.ndarray = field(default_factory=lambda: np.empty(0))

    def keys_of(self, values: np.ndarray) -> np.ndarray:
        """(rows, keys), where each column's keys lie above those of the one before."""
        raise NotImplementedError

    def min_rows(self, index: int) -> int:
        """The rows that a key in column `index` needs to be stored. One row tells little."""
        return 2

    @cached_property
    def _padded_keys(self) -> np.ndarray:
        return np.append(self.keys, -1)

    def apply(self, x: Features) -> Features:
        keys = self.keys_of(x.values)
        found = self.keys.searchsorted(keys)
        found[self._padded_keys[found] != keys] = -1
        return with_columns(
            x, self.table[found].reshape(len(x), keys.shape[1] * self.table.shape[1])
        )


@dataclass
class ValueMeans(KeyedMeans):
    """Each exact value of `columns` is a key: its float32 bits, with missing as infinity.

    Prices, fees and codes often mean more than their size says.
    """

    columns: np.ndarray

    def keys_of(self, values: np.ndarray) -> np.ndarray:
        cells = values[:, self.columns] + np.float32(0)  # -0.0 has bits of its own
        cells[np.isnan(cells)] = np.inf
        return cells.view(np.uint32) + KEYS_PER_COLUMN * np.arange(len(self.columns))


def repeating_numbers(x: Features) -> np.ndarray:
    """Numbers whose values recur, and are too many for a tree to take one by one."""
    sample = x.sample(20_000)
    distinct = distinct_counts(sample)
    return np.flatnonzero((x.levels == 0) & (distinct > _FEW_VALUES) & (distinct < len(sample) / 2))


def fit_means(fold: Fold, step: KeyedMeans) -> tuple[Step, np.ndarray]:
    """The step, and the training rows' own columns, each from rows outside its inner fold."""
    targets = encoded_targets(fold, most=4)
    targets = np.column_stack([targets - targets.mean(axis=0), np.ones(len(targets))])
    parts = np.random.default_rng(fold.seed).permutation(len(targets)) % INNER_FOLDS
    all_keys, tables, own = [], [], []
    for index, row_keys in enumerate(step.keys_of(fold.x.values).T):
        found, keys = pd.factorize(row_keys, sort=True)
        cells = found * INNER_FOLDS + parts
        by_part = np.column_stack(
            [np.bincount(cells, column, len(keys) * INNER_FOLDS) for column in targets.T]
        ).reshape(len(keys), INNER_FOLDS, -1)
        sums = by_part.sum(axis=1)
        outside = _encode((sums[:, None] - by_part).reshape(len(keys) * INNER_FOLDS, -1))
        repeated = sums[:, -1] >= step.min_rows(index)
        all_keys.append(keys[repeated])
        tables.append(_encode(sums[repeated] * (1 - 1 / INNER_FOLDS)))
        own.append(outside[cells])
    step.keys = np.concatenate(all_keys)
    step.table = np.concatenate([*tables, _encode(np.zeros((1, targets.shape[1])))])
    return step, np.concatenate(own, axis=1)


def _encode(sums: np.ndarray) -> np.ndarray:
    counts = sums[:, -1:]
    means = sums[:, :-1] / (counts + SMOOTHING_ROWS)
    # Coarse counts: an exact one would tell the learner which inner fold a row is in.
    sizes = np.round(np.log2(np.maximum(counts, 1)))
    return np.concatenate([means, sizes], axis=1, dtype=np.float32)
