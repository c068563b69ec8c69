"""A panel of series in flat arrays, and the cutoffs from which they are forecast."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Panel:
    """Series laid end to end, each with a slot for every step of history and `horizon` more.

    Nothing in a slot depends on a later one, so cutting a series short hides all that follows.
    """

    values: np.ndarray  # by slot; NaN where unknown
    filled: np.ndarray  # the same, with unknown values estimated from earlier ones
    known: np.ndarray  # (slots, columns) known in advance
    past: np.ndarray  # (slots, columns) known only once they have happened
    static: np.ndarray  # (series, columns)
    starts: np.ndarray  # by series: its first slot,
    lengths: np.ndarray  # the steps in its history
    first_steps: np.ndarray  # and the step of its first slot
    calendar: np.ndarray  # (steps from the panel's first, cycles)
    horizon: int
    seasons: tuple[int, ...]

    @cached_property
    def first_negative_step(self) -> float:
        slots = np.flatnonzero(self.values < 0)
        series = np.searchsorted(self.starts, slots, side="right") - 1
        steps = slots - self.starts[series] + self.first_steps[series]
        return float(steps.min()) if len(steps) else np.inf

    def latest(self) -> Cutoffs:
        """Every series, at the end of its history."""
        return Cutoffs(self, np.arange(len(self.starts)), self.lengths)

    def before(self, step: int) -> Cutoffs:
        """The series that had begun by `step`, with their history before it."""
        lengths = np.minimum(self.lengths, step - self.first_steps)
        begun = np.flatnonzero(lengths > 0)
        return Cutoffs(self, begun, lengths[begun])


@dataclass(frozen=True)
class Cutoffs:
    """Where forecasts start: for each, a series and how many of its steps may be seen.

    Families read the panel only through this class, which is what keeps the future from them.
    """

    panel: Panel
    series: np.ndarray
    lengths: np.ndarray
    skipped: np.ndarray | int = 0  # first steps that are hidden, as if a series had begun later

    def __len__(self) -> int:
        return len(self.series)

    def take(self, rows: np.ndarray | slice) -> Self:
        skipped = self.skipped[rows] if isinstance(self.skipped, np.ndarray) else self.skipped
        return replace(self, series=self.series[rows], lengths=self.lengths[rows], skipped=skipped)

    def batches(self, size: int) -> Iterator[Self]:
        size = max(size, 1)
        return (self.take(slice(start, start + size)) for start in range(0, len(self), size))

    @property
    def steps(self) -> np.ndarray:
        """The first step that each forecasts."""
        return self.panel.first_steps[self.series] + self.skipped + self.lengths

    @property
    def floor(self) -> np.ndarray:
        """The lower bound of each forecast: zero, as long as no series has been negative."""
        return np.where(self.steps <= self.panel.first_negative_step, 0, -np.inf)

    def history(self, steps: int, source: np.ndarray | None = None) -> np.ndarray:
        """The last `steps` values, of the filled target by default; NaN before a series began."""
        source = self.panel.filled if source is None else source
        offsets = np.arange(-steps, 0)
        window = source.take(self._slots[:, None] + offsets, axis=0, mode="clip")
        young = np.flatnonzero(self.lengths < steps)
        rows, columns = np.nonzero(offsets < -self.lengths[young, None])
        window[young[rows], columns] = np.nan
        return window

    def known_ahead(self) -> np.ndarray:
        """The known covariates, as (cutoffs, horizon, columns)."""
        return self.panel.known[self._slots[:, None] + np.arange(self.panel.horizon)]

    def calendar(self, offsets: np.ndarray) -> np.ndarray:
        """The calendar's phases, `offsets` steps after the first forecast one."""
        rows = (self.steps - self.panel.first_steps.min())[:, None] + offsets
        return self.panel.calendar.take(rows, axis=0, mode="clip")

    def answers(self) -> np.ndarray:
        """The values that came next: for scores and training targets, never for a forecast."""
        return self.panel.values[self._slots[:, None] + np.arange(self.panel.horizon)]

    def reduce(self, operation: np.ufunc, source: np.ndarray) -> np.ndarray:
        """`operation` over each cutoff's whole history of `source`."""
        bounds = np.column_stack([self._slots - self.lengths, self._slots]).ravel()
        return operation.reduceat(source, bounds)[::2] if len(self) else source[:0]

    @cached_property
    def observed(self) -> np.ndarray:
        return self.reduce(np.add, ~np.isnan(self.panel.values))

    @cached_property
    def constant(self) -> np.ndarray:
        values = self.panel.values
        return self.reduce(np.fmin, values) == self.reduce(np.fmax, values)

    def naive_error(self, power: int = 1) -> np.ndarray:
        """Mean error, to `power`, of seasonal naive on the history: the scale of MASE and RMSSE.

        A history too short for its season is scaled by its change from step to step.
        """
        values = self.panel.values
        error = np.full(len(self), np.nan)
        for lag in sorted({1, self.panel.seasons[0]}):
            change = np.full(len(values), np.nan)
            change[lag:] = np.abs(values[lag:] - values[:-lag]) ** power
            # A series' first steps would be compared with the series stored before it.
            first = np.minimum(lag, self.panel.lengths)
            change[spans(self.panel.starts, first)] = np.nan
            count = self.reduce(np.add, ~np.isnan(change))
            np.divide(self.reduce(np.add, np.nan_to_num(change)), count, error, where=count > 0)
        return error

    @property
    def _slots(self) -> np.ndarray:
        return self.panel.starts[self.series] + self.skipped + self.lengths


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Each start, counted up for its length, all in one array."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def known_mean(values: np.ndarray, axis: int = 1) -> np.ndarray:
    """The mean without NaNs; NaN, and no warning, where nothing is known."""
    unknown = np.isnan(values)
    count = values.shape[axis] - unknown.sum(axis=axis, dtype=np.int32)
    total = np.where(unknown, 0, values).sum(axis=axis)
    return total / np.where(count > 0, count, np.nan).astype(total.dtype)


def known_median(values: np.ndarray) -> np.ndarray:
    """The same for the median, over the last axis; far faster than NumPy's on short rows."""
    ordered = np.sort(values, axis=-1)
    count = (~np.isnan(values)).sum(axis=-1, keepdims=True)
    middle = np.concatenate([np.maximum(count - 1, 0) // 2, count // 2], axis=-1)
    return np.take_along_axis(ordered, middle, axis=-1).mean(axis=-1)
