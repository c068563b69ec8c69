"""Helpers for cells and columns: missing values, canonical labels, Arrow text and sampling."""

import datetime
import numbers
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from automl.storage.archive import Component

# A plain list stands in for a Series when there are few rows: pandas costs more than the work.
type Cells = pd.Series | list[Any]

# In lower case. They mean "missing" only among numbers, dates and booleans.
MISSING_WORDS = frozenset(
    {"", "?", "-", "--", ".", "\u2013", "\u2014", "na", "n/a", "n.a.", "nan", "nat", "<na>"}
    | {"null", "(null)", "\\n", "none", "nil", "missing", "unknown"}
    | {"#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#null!"}
)
# As spreadsheets write a logical cell in English, German, French, Spanish, Italian and Dutch.
LOGICAL_WORDS = {
    **dict.fromkeys(["true", "wahr", "vrai", "verdadero", "vero", "waar"], True),
    **dict.fromkeys(["false", "falsch", "faux", "falso", "onwaar"], False),
}
BOOLEAN_WORDS = LOGICAL_WORDS | {
    **dict.fromkeys(["yes", "y", "t"], True),
    **dict.fromkeys(["no", "n", "f"], False),
}
NUMBER_TYPES = (numbers.Real, Decimal, np.bool_)
MAX_EXACT = 2**53  # beyond it, different integers become the same float
CENSORED = r"^\s*(?:[<>]=?|[≤≥])\s*"  # before a value that lies beyond a limit, as in <5

_THREADED_ROWS = 50_000
_FRACTION = r"-?(?:0|[1-9]\d{0,14})(?:\.\d+|,\d{1,2}|,\d{4,})"
_IS_FRACTION = re.compile(_FRACTION).fullmatch
_MAY_CHANGE = rf"^$|^ | $|  |[^ -~]|^{_FRACTION}$|^(?i:true|false)$"


@dataclass(frozen=True)
class Notation(Component):
    """How a column writes its numbers, apart from the decimal mark. Empty fields are not known."""

    clock: tuple[float, ...] = ()  # what 1:00 and 1:00:00 are worth
    currencies: tuple[str, ...] = ()
    words: tuple[str, ...] = ()  # those that stand for true and false


@dataclass(frozen=True)
class Reading:
    """A column read as numbers or as dates."""

    values: Any
    unread: list[str] = field(default_factory=list)  # distinct cells that made no sense
    unread_rows: int = 0
    convention: str | None = None  # the decimal mark or date order, where one showed
    notation: Notation = Notation()


def is_missing(cell: Any) -> bool:
    if isinstance(cell, float | np.floating | Decimal | np.datetime64):
        return bool(cell != cell)
    return cell is None or cell is pd.NA or cell is pd.NaT


def is_long_integer(cell: Any) -> bool:
    """Whether a cell is a whole number that a float may not hold exactly."""
    exact = isinstance(cell, numbers.Integral) or (isinstance(cell, Decimal) and cell.is_finite())
    return exact and abs(cell) >= MAX_EXACT and cell == int(cell)


def canonical(cell: Any) -> str | None:
    """One spelling for a label: 1, 1.0 and " 1" agree, while "01" stays apart."""
    if isinstance(cell, str):
        text = " ".join((cell if cell.isascii() else unicodedata.normalize("NFKC", cell)).split())
        if _IS_FRACTION(text):
            return canonical(float(text.replace(",", ".")))
        if text.lower() in ("true", "false"):
            return text.lower()
        return text or None
    if is_missing(cell):
        return None
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, numbers.Integral) or is_long_integer(cell):
        return str(int(cell))
    if isinstance(cell, numbers.Real | Decimal):
        return str(int(float(cell))) if float(cell).is_integer() else repr(float(cell))
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return canonical(str(cell))


def as_series(cells: Cells) -> pd.Series:
    return pd.Series(cells, dtype=object) if isinstance(cells, list) else cells


def plain(cells: pd.Series) -> pd.Series:
    """The column without categorical or sparse encoding."""
    if isinstance(cells.dtype, pd.SparseDtype):
        return cells.sparse.to_dense()
    if isinstance(cells.dtype, pd.CategoricalDtype):
        values = cells.cat.categories.array
        if values.dtype.kind in "iub":
            values = pd.array(values.to_numpy())  # a type that can hold a missing value
        return pd.Series(values.take(cells.cat.codes.to_numpy(), allow_fill=True))
    return cells


