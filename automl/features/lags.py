"""Lag features for global forecasting models, from windows of each series' history.

A window has time first and series last, which makes every lag a contiguous row. A stored model
depends on the order and meaning of the features.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from automl.storage.archive import Component
from automl.timeseries.panel import Cutoffs, known_mean, known_median

LONGEST_CONTEXT = 4500
MAX_CYCLES = 6
SEASON_REACH = 520  # fewer cycles of a long season are read, to stay within about this many steps
LIMIT = 30.0  # scaled values are cut off here
FEW_COVARIATES = 12  # more than this, and each gets fewer features
LOG_KNEE = 0.1  # the logarithm turns linear below this share of a window's mean


@dataclass(frozen=True)
class WindowSpec(Component):
    """How windows are cut and scaled."""

    layout: str  # window: all steps at once; direct: a row a step; recursive: one step, repeated
    transform: str
    anchor: str  # the simple forecast whose error the model learns
    scale: str
    lags: int
    context: int
    seasons: tuple[int, ...]
    short_seasons: tuple[int, ...]  # those that repeat closely, unlike a year of days or weeks
    max_cycles: int = MAX_CYCLES
    limit: float = LIMIT
    log_knee: float = LOG_KNEE
    few_covariates: int = FEW_COVARIATES

    @classmethod
    def of(
        cls, params: Mapping[str, Any], all_seasons: tuple[int, ...], horizon: int, length: int
    ) -> Self:
        """For series of about `length` steps."""
        main = all_seasons[0]
        seasons = tuple(m for m in all_seasons if 1 < m < min(length / 1.3, LONGEST_CONTEXT / 2))
        lags = round(params["lags"] * min(max(horizon, main, 8), 96))
        reach = [m * min(MAX_CYCLES, max(SEASON_REACH // m, 2)) + main for m in seasons]
        context = min(max(lags + main, 3 * horizon, 48, *reach), LONGEST_CONTEXT, max(length, 8))
        short = tuple(m for m in seasons if m <= 7 * main)
        chosen = params["layout"], params["transform"], params["anchor"], params["scale"]
        return cls(*chosen, min(lags, context), context, seasons, short)

    @property
    def span(self) -> int:
        """The steps whose mean is a window's level."""
        return self.short_seasons[0] if self.short_seasons else 4

    @property
    def recent(self) -> int:
        """The steps that set a window's scale."""
        return min(self.context, max(self.lags, 3 * self.span, 36, *self.short_seasons))


