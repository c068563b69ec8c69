"""The design matrix: scaled and one-hot inputs, for learners that take no NaN or categories."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from automl.features.matrix import Features
from automl.storage.archive import Component

MAX_ONE_HOT_LEVELS = 48
MAX_RAMPS = 256
SOFT_LIMIT = 3.0
_SAMPLE_ROWS = 10_000
_BLOCK_CELLS = 2**21


@dataclass
class Design(Component):
    """The encoder of a design matrix, which has four blocks of columns.

    1. `numbers`, as (value - centre) / spread, with 0 for missing; if `squash`, outliers are then
       bent towards `soft_limit`.
    2. Ramps: column `ramp_sources` of block 1 rising from -0.5 at `ramp_starts` to 0.5 over
       `ramp_widths`. They let a learner bend sharply at any quantile.
    3. 1 where a column of `gappy` is missing.
    4. 1 where column `hot_sources` equals `hot_codes`.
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
            design._place_ramps(design._scaled(sample, np.float64), ramps)
        return design

    def _place_ramps(self, scaled: np.ndarray, ramps: int) -> None:
        knots = np.quantile(scaled, np.linspace(0, 1, ramps + 1), axis=0, method="nearest").T
        widths = np.diff(knots, axis=1)
        useful = widths > 1e-3
        useful &= useful.sum(axis=1, keepdims=True) > 1
        self.ramp_sources = np.nonzero(useful)[0]
        self.ramp_starts, self.ramp_widths = knots[:, :-1][useful], widths[useful]

    def _scaled(self, values: np.ndarray, dtype: type) -> np.ndarray:
        scaled = (values[:, self.numbers] - self.centre) / self.spread
        scaled[np.isnan(scaled)] = 0
        if self.squash:
            scaled /= np.sqrt(1 + np.square(scaled / self.soft_limit))
        return scaled.astype(dtype, copy=False)

    @property
    def width(self) -> int:
        return len(self.numbers) + len(self.ramp_sources) + len(self.gappy) + len(self.hot_codes)

    def apply(self, values: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        return in_blocks(lambda block: self._apply(block, dtype), values, self.width)

    def score(
        self, function: Callable[[np.ndarray], np.ndarray], x: Features, cells_per_row: int
    ) -> np.ndarray:
        """A row-wise function of the design matrix, which is never built whole."""
        return in_blocks(lambda block: function(self.apply(block)), x.values, cells_per_row)

    def _apply(self, values: np.ndarray, dtype: type) -> np.ndarray:
        scaled = self._scaled(values, dtype)
        blocks = [scaled]
        if len(self.ramp_sources):
            risen = (scaled[:, self.ramp_sources] - self.ramp_starts) / self.ramp_widths
            blocks.append(risen.clip(0, 1) - 0.5)
        if len(self.gappy):
            blocks.append(np.isnan(values[:, self.gappy]))
        if len(self.hot_codes):
            blocks.append(values[:, self.hot_sources] == self.hot_codes)
        return np.concatenate(blocks, axis=1, dtype=dtype)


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
    result = np.empty((len(values), *first.shape[1:]), first.dtype)
    result[:rows] = first
    for start in range(rows, len(values), rows):
        result[start : start + rows] = function(values[start : start + rows])
    return result


def squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    distances = (-2 * rows) @ others.T
    distances += np.einsum("ij,ij->i", rows, rows)[:, None]
    distances += np.einsum("ij,ij->i", others, others)
    return np.maximum(distances, 0, out=distances)
