"""Finds rows that were copied, as opposed to rows that agree by chance."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from automl.data.cells import factorize, take
from automl.data.schema import Schema

_NOTABLE_SHARE = 0.01
_TIMES_CHANCE = 2
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def find_copies(table: pd.DataFrame, schema: Schema, rows: np.ndarray) -> np.ndarray | None:
    """A code for each of `rows`, shared by identical ones, if they repeat far beyond chance."""

    def columns() -> Iterator[np.ndarray]:
        return (_keys(take(table[name], rows)) for name in schema.names)

    hashes = np.zeros(len(rows), np.uint64)
    for seen, keys in enumerate(columns(), 1):
        _mix(hashes, keys)
        # Further columns can only tell more rows apart.
        if seen in (2, 8, 32) and _repeats(hashes) < _NOTABLE_SHARE:
            return None
    repeats = _repeats(hashes)
    if repeats < _NOTABLE_SHARE or repeats * len(rows) < 3:
        return None
    by_chance = _repeats(_shuffled_hashes(columns(), len(rows)))
    return pd.factorize(hashes)[0] if repeats > _TIMES_CHANCE * by_chance + 2 / len(rows) else None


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


def _mix(hashes: np.ndarray, keys: np.ndarray) -> None:
    hashes ^= keys
    hashes ^= hashes >> np.uint64(32)
    hashes *= _MIXER
    hashes += np.uint64(1)


def _repeats(hashes: np.ndarray) -> float:
    ordered = np.sort(hashes)
    return float((ordered[1:] == ordered[:-1]).sum() / len(hashes))


def _shuffled_hashes(columns: Iterable[np.ndarray], rows: int) -> np.ndarray:
    """Hashes of the rows that the same columns would make if they were independent."""
    rng = np.random.default_rng(0)
    order, hashes = rng.permutation(rows), np.zeros(rows, np.uint64)
    for keys in columns:
        _mix(hashes, np.roll(keys[order], rng.integers(rows)))
    return hashes