@dataclass(frozen=True)
class Windows:
    """The history and covariates around each cutoff."""

    spec: WindowSpec
    history: np.ndarray  # (context, cutoffs)
    known: np.ndarray  # (columns, recent + horizon, cutoffs)
    past: np.ndarray  # (columns, recent, cutoffs)
    calendar: np.ndarray  # (cycles, horizon, cutoffs)
    static: np.ndarray  # (columns, cutoffs)
    age: np.ndarray

    @classmethod
    def cut(cls, cutoffs: Cutoffs, spec: WindowSpec) -> Self:
        panel = cutoffs.panel
        known = [cutoffs.history(spec.recent, panel.known), cutoffs.known_ahead()]
        arrays = (
            cutoffs.history(spec.context),
            np.concatenate(known, axis=1),
            cutoffs.history(spec.recent, panel.past),
            cutoffs.calendar(np.arange(panel.horizon)),
            panel.static[cutoffs.series],
            cutoffs.lengths,
        )
        return cls(spec, *(np.ascontiguousarray(array.T) for array in arrays))

    def advance(self, values: np.ndarray) -> Self:
        """One step on, as if `values` had happened."""
        return replace(
            self,
            history=np.vstack([self.history[1:], values]),
            known=self.known[:, 1:],
            calendar=self.calendar[:, 1:],
            age=self.age + 1,
        )

    @cached_property
    def size(self) -> np.ndarray:
        return known_mean(np.abs(self.history[-self.spec.recent :]), 0)

    @cached_property
    def _knee(self) -> np.ndarray:
        return np.where(self.size > 0, self.spec.log_knee * self.size, 1)

    def _transform(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh(values / self._knee) if self.spec.transform == "log" else values

    @cached_property
    def _transformed(self) -> np.ndarray:
        return self._transform(self.history)

    @cached_property
    def level(self) -> np.ndarray:
        return known_mean(self._transformed[-self.spec.span :], 0)

    @cached_property
    def scale(self) -> np.ndarray:
        """Zero for a flat window, which is then forecast to stay flat."""
        recent = self._transformed[-self.spec.recent :]
        spread = known_mean(np.abs(recent - known_mean(recent, 0)), 0)
        if self.spec.scale == "spread":
            return spread
        lag = self.spec.span if self.spec.short_seasons else 1
        change = known_mean(np.abs(recent[lag:] - recent[:-lag]), 0)
        return np.where(np.isnan(change), spread, change + 0.002 * spread)

    def _standardise(self, transformed: np.ndarray) -> np.ndarray:
        scale = np.where(self.scale > 0, self.scale, np.inf)
        return ((transformed - self.level) / scale).astype(np.float32)

    @cached_property
    def scaled(self) -> np.ndarray:
        """The history on the window's scale, after one row of NaN that stands for all before."""
        scaled = self._standardise(self._transformed)
        return np.vstack([np.full_like(scaled[:1], np.nan), scaled])

    @cached_property
    def levels(self) -> np.ndarray:
        """The level at each row of `scaled`."""
        span, scaled = self.spec.span, self.scaled
        levels = np.full_like(scaled, np.nan)
        sums = np.nancumsum(scaled, axis=0)
        levels[span:] = (sums[span:] - sums[:-span]) / span + 0 * scaled[1 : len(scaled) - span + 1]
        return levels

    def aligned(self, season: int, steps: np.ndarray) -> Aligned:
        count = min(self.spec.max_cycles, max(self.spec.context // season, 1))
        cycles = np.arange(1, count + 1)
        then = self.spec.context - (steps // season + cycles[:, None]) * season
        return Aligned(self, np.maximum(then, 0), np.maximum(then + steps + 1, 0))

    def anchor(self, steps: np.ndarray) -> np.ndarray:
        """The simple forecast whose error the model learns: (steps, cutoffs)."""
        anchor, seasons = self.spec.anchor, self.spec.short_seasons
        if anchor == "level" or (anchor == "profile" and not seasons):
            return np.zeros((len(steps), len(self.age)), np.float32)
        if anchor == "last" or not seasons:
            return np.tile(self.scaled[-1], (len(steps), 1))
        if anchor == "season":
            return np.nan_to_num(self.aligned(seasons[0], steps).values[0])
        profiles = [median(self.aligned(season, steps).from_level) for season in seasons]
        return np.nan_to_num(known_mean(np.array(profiles), 0))

    def targets(self, answers: np.ndarray, anchor: np.ndarray) -> np.ndarray:
        return self.clip(self._standardise(self._transform(answers)) - anchor)

    def clip(self, scaled: np.ndarray) -> np.ndarray:
        return np.clip(scaled, -self.spec.limit, self.spec.limit)

    def decoder(self, anchor: np.ndarray) -> Decoder:
        knee = self._knee if self.spec.transform == "log" else np.zeros(len(self.age))
        offset = (self.level + self.scale * anchor).T
        return Decoder(offset, self.scale[:, None], knee[:, None], self.spec.limit)


@dataclass(frozen=True)
class Aligned:
    """What each step's point of the season held in earlier cycles: (cycles, steps, cutoffs)."""

    windows: Windows
    cutoff_rows: np.ndarray  # where the last known value stood, that many cycles ago
    rows: np.ndarray

    @cached_property
    def values(self) -> np.ndarray:
        return self.windows.scaled[self.rows]

    @cached_property
    def from_level(self) -> np.ndarray:
        """Forecasts that repeat each cycle's move away from its level."""
        return self.values - self.windows.levels[self.cutoff_rows]

    @cached_property
    def from_last(self) -> np.ndarray:
        """Forecasts that repeat each cycle's move away from its last value."""
        scaled = self.windows.scaled
        return self.values - scaled[self.cutoff_rows] + scaled[-1]

    def neighbour(self, offset: int) -> np.ndarray:
        return self.windows.scaled.take(self.rows[0] + offset, axis=0, mode="clip")


@dataclass(frozen=True)
class Decoder:
    """Turns a model's outputs, (cutoffs, steps), back into the series' units."""

    offset: np.ndarray
    scale: np.ndarray
    knee: np.ndarray  # zero without the logarithm
    limit: float

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        values = self.offset + self.scale * np.clip(outputs, -self.limit, self.limit)
        return self.knee * np.sinh(np.clip(values, -9, 9)) if self.knee.any() else values

    @property
    def slope(self) -> np.ndarray:
        """The series' units in one unit of output."""
        stretch = self.knee * np.cosh(self.offset) if self.knee.any() else np.ones_like(self.offset)
        return self.scale * stretch


def median(cycles: np.ndarray) -> np.ndarray:
    return known_median(np.moveaxis(cycles, 0, -1))


def features(windows: Windows, steps: np.ndarray, anchor: np.ndarray, waves: bool) -> np.ndarray:
    """A row for each cutoff in the window layout, otherwise for each cutoff and step.

    `waves` gives the calendar as sines and cosines, for learners that cannot split a range.
    """
    count = len(windows.age)
    if windows.spec.layout == "window":
        blocks = [*_summary(windows), *_whole_window(windows, steps, anchor)]
        blocks += _calendar(windows.calendar[:, 0], waves)
        return np.vstack([np.reshape(block, (-1, count)) for block in blocks], dtype=np.float32).T
    columns = [*_summary(windows), *_recent(windows), *_each_step(windows, steps, anchor)]
    columns += [*_calendar(windows.calendar[:, steps], waves), *_known(windows, steps)]
    table = np.empty((len(columns), len(steps), count), np.float32)
    for row, column in zip(table, columns, strict=True):
        row[:] = column
    return table.T.reshape(-1, len(columns))


def _summary(windows: Windows) -> Iterator[np.ndarray]:
    """How noisy, old and sparse each window is, and the covariates that cannot look ahead."""
    spec = windows.spec
    recent = windows.history[-spec.recent :]
    size = np.where(windows.size > 0, windows.size, np.nan)
    yield np.log(known_mean(np.abs(np.diff(recent, axis=0)), 0) / size + 1e-4)
    yield np.log(windows.scale / (1 if spec.transform == "log" else size) + 1e-4)
    yield np.log(np.minimum(windows.age, spec.context))
    yield (recent == 0).sum(axis=0) / np.minimum(windows.age, len(recent))
    scaled = windows.scaled[-spec.recent :]
    changes = np.diff(scaled, axis=0)
    yield np.log(known_mean(np.abs(changes), 0) + 1e-2)
    yield np.log(known_mean(np.abs(changes[-spec.span :]), 0) + 1e-2)
    yield known_mean(changes[1:] * changes[:-1], 0) / (known_mean(changes**2, 0) + 1e-6)
    yield windows.clip(median(scaled))
    yield windows.clip(np.fmin.reduce(scaled))
    yield windows.clip(np.fmax.reduce(scaled))
    for cycles in (2, 3, 5):
        yield windows.clip(windows.levels[max(spec.context - (cycles - 1) * spec.span, 0)])
    yield windows.clip(known_mean(windows.scaled, 0))
    yield from windows.static
    if spec.layout != "recursive":
        for values in windows.past:
            usual = known_mean(values, 0)
            yield from values[-3 if len(windows.past) <= spec.few_covariates else -1 :] - usual
            yield known_mean(values[-spec.span :], 0) - usual


def _seasonal_changes(windows: Windows, season: int, count: int) -> np.ndarray:
    rows = np.arange(len(windows.scaled))[-count:]
    return windows.clip(windows.scaled[rows] - windows.scaled[np.maximum(rows - season, 0)])


def _recent(windows: Windows) -> Iterator[np.ndarray]:
    """The last values, and how they differ from those of the seasons before."""
    spec, scaled = windows.spec, windows.scaled
    yield windows.clip(scaled[-1])
    yield from windows.clip(scaled[-1 - min(spec.lags // 6 + 1, 8) : -1] - scaled[-1])
    for count in (3, 6):
        yield windows.clip(known_mean(scaled[-count:], 0))
    for season in spec.seasons:
        changes = _seasonal_changes(windows, season, max(spec.span, 4))
        yield from changes[-2:]
        yield known_mean(changes[-4:], 0)
        yield known_mean(changes, 0)
        yield np.log(known_mean(np.abs(changes), 0) + 1e-2)


def _each_step(windows: Windows, steps: np.ndarray, anchor: np.ndarray) -> Iterator[np.ndarray]:
    """Simple forecasts of each step, as departures from the anchor."""
    yield np.log1p(steps)[:, None]
    yield windows.clip(anchor)
    yield windows.clip(windows.scaled[-1] - anchor)
    for season in windows.spec.seasons:
        aligned = windows.aligned(season, steps)
        simple = [*aligned.values[:3], aligned.from_level[0], aligned.from_last[0]]
        simple += [aligned.neighbour(-1), aligned.neighbour(1)]
        if len(aligned.values) > 1:
            simple += [median(aligned.values), median(aligned.from_level)]
            simple += [known_mean(aligned.from_level, 0), known_mean(aligned.from_last, 0)]
            simple.append(known_mean(aligned.from_level[:3], 0))
            spread = np.abs(aligned.from_level - simple[-3])
            yield np.log(known_mean(spread, 0) + 1e-2)
        yield from (windows.clip(forecast - anchor) for forecast in simple)


def _known(windows: Windows, steps: np.ndarray) -> Iterator[np.ndarray]:
    """Each covariate at the step, beside what it was when the lags were observed."""
    spec = windows.spec
    rows = spec.recent + steps
    for values in windows.known:
        now, usual = values[rows], known_mean(values[: spec.recent], 0)
        yield now
        yield (now - usual) / (known_mean(np.abs(values[: spec.recent]), 0) + np.abs(now) + 1e-12)
        yield now - known_mean(values[: spec.recent][-spec.span :], 0)
        if len(windows.known) > spec.few_covariates:
            continue
        yield values[rows - 1] - now
        if spec.layout != "recursive":
            yield values.take(rows + 1, axis=0, mode="clip") - now
        yield values[spec.recent - 1] - usual
        before = np.maximum(rows - np.arange(spec.span)[:, None], 0)
        yield known_mean(values[before], 0)
        for season in spec.short_seasons:
            yield values[np.maximum(rows - (steps // season + 1) * season, 0)]


def _whole_window(windows: Windows, steps: np.ndarray, anchor: np.ndarray) -> Iterator[np.ndarray]:
    spec = windows.spec
    if spec.anchor == "season" and spec.short_seasons:
        yield _seasonal_changes(windows, spec.span, spec.lags)
        shape = windows.scaled[-spec.span :]
        yield shape / (known_mean(np.abs(shape), 0) + 1)
    else:
        yield windows.clip(windows.scaled[-spec.lags :] - anchor[0] * (spec.anchor == "last"))
    for season in spec.seasons:
        first = steps[: max(season, 8)]
        yield windows.clip(median(windows.aligned(season, first).from_level) - anchor[: len(first)])
    for values in windows.known:
        usual = known_mean(values[: spec.recent], 0)
        yield usual
        yield values[max(spec.recent - spec.span, 0) :] - usual


def _calendar(phases: np.ndarray, waves: bool) -> list[np.ndarray]:
    if not waves:
        return list(phases)
    angles = [2 * np.pi * harmonic * phase for phase in phases for harmonic in (1, 2, 3)]
    return [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
