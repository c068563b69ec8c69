"""The design matrix: scaled and one-hot inputs, for learners that take no NaN or categories."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from automl.compiled import by_column
from automl.compiled.jit import kernel
from automl.compiled.layers import tile_rows, untiled
from automl.features.matrix import Features
from automl.storage.archive import Component

if TYPE_CHECKING:
    from automl.compiled.ir import Array, Builder, Value

MAX_ONE_HOT_LEVELS = 48
MAX_RAMPS = 256
SOFT_LIMIT = 3.0
KNOTS = 64
_SAMPLE_ROWS = 10_000
_BLOCK_CELLS = 2**21


class DesignColumns(NamedTuple):
    """A design, checked and laid out for `design_tile`."""

    sources: np.ndarray
    constants: np.ndarray  # for each column: a shift, a factor and a bend; or see `Embeddings`
    ends: np.ndarray  # of the blocks
    tables: np.ndarray
    needed: int  # the input's width


@dataclass
class Embeddings(Component):
    """Learned vectors: for each of a design's first numbers, then for each of `categories`.

    Each has its own rows of `table`. A number's are evenly spaced from minus to plus the soft
    limit, and interpolated. A category's are by code, and the last is for missing and later codes.
    """

    categories: np.ndarray
    starts: np.ndarray
    table: np.ndarray

    @property
    def numbers(self) -> int:
        return len(self.starts) - 1 - len(self.categories)

    def by_output(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each output's source, and its start and last entry in the transposed table."""
        rows, size = self.table.shape
        lasts = np.diff(self.starts) - 1
        if self.starts[0] or self.starts[-1] != rows or lasts.min() < 0 or self.numbers < 0:
            raise ValueError("an embedding's table does not fit its columns")
        starts = (self.starts[:-1, None] + rows * np.arange(size)).ravel()
        sources = np.append(np.arange(self.numbers), self.categories)
        return sources.repeat(size), starts, lasts.repeat(size)


_NO_EMBEDDINGS = np.empty((3, 0), int)


