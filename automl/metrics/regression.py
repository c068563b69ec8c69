"""Regression metrics. Each takes `(truth, predictions)`."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from automl.metrics import Metric, Truth


def _mean(truth: Truth, values: np.ndarray) -> float:
    return float(np.average(values, weights=truth.weights))


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole > 0 else np.nan


def mae(truth: Truth, predictions: np.ndarray) -> float:
    return _mean(truth, np.abs(truth.values - predictions[:, 0]))


def rmse(truth: Truth, predictions: np.ndarray) -> float:
    return _mean(truth, np.square(truth.values - predictions[:, 0])) ** 0.5


def normalized_mae(truth: Truth, predictions: np.ndarray) -> float:
    return _ratio(mae(truth, predictions), float(np.ptp(truth.values)))


def normalized_rmse(truth: Truth, predictions: np.ndarray) -> float:
    return _ratio(rmse(truth, predictions), float(np.ptp(truth.values)))


def _against_mean(error: Callable[..., float], truth: Truth, predictions: np.ndarray) -> float:
    """An error as a share of that of always predicting the mean."""
    if not np.ptp(truth.values):
        return np.nan
    mean = np.full((len(truth), 1), _mean(truth, truth.values))
    return _ratio(error(truth, predictions), error(truth, mean))


def relative_squared_error(truth: Truth, predictions: np.ndarray) -> float:
    return _against_mean(rmse, truth, predictions) ** 2


def r2(truth: Truth, predictions: np.ndarray) -> float:
    return 1 - relative_squared_error(truth, predictions)


def spearman(truth: Truth, predictions: np.ndarray) -> float:
    """A constant prediction scores 0."""
    true, predicted = (pd.Series(v).rank().to_numpy() for v in (truth.values, predictions[:, 0]))
    true, predicted = true - _mean(truth, true), predicted - _mean(truth, predicted)
    spread = (_mean(truth, true**2) * _mean(truth, predicted**2)) ** 0.5
    return _mean(truth, true * predicted) / spread if spread > 1e-9 else 0.0


def mape(truth: Truth, predictions: np.ndarray) -> float:
    """A fraction, over the rows whose true value is not 0."""
    defined = truth.values != 0
    if not defined.any():
        return np.nan
    truth = truth.take(defined)
    return _mean(truth, np.abs(1 - predictions[defined, 0] / truth.values))


def coverage(truth: Truth, outputs: np.ndarray) -> float:
    """The share of true values between the second and third columns of `outputs`."""
    return _mean(truth, (outputs[:, 1] <= truth.values) & (truth.values <= outputs[:, 2]))


METRICS = {
    metric.name: metric
    for metric in (
        Metric("rmse", rmse, False, "squared"),
        Metric("mae", mae, False, "absolute"),
        Metric("r2", r2, True, "squared"),
        Metric("normalized_rmse", normalized_rmse, False, "squared"),
        Metric("normalized_mae", normalized_mae, False, "absolute"),
        Metric("relative_squared_error", relative_squared_error, False, "squared"),
        Metric("relative_absolute_error", partial(_against_mean, mae), False, "absolute"),
        Metric("spearman", spearman, True, "squared"),
        Metric("mape", mape, False, "absolute"),
    )
}
# The same for a finished regressor's outputs: the prediction and its two bounds.
WITH_INTERVALS = {name: m.function for name, m in METRICS.items()} | {"coverage": coverage}
