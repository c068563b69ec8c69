"""Classical seasonal decomposition, for many series at once."""

from dataclasses import dataclass

import numpy as np

from automl.families.forecasting.base import Forecast
from automl.series.panel import Origins, known_mean

# A season counts if its autocorrelation is significant at 90%, as in the M3 and M4 benchmarks.
CRITICAL_VALUE = 1.645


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

    def extend(self, adjusted: np.ndarray, origins: Origins) -> np.ndarray:
        raise NotImplementedError

    def forecast(self, origins: Origins) -> np.ndarray:
        seasons, horizon = origins.panel.seasons, origins.panel.horizon
        length = min(smoothing_context(seasons, self.cycles), int(origins.lengths.max()))
        history = origins.history(length)
        chosen = {"none": (), "main": seasons[:1], "all": seasons}[self.season]
        seasonality = decompose(history, chosen, horizon, self.form, self.memory)
        return seasonality.restore(self.extend(seasonality.remove(history), origins))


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
