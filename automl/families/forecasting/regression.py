"""A regression for each series on a bending trend, seasonal waves, holidays and covariates."""

from dataclasses import dataclass

import numpy as np

from automl.families import TrialConfig
from automl.families.forecasting import Forecast, PanelShape, local_family
from automl.features.lags import LOG_KNEE
from automl.timeseries.panel import Cutoffs, known_mean

BENDS = 6
LONGEST_CONTEXT = 3000
MAX_HARMONICS = 12
LOG_REACH = 1.0


@dataclass
class Regression(Forecast):
    transform: str = "log"
    flexibility: float = 1.0  # how freely the trend slopes and bends
    memory: float = 1.0  # the half-life of a row's weight, as a share of the context
    penalty: float = 1.0
    bends: int = BENDS
    max_context: int = LONGEST_CONTEXT
    max_harmonics: int = MAX_HARMONICS
    log_knee: float = LOG_KNEE
    log_reach: float = LOG_REACH

    def context(self, cutoffs: Cutoffs) -> int:
        panel = cutoffs.panel
        return _context(panel.seasons, panel.horizon) * 10

    def forecast(self, cutoffs: Cutoffs) -> np.ndarray:
        panel = cutoffs.panel
        context = _context(panel.seasons, panel.horizon, self.max_context)
        length = min(context, int(cutoffs.lengths.max()))
        history = cutoffs.history(length, panel.values)
        knee = self.log_knee * known_mean(np.abs(history))[:, None]
        if self.transform == "log":
            history = np.arcsinh(history / knee)
        centre = known_mean(history)[:, None]
        seen = ~np.isnan(history)
        values = np.nan_to_num(history - centre)
        reach = np.minimum(cutoffs.lengths, context)[:, None]
        design, penalties = self._design(cutoffs, length, reach)
        before, ahead = design[:, :length], design[:, length:]
        recency = seen * 0.5 ** (np.arange(length)[::-1] / (self.memory * reach))
        weights = recency
        for _ in range(2):
            weighted = (before * weights[:, :, None]).transpose(0, 2, 1)
            gram = weighted @ before + penalties[:, :, None] * np.eye(design.shape[2])
            coefficients = np.linalg.solve(gram, weighted @ values[:, :, None])
            residuals = seen * (values - (before @ coefficients)[:, :, 0])
            # Huber's weights, so that the second pass is not led by outliers.
            typical = 1.5 * np.abs(residuals).sum(axis=1, keepdims=True) / seen.sum(1)[:, None]
            weights = recency * np.fmin(1, typical / np.abs(residuals))
        carried = _carried(np.clip(residuals, -2 * typical, 2 * typical), panel.horizon)
        carried *= np.arange(panel.horizon) < reach // 2
        forecasts = centre + (ahead @ coefficients)[:, :, 0] + carried
        if self.transform != "log":
            return forecasts
        # A trend in the logarithm is exponential: keep it within reach of what has been seen.
        low, high = (f.reduce(history, axis=1, keepdims=True) for f in (np.fmin, np.fmax))
        return knee * np.sinh(np.clip(forecasts, low - self.log_reach, high + self.log_reach))

    def _design(self, cutoffs: Cutoffs, length: int, reach: np.ndarray) -> tuple[np.ndarray, ...]:
        """The columns, (cutoffs, steps, columns), and each one's ridge penalty."""
        panel, count = cutoffs.panel, len(cutoffs)
        steps = np.arange(-length, panel.horizon)
        time = (steps / reach)[:, :, None]
        bends = np.maximum(time - np.linspace(-1, -0.15, self.bends), 0)
        blocks = [(np.ones_like(time), 1e-6), (bends, self.penalty * 0.3 / self.flexibility)]
        earlier = 1
        for season in sorted(panel.seasons):
            # A year of days or weeks is not a whole number of them.
            period = {52: 52.18, 260: 260.9, 364: 365.25}.get(season, season)
            limit = self.max_harmonics * (2 if season == 7 * earlier > 7 else 1)
            harmonics = np.arange(1, min(season // 2, limit) + 1)
            angles = 2 * np.pi * steps[:, None] * harmonics / period
            waves = np.hstack([np.sin(angles), np.cos(angles)]) / np.tile(harmonics, 2) ** 0.5
            blocks.append((waves * (reach >= 1.5 * season)[:, :, None], self.penalty * 0.5))
            earlier = season
        known = np.concatenate([cutoffs.history(length, panel.known), cutoffs.known_ahead()], 1)
        known = known - known_mean(known[:, :length])[:, None]
        spread = np.sqrt(known_mean(known[:, :length] ** 2))[:, None]
        known = np.nan_to_num(known / np.where(spread > 1e-6, spread, np.inf)).clip(-8, 8)
        blocks += [(known, self.penalty), (np.abs(known), self.penalty * 10)]
        blocks.append((np.concatenate([known[:, :1], known[:, :-1]], 1), self.penalty * 10))
        penalties = np.concatenate([np.full(block.shape[2], size) for block, size in blocks])
        design = np.concatenate([block for block, _ in blocks], axis=2)
        return design, np.tile(penalties, (count, 1))


def _carried(residuals: np.ndarray, horizon: int) -> np.ndarray:
    """What the last residuals say of the next: a fading share of the last, and of their mean."""
    length = residuals.shape[1]
    smoothed = 0.15 * residuals.T
    for step in range(1, length):
        smoothed[step] += 0.85 * smoothed[step - 1]
    inputs = np.stack([residuals, smoothed.T], axis=1)
    carried = np.zeros((len(residuals), horizon))
    for step in range(min(horizon, length - 1)):
        earlier = inputs[:, :, : -step - 1]
        gram = earlier @ earlier.transpose(0, 2, 1)
        gram += (0.01 * gram[:, :1, :1] + 1e-300) * np.eye(2)
        shares = np.linalg.solve(gram, earlier @ residuals[:, step + 1 :, None])[:, :, 0]
        # A fitted trend makes residuals swing back by construction, which is no forecast.
        carried[:, step] = (shares * inputs[:, :, -1]).sum(axis=1) * (shares.sum(axis=1) > 0)
    return carried


def _context(seasons: tuple[int, ...], horizon: int, longest: int = LONGEST_CONTEXT) -> int:
    return min(max(8 * seasons[0], 4 * max(seasons), 6 * horizon, 60), longest)


def _seconds(shape: PanelShape, config: TrialConfig) -> float:
    columns = 8 + 3 * shape.columns + sum(min(m, 3 * MAX_HARMONICS) for m in shape.seasons)
    cells = shape.cells(_context(shape.seasons, shape.outputs))
    return 0.02 + cells * (columns * (1e-8 + 1e-10 * columns) + 4e-9 * shape.outputs)


REGRESSION_FAMILY = local_family(Regression, _seconds)
