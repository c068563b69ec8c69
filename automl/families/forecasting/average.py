"""The mean or median of the last values, or of the same point in the last seasons."""

from dataclasses import dataclass

import numpy as np

from automl.families.forecasting.base import Forecast, local_family, reading_seconds
from automl.series.panel import Origins, known_mean, known_median


@dataclass
class Average(Forecast):
    statistic: str = "median"
    season: str = "none"
    cycles: int = 12

    def _lag(self, origins: Origins) -> int:
        seasons = origins.panel.seasons
        return {"none": 1, "main": seasons[0], "longest": max(seasons)}[self.season]

    def context(self, origins: Origins) -> int:
        lag = self._lag(origins)
        return lag * min(self.cycles, int(origins.lengths.max()) // lag + 1)

    def forecast(self, origins: Origins) -> np.ndarray:
        lag = self._lag(origins)
        history = origins.history(self.context(origins))
        by_phase = history.reshape(len(origins), -1, lag).transpose(0, 2, 1)
        typical = known_mean(by_phase, 2) if self.statistic == "mean" else known_median(by_phase)
        return typical[:, np.arange(origins.panel.horizon) % lag]


FAMILY = local_family(Average, reading_seconds)
