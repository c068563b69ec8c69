"""Finds duplicate rows, as opposed to rows that agree by chance."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pandas as pd

from automl.schema.cells import factorize, take
from automl.schema.columns import Column, Schema
from automl.schema.locale import Locale
from automl.settings import ReadOptions

_NOTABLE_SHARE = 0.01
_MIN_DUPLICATES = 5
_TIMES_CHANCE = 2
_MAX_DUPLICATES_OF_A_ROW = 10
_MIN_BLOCK_ROWS = 30
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def count_repeats(table: pd.DataFrame) -> int:
    """How many rows equal an earlier one."""
    return _repeats(_hashes((_keys(cells) for _, cells in table.items()), len(table), enough=1))


def find_duplicates(table: pd.DataFrame, schema: Schema, rows: np.ndarray) -> np.ndarray | None:
    """A code for each of `rows`, shared by identical ones, if they repeat far beyond chance."""

    def columns() -> Iterator[np.ndarray]:
        return (_keys(take(table[name], rows)) for name in schema.names)

    notable = max(_NOTABLE_SHARE * len(rows), _MIN_DUPLICATES)
    hashes = _hashes(columns(), len(rows), notable)
    if (repeats := _repeats(hashes)) < notable:
        return None
    # Chance is what the same columns would give if they were independent.
    rng = np.random.default_rng(0)
    order = rng.permutation(len(rows))
    shuffled = (np.roll(keys[order], rng.integers(len(rows))) for keys in columns())
    by_chance = _repeats(_hashes(shuffled, len(rows), enough=1))
    return pd.factorize(hashes)[0] if repeats > _TIMES_CHANCE * by_chance + 2 else None


def find_overlap(
    table: pd.DataFrame,
    rows: np.ndarray,
    test: pd.DataFrame,
    schema: Schema,
    targets: tuple[np.ndarray, np.ndarray],
    options: ReadOptions,
) -> np.ndarray:
    """A mask of the `rows` that are also in `test`, but for those that repeat by nature."""
    locales, count = (Locale(table, options), Locale(test, options)), len(rows)

    def keys(column: Column) -> np.ndarray:
        # Parsed, since the two files may differ in format, locale and the digits that they keep.
        both = zip((take(table[column.name], rows), test[column.name]), locales, strict=True)
        cells = pd.concat([pd.Series(column.parse(*each)) for each in both])
        return _keys(_rounded(cells) if cells.dtype.kind == "f" else cells)

    def hashed(columns: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        codes = pd.factorize(_hashes(columns, count + len(test), enough=1))[0]
        return codes[:count], codes[count:]

    shared = [column for column in schema.columns if column.name in test.columns]
    names = [column for column in shared if column.type == "identifier"]
    features = Schema([c for c in shared if c.type not in ("identifier", "constant")])
    target = _keys(_rounded(pd.Series(np.concatenate(targets), dtype=float)))
    ours, theirs = hashed(chain(map(keys, features.columns), [target]))
    trained, tested = (np.bincount(each, minlength=count + len(test)) for each in (ours, theirs))
    found, repeated = (trained[theirs] > 0).mean(), (trained[ours] > 1).mean()
    overlap = np.zeros(count, bool)
    if not found:
        return overlap
    if repeated < _NOTABLE_SHARE or find_duplicates(table, features, rows) is not None:
        overlap = (tested[ours] > 0) & (trained[ours] <= _MAX_DUPLICATES_OF_A_ROW)
    if names:
        # Identifiers tell rows apart that are alike, unless each file numbers its own rows.
        identity = [keys(column) for column in names]
        same = np.isin(*hashed([*identity, np.append(ours, theirs).astype(np.uint64)]))
        if same.any() and same.sum() >= 0.9 * np.isin(*hashed(identity)).sum():
            return overlap | same
    start, offset = divmod(ours.tobytes().rfind(theirs.tobytes()), ours.itemsize)
    if start >= 0 and not offset and np.count_nonzero(np.diff(theirs)) >= _MIN_BLOCK_ROWS:
        overlap[start : start + len(theirs)] = True
    elif found > repeated + 4 * np.sqrt(repeated * (1 - repeated) / len(test)) + 0.02:
        # New rows would find a twin no more often than training rows do. Each takes one away.
        later = pd.Series(ours).groupby(ours).cumcount(ascending=False).to_numpy()
        overlap |= later < tested[ours]
    return overlap


def _rounded(cells: pd.Series) -> pd.Series:
    """To about nine digits."""
    fractions, exponents = np.frexp(cells.to_numpy())
    return pd.Series(np.ldexp(np.round(fractions * 2**31), exponents - 31))


def join_groups(groups: np.ndarray, duplicates: np.ndarray) -> np.ndarray:
    """Groups merged wherever they share a duplicate row, unless that leaves too few to split."""
    merged = groups
    while True:
        before = merged
        for links in (duplicates, groups):
            lowest = np.full(links.max() + 1, merged.max())
            np.minimum.at(lowest, links, merged)
            merged = lowest[links]
        if np.bincount(merged).max() > len(groups) / 2:
            return groups
        if (merged == before).all():
            return pd.factorize(merged)[0]


def _keys(cells: pd.Series) -> np.ndarray:
    if cells.dtype.kind == "f":
        values = cells.to_numpy(np.float64, na_value=np.nan) + 0.0
        return np.where(np.isnan(values), np.nan, values).view(np.uint64)
    if cells.dtype.kind == "M":
        return pd.factorize(cells)[0].astype(np.uint64)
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