@dataclass
class Design(Component):
    """The encoder of a design matrix, which has these blocks of columns.

    1. `numbers`, as (value - centre) / spread, with 0 for missing; if `squash`, outliers are then
       bent towards `soft_limit`.
    2. Ramps: column `ramp_sources` of block 1 rising from -0.5 at `ramp_starts` to 0.5 over
       `ramp_widths`. They let a learner bend sharply at any quantile.
    3. 1 where a column of `gappy` is missing.
    4. 1 where column `hot_sources` equals `hot_codes`.
    5. A network's `embeddings` of numbers, and
    6. those of categories.
    """

    numbers: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    squash: bool
    ramp_sources: np.ndarray
    ramp_starts: np.ndarray
    ramp_widths: np.ndarray
    gappy: np.ndarray
    hot_sources: np.ndarray
    hot_codes: np.ndarray
    soft_limit: float = SOFT_LIMIT
    embeddings: Embeddings | None = None

    @classmethod
    def fit(cls, x: Features, squash: bool = True, ramps: int = 0) -> Self:
        sample = x.sample(_SAMPLE_ROWS)
        missing = np.isnan(sample)
        numbers = np.flatnonzero((x.levels == 0) & ~missing.all(axis=0))
        centre, spread = _centre_and_spread(sample[:, numbers], squash)
        widths = np.minimum(x.levels, MAX_ONE_HOT_LEVELS)
        hot_sources = np.repeat(np.arange(len(widths)), widths)
        hot_codes = np.arange(len(hot_sources)) - np.repeat(np.cumsum(widths) - widths, widths)
        gappy = np.flatnonzero(missing.any(axis=0))
        none = np.empty(0, int)
        design = cls(
            numbers, centre, spread, squash, none, none, none, gappy, hot_sources, hot_codes
        )
        ramps = min(ramps, MAX_RAMPS // max(1, len(numbers)))
        if ramps > 1 and len(numbers):
            return design._with_ramps(design.apply(sample)[:, : len(numbers)], ramps)
        return design

    def _with_ramps(self, scaled: np.ndarray, ramps: int) -> Self:
        knots = np.quantile(scaled, np.linspace(0, 1, ramps + 1), axis=0, method="nearest").T
        widths = np.diff(knots, axis=1)
        useful = widths > 1e-3
        useful &= useful.sum(axis=1, keepdims=True) > 1
        sources, starts = np.nonzero(useful)[0], knots[:, :-1][useful]
        return replace(self, ramp_sources=sources, ramp_starts=starts, ramp_widths=widths[useful])

    @property
    def width(self) -> int:
        blocks = self.numbers, self.ramp_sources, self.gappy, self.hot_codes
        return sum(map(len, blocks)) + self._embedded

    @property
    def _embedded(self) -> int:
        return (len(e.starts) - 1) * e.table.shape[1] if (e := self.embeddings) else 0

    @property
    def nanoseconds(self) -> float:
        return 30 + 0.8 * len(self.numbers) + 0.25 * self.width + self._embedded

    def apply(self, values: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        """The whole matrix, row-major."""

        def rows(block: np.ndarray) -> np.ndarray:
            tiles = self.tiles(block, dtype).swapaxes(1, 2).copy()
            return tiles.reshape(len(tiles) * tile_rows(), self.width)[: len(block)]

        return in_blocks(rows, values, 4 * self.width)

    def score(
        self, function: Callable[[np.ndarray], np.ndarray], x: Features, dtype: type
    ) -> np.ndarray:
        """A function from tiles to tiles, of a design matrix that is never built whole."""

        def scores(block: np.ndarray) -> np.ndarray:
            return untiled(function(self.tiles(block, dtype)), len(block))

        return in_blocks(scores, x.values, 2 * self.width).astype(np.float64, copy=False)

    def tiles(self, values: np.ndarray, dtype: type) -> np.ndarray:
        """The matrix as `automl.compiled.layers` takes it."""
        sources, constants, ends, tables, needed = self.columns
        if values.shape[1] < needed:
            raise ValueError(f"a design matrix reads {needed} columns, and got {values.shape[1]}")
        x = by_column(values, rows := tile_rows())
        out: np.ndarray = np.empty((x.shape[1] // rows, len(sources), rows), dtype)
        _design(x, sources, constants, ends, tables, np.empty((len(self.numbers), rows)), out)
        return out

    def reading(self, columns: np.ndarray) -> Self:
        """The same design for a table that holds its column `j` as `columns[j]`."""
        numbers, gappy, hot = columns[self.numbers], columns[self.gappy], columns[self.hot_sources]
        if embeddings := self.embeddings:
            embeddings = replace(embeddings, categories=columns[embeddings.categories])
        return replace(self, numbers=numbers, gappy=gappy, hot_sources=hot, embeddings=embeddings)

    @cached_property
    def columns(self) -> DesignColumns:
        learned = self.embeddings
        embedded, starts, lasts = learned.by_output() if learned else _NO_EMBEDDINGS
        curves, codes = np.split(
            embedded, [learned.numbers * learned.table.shape[1] if learned else 0]
        )
        blocks = self.numbers, self.ramp_sources, self.gappy, self.hot_sources, curves, codes
        sources = np.concatenate(blocks).astype(np.int64)
        ends = np.cumsum([len(block) for block in blocks], dtype=np.int64)
        scaled_fit = np.append(self.ramp_sources, curves).max(initial=-1) < len(self.numbers)
        if sources.shape != (self.width,) or sources.min(initial=0) < 0 or not scaled_fit:
            raise ValueError("a design matrix reads a column that does not exist")
        constants = np.zeros((3, self.width))
        constants[:2, : ends[0]] = self.centre, 1 / self.spread
        constants[2] = self.squash / self.soft_limit**2
        constants[:2, ends[0] : ends[1]] = self.ramp_starts, 1 / self.ramp_widths
        constants[0, ends[2] : ends[3]] = self.hot_codes
        constants[:, ends[3] :] = starts, lasts, lasts / (2 * self.soft_limit)
        # `take` reads past the end.
        tables = np.append(learned.table.T if learned else [], np.zeros(17)).astype(np.float32)
        needed = int(sources.max(initial=-1)) + 1
        return DesignColumns(sources, constants.T.copy(), ends, tables, needed)


def design_tile(
    k: Builder,
    x: Array,
    row: Value,
    sources: Array,
    constants: Array,
    ends: Array,
    tables: Array,
    scaled: Array,
    out: Array,
) -> None:
    """Writes the code that fills one tile, from `x[column, row]` on."""
    rows = tile_rows()
    for j in k.range(0, ends[0]):
        value = x[sources[j]].vector(row, rows).astype(np.float64)
        value = k.where(value.isnan(), 0, (value - constants[j, 0]) * constants[j, 1])
        out[j, 0] = scaled[j, 0] = value / k.math("sqrt", value * value * constants[j, 2] + 1)
    for j in k.range(ends[0], ends[1]):
        risen = (scaled[sources[j]].vector(0, rows) - constants[j, 0]) * constants[j, 1]
        out[j, 0] = risen.clip(0, 1) - 0.5
    for j in k.range(ends[1], ends[2]):
        out[j, 0] = x[sources[j]].vector(row, rows).isnan()
    for j in k.range(ends[2], ends[3]):
        out[j, 0] = x[sources[j]].vector(row, rows) == constants[j, 0]
    for j in k.range(ends[3], ends[4]):
        table, last = tables.at(constants[j, 0].astype(np.int64)), constants[j, 1]
        place = (scaled[sources[j]].vector(0, rows) * constants[j, 2] + last * 0.5).clip(0, last)
        knot, size = place.astype(np.int32), last.astype(np.int64) + 1
        low, high = k.take(table, knot, size), k.take(table.at(1), knot, size)
        out[j, 0] = low + (high - low) * (place - knot.astype(np.float64)).astype(np.float32)
    for j in k.range(ends[4], ends[5]):
        code, last = x[sources[j]].vector(row, rows).astype(np.float64), constants[j, 1]
        code = k.where(code.isnan(), last, code.clip(0, last))
        out[j, 0] = tables.at(constants[j, 0].astype(np.int64))[code.astype(np.int32)]


@kernel
def _design(
    k: Builder,
    x: Array,
    sources: Array,
    constants: Array,
    ends: Array,
    tables: Array,
    scaled: Array,
    out: Array,
) -> None:
    for tile in k.range(0, out.shape[0]):
        design_tile(k, x, tile * tile_rows(), sources, constants, ends, tables, scaled, out[tile])


def mean_and_std(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each column's known values; both are 0, without a warning, where none is known."""
    known = ~np.isnan(sample)
    count = np.maximum(known.sum(axis=0), 1)
    mean = np.where(known, sample, 0).sum(axis=0) / count
    return mean, np.sqrt(np.square(np.where(known, sample - mean, 0)).sum(axis=0) / count)


def _centre_and_spread(sample: np.ndarray, robust: bool) -> tuple[np.ndarray, np.ndarray]:
    sample = sample.astype(np.float64)
    centre, spread = mean_and_std(sample)
    if robust and sample.size:
        ordered = np.sort(sample, axis=0)  # missing values sort last
        last = (~np.isnan(sample)).sum(axis=0) - 1
        positions = np.outer([0.1, 0.5, 0.9], last).round().astype(int)
        low, centre, high = np.take_along_axis(ordered, positions, axis=0)
        # A mostly constant column keeps its rare values near 1, like a category.
        fallback = np.maximum(spread, np.minimum(ordered[last, np.arange(len(last))] - centre, 1))
        spread = np.where(high > low, (high - low) / 2.56, fallback)
    return centre, np.where(spread > 1e-12 * np.abs(centre), spread, 1.0)


def in_blocks(
    function: Callable[[np.ndarray], np.ndarray], values: np.ndarray, cells_per_row: int
) -> np.ndarray:
    """Apply a row-wise function a block at a time, so that its temporaries stay small."""
    rows = max(1, _BLOCK_CELLS // max(1, cells_per_row))
    first = function(values[:rows])
    if len(values) <= rows:
        return first
    result = np.empty_like(first, shape=(len(values), *first.shape[1:]))
    result[:rows] = first
    for start in range(rows, len(values), rows):
        result[start : start + rows] = function(values[start : start + rows])
    return result


def squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    distances = (-2 * rows) @ others.T
    distances += np.einsum("ij,ij->i", rows, rows)[:, None]
    distances += np.einsum("ij,ij->i", others, others)
    return np.maximum(distances, 0, out=distances)
