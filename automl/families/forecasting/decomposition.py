"""Seasonal decomposition, and the Theta method, which forecasts what it leaves."""

from dataclasses import dataclass

import numpy as np

from automl.families import TrialConfig
from automl.families.forecasting import Forecast, PanelShape, local_family
from automl.timeseries.panel import Cutoffs, known_mean

# A season counts if its autocorrelation is significant at 90%, as in the M3 and M4 benchmarks.
CRITICAL_VALUE = 1.645
ALPHAS = np.linspace(0.04, 1, 25, dtype=np.float32)[:, None]


@dataclass(frozen=True)
class Seasonality:
    """Each series' pattern over its history and horizon: factors, or amounts to add."""

    pattern: np.ndarray
    multiplies: np.ndarray

    def remove(self, history: np.ndarray) -> np.ndarray:
        pattern = self.pattern[:, : history.shape[1]]
        return np.where(self.multiplies, history / pattern, history - pattern)

    def restore(self, forecasts: np.ndarray) -> np.ndarray:
        pattern = self.pattern[:, -forecasts.shape[1] :]
        return np.where(self.multiplies, forecasts * pattern, forecasts + pattern)


def smoothing_context(seasons: tuple[int, ...], cycles: int) -> int:
    """Steps of history for a smoother: `cycles` main seasons, and a few of the longest."""
    return min(max(cycles * max(seasons[0], 12), 4 * max(seasons)), 3000)


@dataclass(kw_only=True)
class Deseasonalised(Forecast):
    """Forecasts recent history without its pattern over the main season, or over all of them."""

    season: str = "all"
    form: str = "multiplicative"
    memory: float = 1.0
    cycles: int = 20

    def extend(self, adjusted: np.ndarray, cutoffs: Cutoffs) -> np.ndarray:
        raise NotImplementedError

    def forecast(self, cutoffs: Cutoffs) -> np.ndarray:
        seasons, horizon = cutoffs.panel.seasons, cutoffs.panel.horizon
        length = min(smoothing_context(seasons, self.cycles), int(cutoffs.lengths.max()))
        history = cutoffs.history(length)
        chosen = {"none": (), "main": seasons[:1], "all": seasons}[self.season]
        seasonality = decompose(history, chosen, horizon, self.form, self.memory)
        return seasonality.restore(self.extend(seasonality.remove(history), cutoffs))


def decompose(
    history: np.ndarray, seasons: tuple[int, ...], horizon: int, form: str, memory: float
) -> Seasonality:
    """Take out each season in turn. A cycle counts `memory` times as much as the one after it."""
    positive = np.fmin.reduce(history, axis=1, keepdims=True) > 0
    multiplies = positive & (form == "multiplicative")
    length = history.shape[1]
    found = Seasonality(np.tile(multiplies.astype(float), length + horizon), multiplies)
    for season in sorted(season for season in seasons if 1 < season <= length // 2):
        rest = found.remove(history)
        trend = _centred_mean(rest, season)
        detrended = np.where(multiplies, rest / trend, rest - trend)
        indices = _mean_by_phase(detrended, season, memory)
        centre = indices.mean(axis=1, keepdims=True)
        indices = np.where(multiplies, indices / centre, indices - centre)
        usable = _is_seasonal(rest, season) & np.isfinite(indices).all(axis=1)
        indices = np.where(usable[:, None], indices, multiplies)
        found = Seasonality(
            found.restore(indices[:, np.arange(-length, horizon) % season]), multiplies
        )
    return found


def _centred_mean(history: np.ndarray, season: int) -> np.ndarray:
    sums = np.pad(np.nancumsum(history, axis=1), ((0, 0), (1, 0)))
    means = (sums[:, season:] - sums[:, :-season]) / season
    means[np.isnan(history[:, : means.shape[1]])] = np.nan
    if season % 2 == 0:
        means = (means[:, 1:] + means[:, :-1]) / 2
    return np.pad(means, ((0, 0), (season // 2, season // 2)), constant_values=np.nan)


def _mean_by_phase(values: np.ndarray, season: int, memory: float) -> np.ndarray:
    """Phase 0 is that of the first step to forecast."""
    padded = np.pad(values, ((0, 0), (-values.shape[1] % season, 0)), constant_values=np.nan)
    cycles = padded.reshape(len(values), -1, season)
    weights = ~np.isnan(cycles) * memory ** np.arange(cycles.shape[1])[::-1, None]
    return (np.nan_to_num(cycles) * weights).sum(axis=1) / weights.sum(axis=1)


def _is_seasonal(history: np.ndarray, season: int) -> np.ndarray:
    from scipy import fft

    count = (~np.isnan(history)).sum(axis=1)
    centred = np.nan_to_num(history - known_mean(history)[:, None])
    size = fft.next_fast_len(history.shape[1] + season, real=True)
    covariances = fft.irfft(np.abs(fft.rfft(centred, size)) ** 2, size)[:, : season + 1]
    correlations = covariances[:, 1:] / covariances[:, :1]
    variance = (1 + 2 * (correlations[:, :-1] ** 2).sum(axis=1)) / count
    significant = np.abs(correlations[:, -1]) > CRITICAL_VALUE * np.sqrt(variance)
    return significant & (count >= 2 * season)


@dataclass
class Theta(Deseasonalised):
    theta: float = 2.0  # the slope counts 1 - 1 / theta times

    def extend(self, adjusted: np.ndarray, cutoffs: Cutoffs) -> np.ndarray:
        level, alpha = _smooth(adjusted)
        count = (~np.isnan(adjusted)).sum(axis=1)
        lag = (1 - (1 - alpha) ** count) / alpha
        drift = (1 - 1 / self.theta) * slope(adjusted)
        steps = np.arange(cutoffs.panel.horizon) + lag[:, None]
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


def _seconds(shape: PanelShape, config: TrialConfig) -> float:
    return 0.02 + 1.2e-7 * shape.cells(smoothing_context(shape.seasons, config.model["cycles"]))


THETA_FAMILY = local_family(Theta, _seconds)
