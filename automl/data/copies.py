"""Finds rows that were copied, as opposed to rows that agree by chance."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from automl.data.cells import factorize, take
from automl.data.schema import Schema

_NOTABLE_SHARE = 0.01
_LEAST_COPIES = 5
_TIMES_CHANCE = 2
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def count_repeats(table: pd.DataFrame) -> int:
    """How many rows equal an earlier one."""
    hashes = _hashes((_keys(cells) for _, cells in table.items()), len(table), enough=1)
    return _repeats(hashes)


def find_copies(table: pd.DataFrame, schema: Schema, rows: np.ndarray) -> np.ndarray | None:
    """A code for each of `rows`, shared by identical ones, if they repeat far beyond chance."""

    def columns() -> Iterator[np.ndarray]:
        return (_keys(take(table[name], rows)) for name in schema.names)

    notable = max(_NOTABLE_SHARE * len(rows), _LEAST_COPIES)
    hashes = _hashes(columns(), len(rows), notable)
    if (repeats := _repeats(hashes)) < notable:
        return None
    # Chance is what the same columns would give if they were independent.
    rng = np.random.default_rng(0)
    order = rng.permutation(len(rows))
    shuffled = (np.roll(keys[order], rng.integers(len(rows))) for keys in columns())
    by_chance = _repeats(_hashes(shuffled, len(rows), enough=1))
    return pd.factorize(hashes)[0] if repeats > _TIMES_CHANCE * by_chance + 2 else None


def join_groups(groups: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Groups merged wherever they share a copied row, unless that leaves too few to split."""
    merged = groups
    while True:
        before = merged
        for links in (copies, groups):
            least = np.full(links.max() + 1, merged.max())
            np.minimum.at(least, links, merged)
            merged = least[links]
        if np.bincount(merged).max() > len(groups) / 2:
            return groups
        if (merged == before).all():
            return pd.factorize(merged)[0]


def _keys(cells: pd.Series) -> np.ndarray:
    if cells.dtype.kind == "f":
        return (cells.to_numpy(np.float64, na_value=np.nan) + 0.0).view(np.uint64)
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iub":
        return cells.to_numpy().astype(np.uint64)
    return factorize(cells)[0].astype(np.uint64)


def _hashes(columns: Iterable[np.ndarray], rows: int, enough: float) -> np.ndarray:
    """A hash of each row. It stops early once fewer than `enough` rows can still be repeats."""
    hashes = np.zeros(rows, np.uint64)
    for seen, keys in enumerate(columns, 1):
        hashes ^= keys
        hashes ^= hashes >> np.uint64(32)
        hashes *= _MIXER
        hashes ^= hashes >> np.uint64(29)
        hashes += _MIXER
        if seen in (2, 8, 32, 128) and _repeats(hashes) < enough:
            break
    return hashes


def _repeats(hashes: np.ndarray) -> int:
    ordered = np.sort(hashes)
    return int((ordered[1:] == ordered[:-1]).sum())
