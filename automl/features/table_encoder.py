"""Turns a table into `Features`, the same way when fitting and when predicting."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, combinations
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from automl.features.encoders import (
    ENCODERS,
    CategoryEncoder,
    ColumnEncoder,
    DateEncoder,
    NumberEncoder,
    TextEncoder,
    texts,
    typical_deviation,
)
from automl.features.matrix import Features
from automl.features.sentences import SentenceEmbedder
from automl.features.text import side_by_side
from automl.schema.cells import Cells, across_columns, subsample, take
from automl.schema.columns import Column, Schema
from automl.schema.locale import Locale
from automl.settings import ReadOptions, Settings
from automl.storage.archive import Component

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_BLOCK_CELLS = 4_000_000
_MIN_BLOCK_ROWS = 50_000
_EXAMPLES = 4
_PAIRED_ROWS, _MAX_PAIRED_COLUMNS, _MAX_DIFFERENCES = 1000, 32, 16


@dataclass(frozen=True)
class TableEncoder(Component):
    schema: Schema  # the columns used
    encoders: list[ColumnEncoder]  # one for each of them
    # Pairs of columns, such as an end and a start, that are too close for float32 to subtract.
    # Their differences are the last outputs.
    differences: list[tuple[str, str]] = field(default_factory=list)

    @classmethod
    def fit(
        cls,
        table: pd.DataFrame,
        schema: Schema,
        options: ReadOptions | None = None,
        rows: np.ndarray | None = None,
    ) -> Self:
        """Learn from the sorted positions `rows`; identifiers and constants are left out."""
        locale = Locale(table, options)
        used = [column for column in schema.columns if column.type in ENCODERS]
        encoders: list[ColumnEncoder] = [
            ENCODERS[c.type].fit(c, take(table[c.name], rows), locale) for c in used
        ]
        # A difference would let a column act against its constraint.
        constrained = options.monotone if isinstance(options, Settings) else {}
        paired = [
            column
            for column, encoder in zip(used, encoders, strict=True)
            if _is_rounded(encoder) and column.name not in constrained
        ][:_MAX_PAIRED_COLUMNS]
        return cls(Schema(used), encoders, _close_pairs(table, paired, locale, rows))

    @cached_property
    def names(self) -> list[str]:
        own = [name + suffix for name, encoder in self._named for suffix in encoder.suffixes]
        return own + [f"{left} - {right}" for left, right in self.differences]

    @cached_property
    def sources(self) -> list[str]:
        own = [name for name, encoder in self._named for _ in encoder.suffixes]
        return own + [left for left, _ in self.differences]

    @cached_property
    def levels(self) -> np.ndarray:
        counts = [count for encoder in self.encoders for count in encoder.level_counts]
        return np.array(counts + [0] * len(self.differences), np.int32)

    @cached_property
    def widths(self) -> np.ndarray:
        """How many outputs each column has."""
        return np.array([len(encoder.suffixes) for encoder in self.encoders], int)

    @cached_property
    def dates(self) -> dict[int, DateEncoder]:
        """The encoders of date columns, by where each one's first output stands."""
        placed = zip(self.first_outputs.tolist(), self.encoders, strict=True)
        return {first: encoder for first, encoder in placed if isinstance(encoder, DateEncoder)}

    @cached_property
    def first_outputs(self) -> np.ndarray:
        """Where each column's own value stands, before the features derived from it."""
        return np.cumsum(self.widths) - self.widths

    @property
    def _named(self) -> list[tuple[str, ColumnEncoder]]:
        return list(zip(self.schema.names, self.encoders, strict=True))

    def without(self, names: Collection[str]) -> Self:
        kept = {name: encoder for name, encoder in self._named if name not in names}
        differences = [pair for pair in self.differences if kept.keys() >= set(pair)]
        return type(self)(self.schema.select(kept), list(kept.values()), differences)

    def without_label_parts(self) -> Self:
        encoders = [
            replace(each, parts=None) if isinstance(each, CategoryEncoder | TextEncoder) else each
            for each in self.encoders
        ]
        return replace(self, encoders=encoders)

    @property
    def embedded(self) -> list[str]:
        """The text columns that get sentence embeddings."""
        return [
            name for name, each in self._named if isinstance(each, TextEncoder) and each.embedder
        ]

    def embedding(self, names: Collection[str], embedder: SentenceEmbedder) -> Self:
        encoders = [
            replace(each, embedder=embedder)
            if isinstance(each, TextEncoder) and name in names
            else each
            for name, each in self._named
        ]
        return replace(self, encoders=encoders)

    @cached_property
    def subtracted(self) -> Schema:
        """The columns of `differences`."""
        return self.schema.select(dict.fromkeys(chain.from_iterable(self.differences)))

    def operands(self, table: pd.DataFrame, locale: Locale) -> dict[str, np.ndarray]:
        """Those columns in float64, by name."""
        columns = zip(self.subtracted.columns, self.subtracted.cells(table), strict=True)
        return {column.name: _in_float64(column, cells, locale) for column, cells in columns}

    def subtract(self, operands: Mapping[str, Any]) -> list[Any]:
        return [operands[left] - operands[right] for left, right in self.differences]

    def encode(
        self,
        table: pd.DataFrame,
        options: ReadOptions | None = None,
        rows: np.ndarray | None = None,
    ) -> Features:
        """Encode the table, or only the rows at the sorted positions `rows`."""
        return Features(self.values(table, options, rows), self.levels, self.ngrams(table, rows))

    def ngrams(self, table: pd.DataFrame, rows: np.ndarray | None = None) -> csr_matrix | None:
        """`Features.text` alone."""
        ngrams = [
            encoder.terms(texts(take(table[name], rows)))
            for name, encoder in self._named
            if isinstance(encoder, TextEncoder)
        ]
        text = side_by_side(ngrams) if ngrams else None
        return text if text is not None and text.shape[1] else None

    def values(
        self,
        table: pd.DataFrame,
        options: ReadOptions | None,
        rows: np.ndarray | None = None,
        order: Literal["C", "F"] = "C",
    ) -> np.ndarray:
        """`Features.values` alone, a block of rows at a time so that little else is in memory."""
        locale = Locale(table, options)
        step = max(_BLOCK_CELLS // max(len(self.names), 1), _MIN_BLOCK_ROWS)
        if rows is not None and len(rows) == len(table):
            rows = None
        count = len(table) if rows is None else len(rows)
        if rows is None and count <= step:
            return np.asarray(self._block(table, locale), order=order)
        values = np.empty((count, len(self.names)), np.float32, order)
        for start in range(0, count, step):
            block = slice(start, start + step)
            values[block] = self._block(table.iloc[block if rows is None else rows[block]], locale)
        return values

    def _block(self, table: pd.DataFrame, locale: Locale) -> np.ndarray:
        block = np.empty((len(self.names), len(table)), np.float32)
        encoded = across_columns(
            lambda encoder, column, cells: encoder.encode(column, cells, locale),
            len(table),
            self.encoders,
            self.schema.columns,
            self.schema.cells(table),
        )
        with np.errstate(over="ignore", invalid="ignore"):
            for index, output in enumerate(chain.from_iterable(encoded)):
                block[index] = output
            if self.differences:
                block[-len(self.differences) :] = self.subtract(self.operands(table, locale))
        block[np.isinf(block)] = np.nan
        return block.T

    def examples(self) -> pd.DataFrame:
        """A few made-up rows: each column steps through its usual values on its own."""
        shares = (np.arange(_EXAMPLES) + 0.5) / _EXAMPLES
        columns = {
            name: [encoder.example(share) for share in np.roll(shares, index)]
            for index, (name, encoder) in enumerate(self._named)
        }
        return pd.DataFrame(columns)

    @cached_property
    def usual_ranges(self) -> np.ndarray:
        """The minimum and maximum encoded value of each column that training saw."""
        ranges = np.tile([[-np.inf], [np.inf]], len(self.encoders))
        for index, encoder in enumerate(self.encoders):
            if isinstance(encoder, CategoryEncoder):
                ranges[1, index] = len(encoder.levels) - 1
            elif isinstance(encoder, NumberEncoder) and encoder.quantiles:
                ranges[:, index] = np.take(encoder.quantiles, [0, -1]) - encoder.origin
        return ranges


def _is_rounded(encoder: ColumnEncoder) -> bool:
    """Whether a column is far from zero, with more digits than float32 holds."""
    if isinstance(encoder, DateEncoder):
        return bool({"hour", "minute"} & set(encoder.parts))
    return isinstance(encoder, NumberEncoder) and encoder.relative_offset > 4


def _in_float64(column: Column, cells: Cells, locale: Locale) -> np.ndarray:
    """Numbers as they are, and dates as epoch seconds."""
    values = column.parse(cells, locale)
    if column.type != "date":
        return values
    instants = values if values.tz is None else values.tz_convert(None)
    return (instants.to_numpy() - np.datetime64("1970")) / np.timedelta64(1, "s")


def _close_pairs(
    table: pd.DataFrame, columns: list[Column], locale: Locale, rows: np.ndarray | None
) -> list[tuple[str, str]]:
    """The pairs whose difference varies by under 512 steps of float32, closest first."""
    if len(columns) < 2:
        return []
    rows = np.arange(len(table)) if rows is None else rows
    rows = rows[subsample(len(rows), _PAIRED_ROWS)]
    values = {c.name: _in_float64(c, take(table[c.name], rows), locale) for c in columns}
    shares = {}
    for right, left in combinations(columns, 2):
        with np.errstate(all="ignore"):
            difference = values[left.name] - values[right.name]
            sizes = np.abs(values[left.name][np.isfinite(difference)])
            if left.type == right.type and len(sizes):
                shares[left.name, right.name] = typical_deviation(difference) / np.median(sizes)
    # Below the lower limit is float64's own rounding.
    close = [pair for pair, share in shares.items() if 2**-50 < share < 2**-14]
    return sorted(close, key=shares.__getitem__)[:_MAX_DIFFERENCES]
