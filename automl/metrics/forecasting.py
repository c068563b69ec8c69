"""Forecasting metrics. Those that are scaled are taken for each series, then averaged."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from automl.metrics import Metric, Truth
from automl.metrics.regression import coverage, mae, rmse

DECILES = np.arange(1, 10) / 10


@dataclass(frozen=True, kw_only=True)
class ForecastTruth(Truth):
    """Actual values, with scales from the history before each; a zero scale leaves it out."""

    series: np.ndarray
    absolute_scale: np.ndarray  # seasonal naive's mean absolute error
    squared_scale: np.ndarray  # and its mean squared error
    squared_range: np.ndarray  # of the largest value less the smallest
    size: np.ndarray  # the mean absolute value


@dataclass(frozen=True)
class ForecastMetric(Metric):
    """A metric whose surrogate loss is divided by the scale that `unit` names, if any."""

    unit: str | None = None


def _errors(truth: Truth, predictions: np.ndarray) -> np.ndarray:
    return np.abs(truth.values - predictions[:, 0])


def _by_series(
    truth: ForecastTruth, losses: np.ndarray, scale: np.ndarray, power: float = 1
) -> float:
    usable = scale > 0
    if not usable.any():
        return np.nan
    counts = np.bincount(truth.series[usable])
    totals = np.bincount(truth.series[usable], losses[usable] / scale[usable])
    return float(np.mean((totals[counts > 0] / counts[counts > 0]) ** power))


def _share_of_total(truth: Truth, losses: np.ndarray) -> float:
    total = np.abs(truth.values).sum()
    return float(losses.sum() / total) if total else np.nan


def mase(truth: ForecastTruth, predictions: np.ndarray) -> float:
    return _by_series(truth, _errors(truth, predictions), truth.absolute_scale)


def rmsse(truth: ForecastTruth, predictions: np.ndarray) -> float:
    return _by_series(truth, _errors(truth, predictions) ** 2, truth.squared_scale, 0.5)


def normalized_rmse(truth: ForecastTruth, predictions: np.ndarray) -> float:
    return _by_series(truth, _errors(truth, predictions) ** 2, truth.squared_range, 0.5)


def smape(truth: ForecastTruth, predictions: np.ndarray) -> float:
    """From 0 to 2. Forecasting zero for a zero is no error."""
    middle = (np.abs(truth.values) + np.abs(predictions[:, 0])) / 2
    return _by_series(truth, _errors(truth, predictions), np.where(middle > 0, middle, 1))


def wape(truth: Truth, predictions: np.ndarray) -> float:
    return _share_of_total(truth, _errors(truth, predictions))


def quantile_loss(truth: ForecastTruth, predictions: np.ndarray) -> float:
    """Twice the pinball loss, averaged over the deciles, as a share of the actual values' total.

    `predictions` has a column for each decile. A single column, as the leaderboard has, is first
    spread evenly to both sides by the sizes of its own scaled errors.
    """
    if predictions.shape[1] == 1:
        scale = np.nan_to_num(truth.absolute_scale)
        sizes = _errors(truth, predictions)[scale > 0] / scale[scale > 0]
        widths = np.quantile(sizes, np.abs(2 * DECILES - 1)) if len(sizes) else 0
        predictions = predictions + scale[:, None] * np.sign(DECILES - 0.5) * widths
    errors = truth.values[:, None] - predictions
    return _share_of_total(truth, 2 * np.maximum(DECILES * errors, (DECILES - 1) * errors).mean(1))


METRICS = {
    metric.name: metric
    for metric in (
        ForecastMetric("mase", mase, False, "absolute", unit="absolute_scale"),
        ForecastMetric("rmsse", rmsse, False, "squared", unit="squared_scale"),
        ForecastMetric("smape", smape, False, "absolute", unit="size"),
        ForecastMetric("wape", wape, False, "absolute"),
        ForecastMetric("mae", mae, False, "absolute"),
        ForecastMetric("rmse", rmse, False, "squared"),
        ForecastMetric("normalized_rmse", normalized_rmse, False, "squared", unit="squared_range"),
        ForecastMetric("quantile_loss", quantile_loss, False, "absolute"),
    )
}

# The same for a finished forecaster's outputs: the forecast, its two bounds, then the deciles.
WITH_INTERVALS: dict[str, Callable[..., float]] = {
    **{name: metric.function for name, metric in METRICS.items()},
    "quantile_loss": lambda truth, outputs: quantile_loss(truth, outputs[:, 3:]),
    "coverage": coverage,
}
