"""Rolling-origin backtests: where history is cut, and what each cut is scored against."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd

from automl.errors import DataError
from automl.metrics.forecasting import ForecastTruth
from automl.settings import ReadOptions
from automl.storage.archive import Component
from automl.timeseries.grid import build_panel, history_ends
from automl.timeseries.layout import Layout
from automl.timeseries.observations import Observations
from automl.timeseries.panel import Cutoffs, Panel, spans

# Windows are added until there are this many forecasts: ensemble weights from fewer are noise.
WANTED_FORECASTS = 1200
MAX_WINDOWS = 40
MAX_FOLDS = 5
BACKTEST_SHARE = 1 / 3  # of a typical series' history, at most


def scales(cutoffs: Cutoffs) -> dict[str, np.ndarray]:
    """What the metrics divide errors by, from each cutoff's history."""
    values = cutoffs.panel.values
    return {
        "absolute_scale": cutoffs.naive_error(),
        "squared_scale": cutoffs.naive_error(2),
        "squared_range": (cutoffs.reduce(np.fmax, values) - cutoffs.reduce(np.fmin, values)) ** 2,
        "size": cutoffs.reduce(np.add, np.nan_to_num(np.abs(values))) / cutoffs.observed,
    }


@dataclass(frozen=True)
class Scored:
    """Forecasts, and the steps of each that have an actual value to be compared with."""

    cutoffs: Cutoffs
    mask: np.ndarray  # (cutoffs, horizon)

    @classmethod
    def of(cls, cutoffs: Cutoffs, steps: int) -> Self:
        """The first `steps` of each forecast, without the forecasts that nothing scores."""
        mask = ~np.isnan(cutoffs.answers())
        mask[:, steps:] = False
        useful = mask.any(axis=1)
        return cls(cutoffs.take(useful), mask[useful])

    def spread(self, by_cutoff: np.ndarray) -> np.ndarray:
        """A value for each scored step, from one for each cutoff."""
        return np.repeat(by_cutoff, self.mask.sum(axis=1))

    @property
    def steps_ahead(self) -> np.ndarray:
        return np.nonzero(self.mask)[1]

    def truth(self) -> ForecastTruth:
        by_step = {name: self.spread(scale) for name, scale in scales(self.cutoffs).items()}
        series = self.spread(self.cutoffs.series)
        return ForecastTruth(self.cutoffs.answers()[self.mask], None, series=series, **by_step)


@dataclass(frozen=True)
class Backtests:
    """Windows that follow each other up to the end of each series, earliest first."""

    scored: Scored
    window_steps: int
    training_ends: list[int]  # by window: the step before which its models must have learned
    window_bounds: np.ndarray  # where each window's cutoffs start, then where the last end
    fold_windows: list[int]  # each fold's first window, then the number of windows

    @classmethod
    def plan(cls, panel: Panel, horizon: int, count: int | None) -> Self:
        latest = panel.latest()
        # Series that end early are tested on their own last steps, but never on a step that
        # comes before the cutoff: a global model has seen those in the other series.
        end = int(np.quantile(latest.steps, 0.3, method="lower"))
        length = int(np.median(panel.lengths[latest.steps >= end]))
        if count and count >= length - 1:
            raise DataError(
                f"--folds {count} needs longer series: a typical one has {length:,} steps."
            )
        steps = max(min(horizon, int(length * 2 * BACKTEST_SHARE) // (count or 2)), 1)
        wanted = min(-(-WANTED_FORECASTS // len(latest)), MAX_WINDOWS)
        windows = count or max(min(wanted, int(length * BACKTEST_SHARE) // steps), 2)
        found: dict[int, Scored] = {}
        for back in range(windows * steps, 0, -steps):
            cutoffs = Cutoffs(panel, latest.series, panel.lengths - back)
            usable = (cutoffs.lengths > 0) & (latest.steps >= end)
            if len((window := Scored.of(cutoffs.take(usable), steps)).cutoffs):
                found[end - back] = window
        if len(found) < 2:
            raise DataError(
                f"There is too little history to test a forecast on: a typical series has "
                f"{length:,} steps. Check --time-column and --id-columns, or add history."
            )
        cutoffs = Cutoffs(
            panel,
            np.concatenate([window.cutoffs.series for window in found.values()]),
            np.concatenate([window.cutoffs.lengths for window in found.values()]),
        )
        mask = np.vstack([window.mask for window in found.values()])
        bounds = np.cumsum([0, *(len(window.cutoffs) for window in found.values())])
        folds = len(found) if count else min(len(found), MAX_FOLDS)
        fold_windows = [fold * len(found) // folds for fold in range(folds + 1)]
        return cls(Scored(cutoffs, mask), steps, list(found), bounds, fold_windows)

    @cached_property
    def _step_bounds(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.scored.mask.sum(axis=1))])[self.window_bounds]

    def points(self, windows: list[int]) -> list[slice]:
        """The scored steps between each pair of window numbers."""
        return [slice(int(a), int(b)) for a, b in pairwise(self._step_bounds[windows])]

    def between(self, first: int, stop: int) -> Scored:
        rows = slice(self.window_bounds[first], self.window_bounds[stop])
        return Scored(self.scored.cutoffs.take(rows), self.scored.mask[rows])


@dataclass(frozen=True)
class StoredBacktests(Component):
    """`Backtests` without their panel, and the table's rows that the test table took away."""

    series: np.ndarray
    lengths: np.ndarray
    window_steps: int
    training_ends: list[int]
    window_bounds: np.ndarray
    fold_windows: list[int]
    overlap: np.ndarray

    @classmethod
    def of(cls, tests: Backtests, overlap: np.ndarray) -> Self:
        cutoffs = tests.scored.cutoffs
        windows = tests.window_steps, tests.training_ends, tests.window_bounds, tests.fold_windows
        return cls(cutoffs.series, cutoffs.lengths, *windows, overlap)

    def backtests(self, panel: Panel) -> Backtests:
        scored = Scored.of(Cutoffs(panel, self.series, self.lengths), self.window_steps)
        windows = self.window_steps, self.training_ends, self.window_bounds, self.fold_windows
        return Backtests(scored, *windows)


def against_actuals(
    layout: Layout, history: Observations, table: pd.DataFrame, options: ReadOptions
) -> Scored:
    """Forecasts that cover the table's values after `history`, a horizon at a time."""
    actuals = layout.read(table, options, [layout.target, *layout.columns("known")])
    starts = history_ends(history, layout)
    numbers = history.numbers_of(actuals)[actuals.series]
    later = (numbers >= 0) & (actuals.steps >= starts[numbers])
    if np.isnan(actuals.values[later]).all():
        end = layout.show(layout.frequency.times(starts - 1).max())
        raise DataError(
            f"The table has no value of {layout.target!r} for the model's series after their "
            f"history, which ends at {end}. Give the actual values that came next."
        )
    merged = history.merge(actuals.rows(later).with_values())
    _, last = merged.extent()
    stops = np.maximum(np.where(layout.gaps == "zero", last.max(), last) + 1, starts)
    panel = build_panel(merged, layout, stops)
    counts = -((starts - stops) // layout.horizon)
    series = np.repeat(np.arange(len(counts)), counts)
    steps = starts[series] + layout.horizon * spans(np.zeros_like(counts), counts)
    return Scored.of(Cutoffs(panel, series, steps - panel.first_steps[series]), layout.horizon)
