"""Repeats the last value."""

from dataclasses import dataclass

import numpy as np

from automl.families.forecasting.base import Forecast, local_family, reading_seconds
from automl.series.panel import Origins


@dataclass
class Naive(Forecast):
    def forecast(self, origins: Origins) -> np.ndarray:
        return np.repeat(origins.history(1), origins.panel.horizon, axis=1)


FAMILY = local_family(Naive, reading_seconds)
