"""The Theta method: exponential smoothing, plus part of the long-run slope."""

from dataclasses import dataclass

import numpy as np

from automl.families.base import Params
from automl.families.forecasting.base import PanelShape, local_family
from automl.families.forecasting.decomposition import Deseasonalised, smoothing_context
from automl.series.panel import Origins, known_mean

ALPHAS = np.linspace(0.04, 1, 25, dtype=np.float32)[:, None]


@dataclass
class Theta(Deseasonalised):
    theta: float = 2.0  # the slope counts 1 - 1 / theta times

    def extend(self, adjusted: np.ndarray, origins: Origins) -> np.ndarray:
        level, alpha = _smooth(adjusted)
        count = (~np.isnan(adjusted)).sum(axis=1)
        lag = (1 - (1 - alpha) ** count) / alpha
        drift = (1 - 1 / self.theta) * slope(adjusted)
        steps = np.arange(origins.panel.horizon) + lag[:, None]
        return level[:, None] + drift[:, None] * steps


def slope(history: np.ndarray) -> np.ndarray:
    """The least-squares change per step."""
    time = np.where(np.isnan(history), np.nan, np.arange(history.shape[1]))
    time -= known_mean(time)[:, None]
    return known_mean(time * history) / known_mean(time**2)


def _smooth(history: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The last level, and the smoothing rate with the least squared error."""
    rows = np.arange(len(history))
    first = history[rows, np.isnan(history).sum(axis=1).clip(max=history.shape[1] - 1)]
    changes = np.nan_to_num(history - first[:, None])
    scale = np.abs(changes).max(axis=1)
    level = np.zeros((len(ALPHAS), len(history)), np.float32)
    squares = np.zeros_like(level)
    for value in np.ascontiguousarray(changes.T / scale, np.float32):
        error = value - level
        squares += error * error
        level += ALPHAS * error
    best = squares.argmin(axis=0)
    return first + scale * level[best, rows], ALPHAS[best, 0].astype(float)


def _seconds(shape: PanelShape, params: Params) -> float:
    return 0.02 + 1.2e-7 * shape.cells(smoothing_context(shape.seasons, params["cycles"]))


FAMILY = local_family(Theta, _seconds)
