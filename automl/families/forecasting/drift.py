"""Repeats the last value or season, moved on by the average change so far."""

from dataclasses import dataclass

import numpy as np

from automl.families.forecasting.base import Forecast, local_family, reading_seconds
from automl.series.panel import Origins, known_mean


@dataclass
class Drift(Forecast):
    seasonal: bool = False
    cycles: int = 100  # the steps, or seasons, over which the change is averaged

    def context(self, origins: Origins) -> int:
        lag = origins.panel.seasons[0] if self.seasonal else 1
        return max(min(lag * (self.cycles + 1), int(origins.lengths.max())), lag + 1)

    def forecast(self, origins: Origins) -> np.ndarray:
        lag = origins.panel.seasons[0] if self.seasonal else 1
        history = origins.history(self.context(origins))
        change = known_mean(history[:, lag:] - history[:, :-lag])
        cycles, phases = np.divmod(np.arange(origins.panel.horizon), lag)
        return history[:, phases - lag] + change[:, None] * (cycles + 1)


FAMILY = local_family(Drift, reading_seconds)