def is_text(cells: pd.Series) -> bool:
    return cells.dtype != object and pd.api.types.is_string_dtype(cells.dtype)


def arrow_text(cells: pd.Series) -> pa.ChunkedArray:
    """Cells as Arrow strings; free for a column that was read from a text file."""
    if is_text(cells):
        text = pa.array(cells.array)
    else:
        text = pa.array([cell if isinstance(cell, str) else canonical(cell) for cell in cells])
    text = text.cast(pa.large_string())
    return text if isinstance(text, pa.ChunkedArray) else pa.chunked_array([text])


def distinct(text: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Each row's position among the distinct strings (-1 for none), and those strings."""
    coded = text.dictionary_encode().combine_chunks()
    return coded.indices.fill_null(-1).to_numpy(), coded.dictionary


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def among(text: pa.Array, words: Any) -> np.ndarray:
    found = pc.is_in(pc.utf8_lower(text), pa.array(list(words), text.type))
    return found.to_numpy(zero_copy_only=False)


def unread_cells(text: pa.Array, failed: np.ndarray, codes: np.ndarray) -> tuple[list[str], int]:
    """Examples of the distinct strings that `failed` and are no missing marker, and their rows."""
    if failed.any():
        failed = failed & ~among(text, MISSING_WORDS)
    if not failed.any():
        return [], 0
    return text.filter(failed)[:20].to_pylist(), int(np.append(failed, False)[codes].sum())


def factorize(cells: pd.Series) -> tuple[np.ndarray, pa.Array]:
    """Each row's position among the distinct canonical labels (-1 for none), and those labels."""
    if cells.dtype == object and pd.api.types.infer_dtype(cells) != "string":
        # True equals 1 and lists have no hash, so mixed cells are spelled out first.
        return distinct(pa.chunked_array([[canonical(cell) for cell in cells]], pa.large_string()))
    if is_text(cells):
        codes, labels = distinct(arrow_text(cells))
    else:
        codes, values = pd.factorize(cells)
        if values.dtype.kind in "iu":
            return codes, pa.array(values.to_numpy()).cast(pa.large_string())
        labels = pa.array([canonical(value) or "" for value in values], pa.large_string())
    odd = matches(labels, _MAY_CHANGE)
    if not odd.any():
        return codes, labels
    respelled = pa.array([canonical(cell) for cell in labels.filter(odd).to_pylist()], labels.type)
    merged, labels = distinct(pa.chunked_array([pc.replace_with_mask(labels, odd, respelled)]))
    return np.concatenate([merged, [-1]])[codes], labels


def across_columns(work: Callable[..., Any], rows: int, *columns: Iterable[Any]) -> Iterator[Any]:
    """`map`, on Arrow's number of threads if the columns are long: its kernels free the GIL."""
    if rows < _THREADED_ROWS:
        yield from map(work, *columns, strict=True)
        return
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        yield from pool.map(work, *columns)


def subsample(rows: int, limit: int) -> np.ndarray:
    """At limit `limit` row positions, in order, from all over a table and in step with no cycle."""
    if rows <= limit:
        return np.arange(rows)
    edges = np.linspace(0, rows, limit + 1).astype(np.int64)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def take(cells: pd.Series, rows: np.ndarray | None) -> pd.Series:
    """The cells at sorted, distinct positions."""
    if rows is None or len(rows) == len(cells):
        return cells
    if is_text(cells):
        # Arrow's own take would first join all chunks of the column.
        text = arrow_text(cells)
        starts = np.cumsum([0, *map(len, text.chunks)])
        by_chunk = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        parts = zip(text.chunks, by_chunk, starts, strict=False)
        taken = pa.chunked_array([chunk.take(at - start) for chunk, at, start in parts], text.type)
        return pd.Series(taken, dtype="str", name=cells.name)
    return pd.Series(cells.array.take(rows), name=cells.name, dtype=cells.dtype, copy=False)


def distinct_counts(values: np.ndarray) -> np.ndarray:
    """How many different values each column has, missing ones aside; at least 1."""
    return (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0) + 1
