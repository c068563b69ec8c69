"""Repeats the last season: the reference that every other forecast should beat."""

from dataclasses import dataclass

import numpy as np

from automl.families.forecasting.base import Forecast, local_family, reading_seconds
from automl.series.panel import Origins


@dataclass
class SeasonalNaive(Forecast):
    def context(self, origins: Origins) -> int:
        return origins.panel.seasons[0]

    def forecast(self, origins: Origins) -> np.ndarray:
        season = origins.panel.seasons[0]
        last_season = origins.history(season)
        repeated = last_season[:, np.arange(origins.panel.horizon) % season]
        return np.where(origins.lengths[:, None] < season, last_season[:, -1:], repeated)


FAMILY = local_family(SeasonalNaive, reading_seconds)
