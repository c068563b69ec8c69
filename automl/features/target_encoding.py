"""Out-of-fold target encoding of numbers, categories and their combinations."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from automl.compiled.jit import kernel
from automl.features.interactions import Generator, Step, encoded_targets
from automl.features.matrix import MIN_SHARED_ROWS, Features
from automl.schema.cells import distinct_counts, subsample

if TYPE_CHECKING:
    from automl.compiled.ir import Array, Builder
    from automl.families.tabular import Fold


INNER_FOLDS = 5
SMOOTHING_ROWS = 10
KEYS_PER_COLUMN = 2**32
_FEW_VALUES = 8
MAX_SPAN = 20_000  # of a whole-number column; the keys of three such columns stay exact in float64
MAX_COMBINED_COLUMNS = 14
_SEARCH_ROWS = 60_000

_BINNED_COLUMNS, _CATEGORIES_WITH_BINS, _EXTENDED_PAIRS = 6, 4, 8

Term = tuple[int, float]  # a column, and the width of its bins: 1 for categories and whole numbers
Group = tuple[Term, ...]


@dataclass(kw_only=True)
class KeyedMeans(Generator):
    """Adds the smoothed mean targets and the log count of each of a row's keys.

    `table` has a row for each of the sorted `keys`, and a last row for unseen keys.
    """

    keys: np.ndarray = field(default_factory=lambda: np.empty(0))
    table: np.ndarray = field(default_factory=lambda: np.empty(0))
    group = "target encodings"

    @property
    def lowest_keys(self) -> np.ndarray:
        """For each of a row's keys, the lowest that it can be. That is above all earlier keys."""
        raise NotImplementedError

    def keys_of(self, values: np.ndarray) -> np.ndarray:
        """(keys, rows)"""
        raise NotImplementedError

    def min_rows(self, index: int) -> int:
        """The rows that a key in column `index` needs to be stored. One row tells little."""
        return 2

    @property
    def width(self) -> int:
        return len(self.lowest_keys) * self.table.shape[1]

    @property
    def nanoseconds(self) -> float:
        return 5.0 * self.width

    @cached_property
    def _lookup(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The keys, where those of each column start, and the table."""
        keys = np.append(self.keys.astype(np.int64), -1)
        if self.table.shape[:-1] != keys.shape:
            raise ValueError("a target encoding's keys and table differ in length")
        starts = np.append(np.sort(self.keys.searchsorted(self.lowest_keys)), len(self.keys))
        return keys, starts, np.ascontiguousarray(self.table, np.float32)

    def generate(self, x: Features) -> np.ndarray:
        added = np.empty((len(self.lowest_keys), self.table.shape[1], len(x)), np.float32)
        keys = self.keys_of(x.values).reshape(len(added), len(x))
        _look_up(
            np.ascontiguousarray(keys, np.int64), *self._lookup, np.empty(len(x), np.int64), added
        )
        return added.reshape(self.width, len(x)).T


@kernel
def _look_up(
    k: Builder,
    wanted: Array,
    keys: Array,
    starts: Array,
    table: Array,
    places: Array,
    out: Array,
) -> None:
    """A binary search without branches, a step at a time for all rows so that they overlap."""
    rows, unseen = wanted.shape[1], keys.shape[0] - 1
    for column in k.range(0, wanted.shape[0]):
        own, start = wanted[column], starts[column]
        size = k.variable(starts[column + 1] - start)
        for row in k.range(0, rows):
            places[row] = start
        with k.repeat_while(lambda size=size: size.get() > 1):  # type: ignore[misc]
            half = size.get() >> 1
            for row in k.range(0, rows):
                place = places[row]
                places[row] = place + half * (own[row] >= keys.at(half)[place])
            size.set(size.get() - half)
        for row in k.range(0, rows):
            place = places[row]
            places[row] = unseen + (place - unseen) * (own[row] == keys[place])
        for output in k.range(0, table.shape[1]):
            for row in k.range(0, rows):
                out[column, output, row] = table[places[row], output]


@dataclass
class ValueMeans(KeyedMeans):
    """Each exact value of `columns` is a key: its float32 bits, with missing as infinity.

    Prices, fees and codes often mean more than their size says.
    """

    columns: np.ndarray

    @cached_property
    def lowest_keys(self) -> np.ndarray:
        return KEYS_PER_COLUMN * np.arange(len(self.columns))

    def keys_of(self, values: np.ndarray) -> np.ndarray:
        cells = values.T[self.columns] + np.float32(0)  # -0.0 has bits of its own
        cells[np.isnan(cells)] = np.inf
        return cells.view(np.uint32) + self.lowest_keys[:, None]


@dataclass
class GroupMeans(KeyedMeans):
    """A key for each group of columns.

    Values of `columns`, less `lows` and over `widths`, are floored and clipped to 0..`spans`;
    missing is `spans + 1`. `codes @ radices + offsets` gives one key for each group.
    """

    columns: np.ndarray
    lows: np.ndarray
    spans: np.ndarray
    radices: np.ndarray
    offsets: np.ndarray
    widths: np.ndarray

    @property
    def lowest_keys(self) -> np.ndarray:
        return self.offsets

    def keys_of(self, values: np.ndarray) -> np.ndarray:
        codes, spans = values.T[self.columns] - self.lows[:, None], self.spans[:, None]
        codes /= self.widths[:, None]
        np.minimum(np.maximum(np.floor(codes, out=codes), 0, out=codes), spans, out=codes)
        keys = self.radices.T @ np.fmin(codes, spans + 1, out=codes)
        keys += self.offsets[:, None]
        return keys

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


def repeating_numbers(x: Features) -> np.ndarray:
    """Numbers whose values recur, and are too many for a tree to take one by one."""
    sample = x.sample(20_000)
    distinct = distinct_counts(sample)
    return np.flatnonzero((x.levels == 0) & (distinct > _FEW_VALUES) & (distinct < len(sample) / 2))


def fit_means(fold: Fold, step: KeyedMeans) -> tuple[Step, np.ndarray]:
    """The step, and the training rows' out-of-fold encodings."""
    targets = encoded_targets(fold, max_classes=4)
    targets = np.column_stack([targets - targets.mean(axis=0), np.ones(len(targets))])
    parts = np.random.default_rng(fold.seed).permutation(len(targets)) % INNER_FOLDS
    all_keys, tables, own = [], [], []
    for index, row_keys in enumerate(step.keys_of(fold.x.values)):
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


def whole_terms(columns: np.ndarray) -> list[Term]:
    return [(column, 1.0) for column in columns.tolist()]


def binned_terms(x: Features, numbers: np.ndarray, discrete: np.ndarray) -> list[Term]:
    """The first numbers in coarse and in fine bins, then the first other discrete columns."""
    terms = []
    for column in numbers[:_BINNED_COLUMNS].tolist():
        values = x.values[subsample(len(x), 5000), column].astype(float)
        span = np.ptp(np.nanquantile(values, [0.01, 0.99])) if np.isfinite(values).any() else 0
        # A pair's cells then hold some tens of rows, or a few.
        terms += [(column, float(span * cut / len(x) ** 0.5)) for cut in (4, 1) if span > 0]
    others = discrete[~np.isin(discrete, numbers[:_BINNED_COLUMNS])]
    return terms + whole_terms(others[:_CATEGORIES_WITH_BINS])


def find_groups(fold: Fold, terms: list[Term], target: np.ndarray | None = None) -> list[Group]:
    """Pairs and triples of terms, by how much they explain beyond their single effects."""
    rows = subsample(len(fold.x), _SEARCH_ROWS)
    residual = (encoded_targets(fold, max_classes=1)[:, 0] if target is None else target)[rows]
    residual = residual - residual.mean()
    bins = (np.floor(fold.x.values[rows, column].astype(float) / width) for column, width in terms)
    codes = {
        term: pd.factorize(values, use_na_sentinel=False)[0]
        for term, values in zip(terms, bins, strict=True)
    }
    for code in codes.values():
        residual -= (np.bincount(code, residual) / (np.bincount(code) + 3 * SMOOTHING_ROWS))[code]

    def gain(group: Group) -> float:
        key = np.zeros(len(residual), int)
        for term in group:
            key = key * (codes[term].max() + 1) + codes[term]
        if key.max() > 4 * len(key):
            key = pd.factorize(key)[0]
        others = np.bincount(key, residual)[key] - residual
        others /= np.bincount(key)[key] + SMOOTHING_ROWS
        return max(0, others @ residual) ** 2 / (others @ others + 1e-12)

    pairs = [pair for pair in combinations(sorted(codes), 2) if pair[0][0] != pair[1][0]]
    gains: dict[Group, float] = {pair: gain(pair) for pair in pairs}
    for pair in sorted(gains, key=gains.__getitem__, reverse=True)[:_EXTENDED_PAIRS]:
        for term in (term for term in codes if term[0] not in dict(pair)):
            triple = tuple(sorted([*pair, term]))
            if triple not in gains and (found := gain(triple)) > gains[pair]:
                gains[triple] = found
    return sorted(gains, key=gains.__getitem__, reverse=True)


def fit_group_means(fold: Fold, groups: list[Group]) -> tuple[Step, np.ndarray]:
    """Target-encode each group of terms as one category."""
    terms = sorted({term for group in groups for term in group})
    columns, widths = map(np.array, zip(*terms, strict=True))
    values = fold.x.values[:, columns]
    # One code is left free on each side, for values beyond those seen.
    lows = np.nan_to_num(np.fmin.reduce(values, axis=0)).astype(float) - widths
    if (binned := widths != 1).any():
        # An outlier must not push all other rows past the last bin.
        centres = np.nan_to_num(pd.DataFrame(values[subsample(len(values), 5000)]).median())
        lows[binned] = np.maximum(lows, centres - widths * (MAX_SPAN // 2))[binned]
    spans = (np.nan_to_num(np.fmax.reduce(values, axis=0)) - lows) / widths + 1
    spans = np.ceil(spans.clip(0, MAX_SPAN + 2))
    radices = np.zeros((len(terms), len(groups)))
    sizes = np.ones(len(groups))
    for index, group in enumerate(groups):
        for position in map(terms.index, group):
            radices[position, index] = sizes[index]
            sizes[index] *= spans[position] + 2
    offsets = np.cumsum(sizes) - sizes
    return fit_means(fold, GroupMeans(columns, lows, spans, radices, offsets, widths))
