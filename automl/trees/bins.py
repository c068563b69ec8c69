"""Bins columns into bytes, so that every split becomes one test: `byte & mask > rank`.

Up to 255 thresholds of a column share a byte, which counts those below the value. It comes in two
versions, with missing values lowest and highest. Eight category sets share a byte, a bit each.
"""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from automl.compiled.jit import kernel
from automl.trees import Trees

if TYPE_CHECKING:
    from automl.compiled.ir import Array, Builder, Value

PADDING = 16  # what `Builder.take` may read past a table's end
_THRESHOLDS, _SETS = 255, 32  # in a group
_DEPTH = 8
# A binary search's table: the middle threshold, then the two quartiles, and so on.
_SEARCH_ORDER = np.concatenate(
    [np.arange(2**level - 1, _THRESHOLDS, 2 ** (level + 1)) for level in reversed(range(_DEPTH))]
)


class Bins:
    """The bins that some splits need. Split `i` reads the byte `slots[i]`."""

    def __init__(self, trees: Trees, splits: np.ndarray) -> None:
        sets = np.full(len(trees.columns), -1)
        sets[trees.set_splits] = np.arange(len(trees.set_splits))
        sets = sets[splits]
        self.slots = np.empty(len(splits), np.int32)
        self.masks, self.ranks = (
            np.full(len(splits), 255, np.uint8),
            np.zeros(len(splits), np.uint8),
        )
        self._group_thresholds(trees, splits[sets < 0], np.flatnonzero(sets < 0))
        self._group_sets(trees, sets[sets >= 0], np.flatnonzero(sets >= 0))
        self.count = 2 * len(self.searches) + 4 * len(self.lookups)

    def _group_thresholds(self, trees: Trees, splits: np.ndarray, places: np.ndarray) -> None:
        keys = trees.columns[splits].astype(np.int64) << 32 | trees.thresholds[splits].view("u4")
        own, keys = pd.factorize(keys)
        thresholds = keys.astype(np.uint32).view(np.float32)
        groups, columns, sizes = _groups(keys >> 32, _THRESHOLDS)
        ranks = _ranks(groups, np.lexsort((thresholds, groups)))
        tables = np.full((len(columns), _THRESHOLDS), np.inf, np.float32)
        tables[groups, ranks] = thresholds
        self.thresholds = np.pad(tables.take(_SEARCH_ORDER, axis=1), ((0, 0), (0, PADDING)))
        self.searches = np.column_stack([columns, np.frexp(sizes)[1]])
        self.slots[places] = 2 * groups[own] + trees.missing_right[splits]
        self.ranks[places] = ranks[own]

    def _group_sets(self, trees: Trees, sets: np.ndarray, places: np.ndarray) -> None:
        content, bounds = trees.set_words.astype("<u4").tobytes(), (4 * trees.set_bounds).tolist()
        tested = zip(trees.columns[trees.set_splits[sets]].tolist(), sets.tolist(), strict=True)
        distinct: dict[tuple[int, bytes], int] = {}
        keys = ((column, content[bounds[i] : bounds[i + 1]]) for column, i in tested)
        own = np.array([distinct.setdefault(key, len(distinct)) for key in keys], int)
        groups, columns, _ = _groups(np.array([column for column, _ in distinct], int), _SETS)
        bits = _ranks(groups, np.argsort(groups, kind="stable"))

        # A table for each group, with a bit for each set that a code is not in.
        lengths = np.array([8 * len(words) for _, words in distinct], int)
        joined = np.frombuffer(b"".join(words for _, words in distinct), np.uint8)
        members = np.flatnonzero(np.unpackbits(joined, bitorder="little"))
        owners = lengths.cumsum().searchsorted(members, "right")
        codes = members - (lengths.cumsum() - lengths)[owners]
        sizes = np.ones(len(columns), int)
        np.maximum.at(sizes, groups[owners], codes + 2)  # the last stands for all other values
        starts = sizes.cumsum() - sizes
        self.outside = np.full(sizes.sum() + PADDING, 2**32 - 1, np.uint32)
        cleared = (1 << bits[owners]).astype(np.uint32)
        np.subtract.at(self.outside, starts[groups[owners]] + codes, cleared)
        self.lookups = np.column_stack([columns, starts, sizes])
        self.slots[places] = 2 * len(self.searches) + 4 * groups[own] + bits[own] // 8
        self.masks[places] = 1 << bits[own] % 8

    def fill(self, x: np.ndarray, start: int, binned: np.ndarray, redirects: np.ndarray) -> None:
        """Bin `x[column, row]` from row `start` on, into `binned[tile, redirects[tile, slot]]`.

        Where no value is missing, both versions lead to one, which halves what the cache holds.
        """
        _search(x, start, self.searches, self.thresholds, binned, redirects)
        if len(self.lookups):
            _look_up(
                x, start, self.lookups, self.outside, 2 * len(self.searches), binned, redirects
            )


def _groups(columns: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each item's group, and each group's column and size.

    Items are grouped as they come, so that neighbouring trees read few different bytes.
    """
    keys = columns << 32 | _ranks(columns, np.argsort(columns, kind="stable")) // size
    keys, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    return groups, keys >> 32, sizes


def _ranks(groups: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Each item's place within its group, in an order that sorts the groups."""
    ranks, ordered = np.empty(len(groups), int), groups[order]
    ranks[order] = np.arange(len(groups)) - ordered.searchsorted(ordered)
    return ranks


@kernel
def _search(
    k: Builder, x: Array, start: Value, searches: Array, tables: Array, binned: Array, slots: Array
) -> None:
    tiles, _, rows = binned.shape
    lanes, one = 4 * k.processor.lanes, k.full(1, np.int64)
    for group in k.range(0, searches.shape[0]):
        column, depth, slot = x[searches[group, 0]].at(start), searches[group, 1], 2 * group
        for tile in k.range(0, tiles):
            any_missing = k.variable(0)
            for row in k.range(0, rows, lanes):
                values, below = column.vector(tile * rows + row, lanes), k.variable(0, "i4", lanes)
                # Few thresholds are all in the table's lower part, so the top levels are skipped.
                for level in k.range(0, depth):
                    middles = tables[group].at((one << (level - depth + _DEPTH)) - 1)
                    above = values > k.take(middles, below.get(), one << level)
                    below.set(below.get() * 2 + above)
                count, missing = below.get().astype(np.uint8), values.isnan()
                binned[tile, slot, row] = count
                binned[tile, slot + 1, row] = k.where(missing, 255, count)
                any_missing.set(any_missing.get() | missing.any())
            slots[tile, slot], slots[tile, slot + 1] = slot, slot + any_missing.get()


@kernel
def _look_up(
    k: Builder,
    x: Array,
    start: Value,
    lookups: Array,
    outside: Array,
    first_slot: Value,
    binned: Array,
    slots: Array,
) -> None:
    tiles, _, rows = binned.shape
    lanes = k.processor.lanes
    for group in k.range(0, lookups.shape[0]):
        column, table = x[lookups[group, 0]].at(start), outside.at(lookups[group, 1])
        size, slot = lookups[group, 2], first_slot + 4 * group
        for tile in k.range(0, tiles):
            for row in k.range(0, rows, lanes):
                codes = column.vector(tile * rows + row, lanes).clip(-1, 2**30).astype(np.int32)
                codes = k.where((codes >= 0) & (codes < size), codes, size - 1)
                bits = k.take(table, codes, size)
                for byte in range(4):
                    binned[tile, slot + byte, row] = bits >> 8 * byte
            for byte in range(4):
                slots[tile, slot + byte] = slot + byte
