"""Simple forecasts: the last value or season, drift, averages and Croston's method."""

from dataclasses import dataclass

import numpy as np

from automl.families.forecasting import Forecast, PanelShape, local_family, reading_seconds
from automl.timeseries.panel import Cutoffs, known_mean, known_median

CROSTON_CONTEXT = 400


@dataclass
class Naive(Forecast):
    def forecast(self, cutoffs: Cutoffs) -> np.ndarray:
        return np.repeat(cutoffs.history(1), cutoffs.panel.horizon, axis=1)


@dataclass
class SeasonalNaive(Forecast):
    def context(self, cutoffs: Cutoffs) -> int:
        return cutoffs.panel.seasons[0]

    def forecast(self, cutoffs: Cutoffs) -> np.ndarray:
        season = cutoffs.panel.seasons[0]
        last_season = cutoffs.history(season)
        repeated = last_season[:, np.arange(cutoffs.panel.horizon) % season]
        return np.where(cutoffs.lengths[:, None] < season, last_season[:, -1:], repeated)


@dataclass
class Drift(Forecast):
    seasonal: bool = False
    cycles: int = 100  # the steps, or seasons, over which the change is averaged

    def context(self, cutoffs: Cutoffs) -> int:
        lag = cutoffs.panel.seasons[0] if self.seasonal else 1
        return max(min(lag * (self.cycles + 1), int(cutoffs.lengths.max())), lag + 1)

    def forecast(self, cutoffs: Cutoffs) -> np.ndarray:
        lag = cutoffs.panel.seasons[0] if self.seasonal else 1
        history = cutoffs.history(self.context(cutoffs))
        change = known_mean(history[:, lag:] - history[:, :-lag])
        cycles, phases = np.divmod(np.arange(cutoffs.panel.horizon), lag)
        return history[:, phases - lag] + change[:, None] * (cycles + 1)


@dataclass
class Average(Forecast):
    statistic: str = "median"
    season: str = "none"
    cycles: int = 12

    def _lag(self, cutoffs: Cutoffs) -> int:
        seasons = cutoffs.panel.seasons
        return {"none": 1, "main": seasons[0], "longest": max(seasons)}[self.season]

    def context(self, cutoffs: Cutoffs) -> int:
        lag = self._lag(cutoffs)
        return lag * min(self.cycles, int(cutoffs.lengths.max()) // lag + 1)

    def forecast(self, cutoffs: Cutoffs) -> np.ndarray:
        lag = self._lag(cutoffs)
        history = cutoffs.history(self.context(cutoffs))
        by_phase = history.reshape(len(cutoffs), -1, lag).transpose(0, 2, 1)
        typical = known_mean(by_phase, 2) if self.statistic == "mean" else known_median(by_phase)
        return typical[:, np.arange(cutoffs.panel.horizon) % lag]


@dataclass
class Croston(Forecast):
    """Smooths the size of demands, and either the wait between them or (TSB) their chance."""

    method: str = "tsb"
    alpha: float = 0.1
    beta: float = 0.1
    max_context: int = CROSTON_CONTEXT

    def forecast(self, cutoffs: Cutoffs) -> np.ndarray:
        length = min(self.max_context, int(cutoffs.lengths.max()))
        history = cutoffs.history(length, cutoffs.panel.values)
        seen = ~np.isnan(history)
        demanded = seen & (history != 0)
        size = np.nan_to_num(known_mean(np.where(demanded, history, np.nan)))
        chance = demanded.sum(axis=1) / seen.sum(axis=1)
        wait, waited = 1 / np.maximum(chance, 1 / self.max_context), np.zeros(len(cutoffs))
        for value, known, demand in zip(history.T, seen.T, demanded.T, strict=True):
            waited += known
            size = np.where(demand, size + self.alpha * (value - size), size)
            wait = np.where(demand, wait + self.beta * (waited - wait), wait)
            chance += known * self.beta * (demand - chance)
            waited[demand] = 0
        rates = {"tsb": chance, "croston": 1 / wait, "sba": (1 - self.beta / 2) / wait}
        return np.repeat((size * rates[self.method])[:, None], cutoffs.panel.horizon, axis=1)


def _reason_unsupported(shape: PanelShape) -> str | None:
    return "it is for series with many zeros" if shape.zero_share < 0.05 else None


NAIVE_FAMILY = local_family(Naive, reading_seconds)
SEASONAL_NAIVE_FAMILY = local_family(SeasonalNaive, reading_seconds)
DRIFT_FAMILY = local_family(Drift, reading_seconds)
AVERAGE_FAMILY = local_family(Average, reading_seconds)
CROSTON_FAMILY = local_family(
    Croston, lambda shape, config: 0.01 + 4e-8 * shape.cells(CROSTON_CONTEXT), _reason_unsupported
)
