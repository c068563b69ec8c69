"""Settings chosen from validation predictions: the decision threshold and the sharpness."""

import numpy as np

from automl.metrics.base import Metric
from automl.metrics.classification import ClassTruth

MIN_ROWS_TO_CALIBRATE = 500
_MAX_CALIBRATION_CELLS = 400_000
_POWERS = np.geomspace(0.5, 2, 25)


def cross_fitted_best(losses: np.ndarray) -> tuple[int, np.ndarray]:
    """From losses by fold and candidate: the best candidate, and each fold's best by the others.

    Ties go to the earlier candidate.
    """
    others = 1 - np.eye(len(losses))
    losses = np.nan_to_num(losses, nan=0, posinf=1e300)
    return int(losses.sum(axis=0).argmin()), (others @ losses).argmin(axis=1)


def tune_threshold(
    metric: Metric, truth: ClassTruth, probabilities: np.ndarray, folds: list[slice]
) -> tuple[float, list[float]]:
    """The best threshold, and for each fold the best by the other folds."""
    scores = probabilities[:, truth.positive]
    levels = np.linspace(0.02, 0.98, 25)
    by_class = [scores[truth.values == label] for label in np.unique(truth.values)]
    candidates = np.unique([0.5, *np.concatenate([np.quantile(part, levels) for part in by_class])])
    candidates = candidates[np.argsort(np.abs(candidates - 0.5), kind="stable")]
    parts = [(truth.take(fold), probabilities[fold]) for fold in folds]
    table = np.array([[metric.function(*part, cut) for cut in candidates] for part in parts])
    best, by_fold = cross_fitted_best(-table if metric.greater_is_better else table)
    return float(candidates[best]), candidates[by_fold].tolist()


def sharpen(probabilities: np.ndarray, power: float) -> np.ndarray:
    """Temperature scaling. It changes no row's likeliest class and no ranking of two classes."""
    if power == 1:
        return probabilities
    raised = probabilities**power
    return raised / raised.sum(axis=1, keepdims=True)


def fit_power(
    truth: ClassTruth, probabilities: np.ndarray, folds: list[slice]
) -> tuple[float, list[float]]:
    """The power with the least log loss, and for each fold the best by the other folds."""
    if len(truth) < MIN_ROWS_TO_CALIBRATE:
        return 1.0, [1.0] * len(folds)
    stride = probabilities.size // _MAX_CALIBRATION_CELLS + 1
    losses = np.empty((len(folds), len(_POWERS)))
    for index, fold in enumerate(folds):
        points = slice(fold.start, fold.stop, stride)
        part = truth.take(points)
        logs = np.log(np.ascontiguousarray(probabilities[points].T, np.float32) + 1e-9)
        given = logs[part.values, np.arange(len(part))]
        weights = np.ones(len(part)) if part.weights is None else part.weights
        for column, power in enumerate(_POWERS.tolist()):
            losses[index, column] = (
                np.log(np.exp(power * logs).sum(axis=0)) - power * given
            ) @ weights
    best, by_fold = cross_fitted_best(losses)
    return float(_POWERS[best]), _POWERS[by_fold].tolist()
