"""Target and count encoding of categories, alone and in combinations."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from automl.data.features import MIN_SHARED_ROWS, Features, distinct_counts, evenly_spaced
from automl.families.fold import Fold
from automl.families.recipes.means import SMOOTHING_ROWS, KeyedMeans, fit_means
from automl.families.recipes.steps import Step, encoded_targets

MAX_SPAN = 20_000  # of a whole-number column; the keys of three such columns stay exact in float64
MAX_COMBINED_COLUMNS = 14
_SEARCH_ROWS = 60_000

Group = tuple[int, ...]


@dataclass
class GroupMeans(KeyedMeans):
    """A key for each group of columns.

    Values of `columns`, less `lows`, are floored and clipped to 0..`spans`; missing is `spans + 1`.
    `codes @ radices + offsets` gives one key for each group.
    """

    columns: np.ndarray
    lows: np.ndarray
    spans: np.ndarray
    radices: np.ndarray
    offsets: np.ndarray

    def keys_of(self, values: np.ndarray) -> np.ndarray:
        codes = np.floor(values[:, self.columns] - self.lows).clip(0, self.spans)
        return np.where(np.isnan(codes), self.spans + 1, codes) @ self.radices + self.offsets

    def min_rows(self, index: int) -> int:
        # A rare combination of columns would point to the rows that have it.
        combines = np.count_nonzero(self.radices[:, index]) > 1
        return MIN_SHARED_ROWS if combines else super().min_rows(index)


def discrete_columns(x: Features) -> np.ndarray:
    """Categories, and whole numbers that repeat."""
    sample = x.sample(5000)
    distinct = distinct_counts(sample)
    whole = ~(np.abs(sample - np.round(sample)) > 0).any(axis=0)
    span = np.fmax.reduce(sample, axis=0) - np.fmin.reduce(sample, axis=0)
    repeats = whole & (distinct > 1) & (distinct <= len(sample) / 3) & (span < MAX_SPAN)
    return np.flatnonzero((x.levels > 0) | repeats)


def find_groups(fold: Fold, columns: np.ndarray) -> list[Group]:
    """Pairs and triples of columns, by how much they explain beyond their single effects."""
    rows = evenly_spaced(len(fold.x), _SEARCH_ROWS)
    residual = encoded_targets(fold, most=1)[rows, 0]
    residual = residual - residual.mean()
    codes = {
        int(column): pd.factorize(fold.x.values[rows, column], use_na_sentinel=False)[0]
        for column in columns[:MAX_COMBINED_COLUMNS]
    }
    for code in codes.values():
        residual -= (np.bincount(code, residual) / (np.bincount(code) + 3 * SMOOTHING_ROWS))[code]

    def gain(group: Group) -> float:
        key = np.zeros(len(residual), int)
        for column in group:
            key = key * (codes[column].max() + 1) + codes[column]
        if key.max() > 4 * len(key):
            key = pd.factorize(key)[0]
        others = np.bincount(key, residual)[key] - residual
        others /= np.bincount(key)[key] + SMOOTHING_ROWS
        return max(0, others @ residual) ** 2 / (others @ others + 1e-12)

    gains: dict[Group, float] = {pair: gain(pair) for pair in combinations(sorted(codes), 2)}
    for pair in sorted(gains, key=gains.__getitem__, reverse=True)[:4]:
        for column in codes.keys() - set(pair):
            triple = tuple(sorted([*pair, column]))
            if triple not in gains and (found := gain(triple)) > gains[pair]:
                gains[triple] = found
    return sorted(gains, key=gains.__getitem__, reverse=True)


def fit_group_means(fold: Fold, groups: list[Group]) -> tuple[Step, np.ndarray]:
    return fit_means(fold, _key_layout(fold.x, groups))


def _key_layout(x: Features, groups: list[Group]) -> GroupMeans:
    columns = np.unique(np.concatenate(groups))
    values = x.values[:, columns]
    # One code is left free on each side, for values beyond those seen.
    lows = np.nan_to_num(np.fmin.reduce(values, axis=0)).astype(float) - 1
    spans = np.minimum(np.nan_to_num(np.fmax.reduce(values, axis=0)) - lows + 1, MAX_SPAN + 2)
    radices = np.zeros((len(columns), len(groups)))
    sizes = np.ones(len(groups))
    for index, group in enumerate(groups):
        for position in columns.searchsorted(group):
            radices[position, index] = sizes[index]
            sizes[index] *= np.ceil(spans[position]) + 2
    offsets = np.cumsum(sizes) - sizes
    return GroupMeans(columns, lows, np.ceil(spans), radices, offsets)
