"""Cuts history into windows, each on its own scale, so that one model can learn from all series.

Arrays here have time first and origins last, which makes every lag a contiguous row.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from automl.families.base import Params
from automl.parts import Part
from automl.series.panel import Origins, known_mean, known_median

LONGEST_CONTEXT = 4500
MOST_CYCLES = 6
SEASON_REACH = 520  # fewer cycles of a long season are read, to stay within about this many steps
LIMIT = 30.0  # scaled values are cut off here
FEW_COVARIATES = 12  # more than this, and each gets fewer features
LOG_KNEE = 0.1  # the logarithm turns linear below this share of a window's mean


@dataclass(frozen=True)
class Recipe(Part):
    """How windows are cut and scaled."""

    layout: str  # window: all steps at once; direct: a row a step; recursive: one step, repeated
    transform: str
    anchor: str  # the simple forecast whose error the model learns
    scale: str
    lags: int
    context: int
    seasons: tuple[int, ...]
    short_seasons: tuple[int, ...]  # those that repeat closely, unlike a year of days or weeks
    max_cycles: int = MOST_CYCLES
    limit: float = LIMIT
    log_knee: float = LOG_KNEE
    few_covariates: int = FEW_COVARIATES

    @classmethod
    def of(cls, params: Params, all_seasons: tuple[int, ...], horizon: int, length: int) -> Self:
        """For series of about `length` steps."""
        main = all_seasons[0]
        seasons = tuple(m for m in all_seasons if 1 < m < min(length / 1.3, LONGEST_CONTEXT / 2))
        lags = round(params["lags"] * min(max(horizon, main, 8), 96))
        reach = [m * min(MOST_CYCLES, max(SEASON_REACH // m, 2)) + main for m in seasons]
        context = min(max(lags + main, 3 * horizon, 48, *reach), LONGEST_CONTEXT, max(length, 8))
        chosen = (params[name] for name in ("layout", "transform", "anchor", "scale"))
        layout, transform, anchor, scale = chosen
        short = tuple(m for m in seasons if m <= 7 * main)
        return cls(layout, transform, anchor, scale, min(lags, context), context, seasons, short)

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
    recipe: Recipe
    history: np.ndarray  # (context, origins)
    known: np.ndarray  # (columns, recent + horizon, origins)
    past: np.ndarray  # (columns, recent, origins)
    calendar: np.ndarray  # (cycles, horizon, origins)
    static: np.ndarray  # (columns, origins)
    age: np.ndarray

    @classmethod
    def cut(cls, origins: Origins, recipe: Recipe) -> Self:
        panel = origins.panel
        known = [origins.history(recipe.recent, panel.known), origins.known_ahead()]
        arrays = (
            origins.history(recipe.context),
            np.concatenate(known, axis=1),
            origins.history(recipe.recent, panel.past),
            origins.calendar(np.arange(panel.horizon)),
            panel.static[origins.series],
            origins.lengths,
        )
        return cls(recipe, *(np.ascontiguousarray(array.T) for array in arrays))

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
        return known_mean(np.abs(self.history[-self.recipe.recent :]), 0)

    @cached_property
    def _knee(self) -> np.ndarray:
        return np.where(self.size > 0, self.recipe.log_knee * self.size, 1)

    def _transform(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh(values / self._knee) if self.recipe.transform == "log" else values

    @cached_property
    def _transformed(self) -> np.ndarray:
        return self._transform(self.history)

    @cached_property
    def level(self) -> np.ndarray:
        return known_mean(self._transformed[-self.recipe.span :], 0)

    @cached_property
    def scale(self) -> np.ndarray:
        """Zero for a flat window, which is then forecast to stay flat."""
        recent = self._transformed[-self.recipe.recent :]
        spread = known_mean(np.abs(recent - known_mean(recent, 0)), 0)
        if self.recipe.scale == "spread":
            return spread
        lag = self.recipe.span if self.recipe.short_seasons else 1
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
        span, scaled = self.recipe.span, self.scaled
        levels = np.full_like(scaled, np.nan)
        sums = np.nancumsum(scaled, axis=0)
        levels[span:] = (sums[span:] - sums[:-span]) / span + 0 * scaled[1 : len(scaled) - span + 1]
        return levels

    def aligned(self, season: int, steps: np.ndarray) -> "Aligned":
        count = min(self.recipe.max_cycles, max(self.recipe.context // season, 1))
        cycles = np.arange(1, count + 1)
        then = self.recipe.context - (steps // season + cycles[:, None]) * season
        return Aligned(self, np.maximum(then, 0), np.maximum(then + steps + 1, 0))

    def anchor(self, steps: np.ndarray) -> np.ndarray:
        """(steps, origins)"""
        anchor, seasons = self.recipe.anchor, self.recipe.short_seasons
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
        return np.clip(scaled, -self.recipe.limit, self.recipe.limit)

    def decoder(self, anchor: np.ndarray) -> "Decoder":
        knee = self._knee if self.recipe.transform == "log" else np.zeros(len(self.age))
        offset = (self.level + self.scale * anchor).T
        return Decoder(offset, self.scale[:, None], knee[:, None], self.recipe.limit)


@dataclass(frozen=True)
class Aligned:
    """What each step's point of the season held in earlier cycles: (cycles, steps, origins)."""

    windows: Windows
    origin_rows: np.ndarray  # where the last known value stood, that many cycles ago
    rows: np.ndarray

    @cached_property
    def values(self) -> np.ndarray:
        return self.windows.scaled[self.rows]

    @cached_property
    def from_level(self) -> np.ndarray:
        """Forecasts that repeat each cycle's move away from its level."""
        return self.values - self.windows.levels[self.origin_rows]

    @cached_property
    def from_last(self) -> np.ndarray:
        """Forecasts that repeat each cycle's move away from its last value."""
        scaled = self.windows.scaled
        return self.values - scaled[self.origin_rows] + scaled[-1]

    def neighbour(self, offset: int) -> np.ndarray:
        return self.windows.scaled.take(self.rows[0] + offset, axis=0, mode="clip")


@dataclass(frozen=True)
class Decoder:
    """Turns a model's outputs, (origins, steps), back into the series' units."""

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
