"""Exponential smoothing of level, damped trend and season, for many series at once.

A grid of smoothing rates is run side by side, and the forecasts are averaged by Akaike weights.
That is steadier than the single best fit, and cannot diverge as an optimiser can.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from automl.families import TrialConfig
from automl.families.forecasting import PanelShape, local_family
from automl.families.forecasting.decomposition import Deseasonalised, slope, smoothing_context
from automl.timeseries.panel import Cutoffs, known_mean

ALPHAS = (0.02, 0.07, 0.15, 0.25, 0.4, 0.6, 0.8, 0.99)
# The share of the level's correction that goes to the trend, and the trend's damping.
TRENDS = {
    "none": [(0.0, 0.0)],
    "damped": [(0.02, 0.98), (0.1, 0.95), (0.3, 0.85)],
    "auto": [(0.0, 0.0), (0.0, 1.0), (0.03, 0.98), (0.12, 0.93), (0.4, 0.8)],
}
GAMMAS = (0.0, 0.15, 0.4)  # as shares of what the level leaves
_CACHED_STATES = 30_000


@dataclass
class ETS(Deseasonalised):
    trend: str = "auto"

    def extend(self, adjusted: np.ndarray, cutoffs: Cutoffs) -> np.ndarray:
        centre = known_mean(adjusted)[:, None]
        scale = known_mean(np.abs(adjusted - centre))[:, None] + 1e-9 * np.abs(centre)
        adjusted = (adjusted - centre) / scale
        season = 1 if self.season == "none" else cutoffs.panel.seasons[0]
        rates = _grid(self.trend, season > 1)
        size = _CACHED_STATES // len(rates)
        forecasts = np.empty((len(cutoffs), cutoffs.panel.horizon))
        # Series of like length go together, so that little time is spent before they begin.
        order = np.argsort(cutoffs.lengths, kind="stable")
        for rows in np.split(order, range(size, len(order), size)):
            batch = adjusted[rows, -cutoffs.lengths[rows].max() :]
            forecasts[rows] = _averaged(batch, rates, season, cutoffs.panel.horizon)
        return centre + scale * forecasts


def smooth(
    history: np.ndarray,
    rates: np.ndarray,
    first_level: np.ndarray,
    first_trend: np.ndarray,
    season: int,
    horizon: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Additive damped Holt-Winters for each row of `rates`: alpha, beta, gamma and phi.

    Gives forecasts (horizon, rates, series) and sums of squared errors (rates, series).
    """
    alpha, beta, gamma, phi = rates.T[:, :, None].astype(np.float32)
    level, trend, squares, error, scratch = np.zeros((5, len(rates), len(history)), np.float32)
    seasonal = np.zeros((season, *level.shape), np.float32)
    begins = np.isnan(history).sum(axis=1)
    beginning = {int(step): np.flatnonzero(begins == step) for step in np.unique(begins)}
    for step, value in enumerate(np.ascontiguousarray(np.nan_to_num(history).T, np.float32)):
        if (rows := beginning.get(step)) is not None:
            level[:, rows], trend[:, rows] = first_level[..., rows], first_trend[..., rows]
        offset = seasonal[step % season]
        trend *= phi
        level += trend
        np.subtract(value, level, out=error)
        error -= offset
        squares += np.multiply(error, error, out=scratch)
        level += np.multiply(alpha, error, out=scratch)
        trend += np.multiply(beta, error, out=scratch)
        offset += np.multiply(gamma, error, out=scratch)
    ahead = np.arange(horizon)
    damping = np.cumsum(phi ** (ahead + 1)[:, None, None].astype(np.float32), axis=0)
    return level + damping * trend + seasonal[(history.shape[1] + ahead) % season], squares


def _grid(trend: str, seasonal: bool) -> np.ndarray:
    combinations = itertools.product(ALPHAS, TRENDS[trend], GAMMAS if seasonal else GAMMAS[:1])
    return np.array(
        [(a, a * share, (1 - a) * gamma, phi) for a, (share, phi), gamma in combinations]
    )


def _averaged(history: np.ndarray, rates: np.ndarray, season: int, horizon: int) -> np.ndarray:
    count = (~np.isnan(history)).sum(axis=1)
    alpha, beta, gamma, phi = rates.T[:, :, None]
    first_trend = (phi > 0) * np.nan_to_num(slope(history))
    # The first level is the series smoothed backwards, as its rate would have it.
    early = np.arange(min(24, history.shape[1]))
    positions = np.minimum(history.shape[1] - count[:, None] + early, history.shape[1] - 1)
    first_values = np.take_along_axis(history, positions, axis=1)
    shares = (1 - alpha) ** early
    inside = early < count[:, None]
    total = shares @ inside.T
    first_level = (
        shares @ (first_values * inside).T - first_trend * (shares @ ((early + 1) * inside).T)
    ) / total
    forecasts, squares = smooth(history, rates, first_level, first_trend, season, horizon)
    parameters = 1 * (phi > 0) + 2 * (beta > 0) + (gamma > 0)
    criterion = count * np.log(squares + 1e-12) + 2 * parameters
    weights = np.exp((criterion.min(axis=0) - criterion) / 2)
    return np.einsum("hrs,rs->sh", forecasts, (weights / weights.sum(axis=0)).astype(np.float32))


def _seconds(shape: PanelShape, config: TrialConfig) -> float:
    cells = shape.cells(smoothing_context(shape.seasons, config.model["cycles"]))
    return 0.05 + cells * (1e-7 + 2e-9 * len(_grid(config.model["trend"], shape.seasons[0] > 1)))


ETS_FAMILY = local_family(ETS, _seconds)
