"""Classification metrics, threshold tuning and temperature scaling.

Each metric takes `(truth, probabilities, threshold)`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from automl.metrics import Metric, Truth

Average = Literal["default", "macro", "weighted"]
_EPSILON = np.finfo(np.float64).eps
MIN_ROWS_TO_CALIBRATE = 500
_MAX_CALIBRATION_CELLS = 400_000
_INVERSE_TEMPERATURES = np.geomspace(0.5, 2, 25)


@dataclass(frozen=True)
class ClassTruth(Truth):
    """`values` are class indices. `positive` matters only where there are two classes."""

    positive: int = 1


def decide(probabilities: np.ndarray, positive: int, threshold: float) -> np.ndarray:
    """The predicted class index of each row."""
    if probabilities.shape[1] > 2:
        return probabilities.argmax(axis=1)
    return np.where(probabilities[:, positive] >= threshold, positive, 1 - positive)


def confusion(truth: ClassTruth, probabilities: np.ndarray, threshold: float = 0.5) -> np.ndarray:
    """Weighted counts, with a row for each true class and a column for each predicted one."""
    classes = probabilities.shape[1]
    cells = truth.values * classes + decide(probabilities, truth.positive, threshold)
    return np.bincount(cells, truth.weights, classes**2).reshape(classes, classes).astype(float)


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)


def precisions(counts: np.ndarray) -> np.ndarray:
    return _share(counts.diagonal(), counts.sum(axis=0))


def recalls(counts: np.ndarray) -> np.ndarray:
    return _share(counts.diagonal(), counts.sum(axis=1))


def specificities(counts: np.ndarray) -> np.ndarray:
    negatives = counts.sum() - counts.sum(axis=1)
    return _share(negatives - counts.sum(axis=0) + counts.diagonal(), negatives)


def f1_scores(counts: np.ndarray) -> np.ndarray:
    return _share(2 * counts.diagonal(), counts.sum(axis=0) + counts.sum(axis=1))


def accuracy(counts: np.ndarray) -> float:
    return float(counts.trace() / counts.sum())


def balanced_accuracy(counts: np.ndarray) -> float:
    return float(recalls(counts)[counts.sum(axis=1) > 0].mean())


def norm_macro_recall(counts: np.ndarray) -> float:
    """Macro recall, moved so that chance is 0."""
    chance = 1 / np.count_nonzero(counts.sum(axis=1))
    return (balanced_accuracy(counts) - chance) / (1 - chance) if chance < 1 else np.nan


def mcc(counts: np.ndarray) -> float:
    shares = counts / counts.sum()
    true, predicted = shares.sum(axis=1), shares.sum(axis=0)
    spread = (1 - true @ true) * (1 - predicted @ predicted)
    return float((shares.trace() - true @ predicted) / np.sqrt(spread)) if spread > 1e-15 else 0.0


def ranked_counts(
    is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct score, highest first, with the positives and negatives at or above it."""
    order = np.argsort(-scores)
    scores, is_positive = scores[order], is_positive[order]
    weights = np.ones(len(order)) if weights is None else weights[order].astype(float)
    ends = np.append(np.flatnonzero(np.diff(scores)), len(order) - 1)
    positives, negatives = np.cumsum(weights * is_positive), np.cumsum(weights * ~is_positive)
    return scores[ends], positives[ends], negatives[ends]


def _area_under_roc(hits: np.ndarray, alarms: np.ndarray) -> float:
    if not (hits[-1] and alarms[-1]):
        return np.nan
    return float(np.trapezoid(np.append(0, hits), np.append(0, alarms)) / (hits[-1] * alarms[-1]))


def _average_precision(hits: np.ndarray, alarms: np.ndarray) -> float:
    if not hits[-1]:
        return np.nan
    return float(np.diff(hits, prepend=0) @ _share(hits, hits + alarms) / hits[-1])


def log_loss(truth: ClassTruth, probabilities: np.ndarray, threshold: float = 0.5) -> float:
    given = probabilities[np.arange(len(truth)), truth.values].astype(float)
    return float(np.average(-np.log(given.clip(_EPSILON, 1 - _EPSILON)), weights=truth.weights))


def _overall(
    score: Callable[[np.ndarray], float],
    truth: ClassTruth,
    probabilities: np.ndarray,
    threshold: float = 0.5,
) -> float:
    return score(confusion(truth, probabilities, threshold))


def _by_class(
    score: Callable[[np.ndarray], np.ndarray],
    average: Average,
    truth: ClassTruth,
    probabilities: np.ndarray,
    threshold: float = 0.5,
) -> float:
    counts = confusion(truth, probabilities, threshold)
    if average == "default" and len(counts) == 2:
        return float(score(counts)[truth.positive])
    support = counts.sum(axis=1)
    appears = support + counts.sum(axis=0) > 0
    return float(np.average(score(counts), weights=support if average == "weighted" else appears))


def _by_ranking(
    score: Callable[[np.ndarray, np.ndarray], float],
    average: Average,
    truth: ClassTruth,
    probabilities: np.ndarray,
    threshold: float = 0.5,
) -> float:
    def against_rest(label: int) -> float:
        counts = ranked_counts(truth.values == label, probabilities[:, label], truth.weights)
        return score(*counts[1:])

    if average == "default" and probabilities.shape[1] == 2:
        return against_rest(truth.positive)
    support = np.bincount(truth.values, truth.weights)
    present = np.flatnonzero(support)
    weights = support[present] if average == "weighted" else None
    return float(np.average([against_rest(label) for label in present.tolist()], weights=weights))


def _metrics() -> dict[str, Metric]:
    metrics = [Metric("log_loss", log_loss, False, "log")]
    for overall in (accuracy, balanced_accuracy, norm_macro_recall, mcc):
        metrics.append(Metric(overall.__name__, partial(_overall, overall), True, "log", True))
    by_class = {
        "precision": precisions,
        "recall": recalls,
        "specificity": specificities,
        "f1": f1_scores,
    }
    by_ranking = {"roc_auc": _area_under_roc, "average_precision": _average_precision}
    averages: dict[str, Average] = {"": "default", "_macro": "macro", "_weighted": "weighted"}
    for suffix, average in averages.items():
        for name, score in by_class.items():
            function = partial(_by_class, score, average)
            metrics.append(Metric(name + suffix, function, True, "log", True))
        for name, area in by_ranking.items():
            metrics.append(Metric(name + suffix, partial(_by_ranking, area, average), True, "log"))
    return {metric.name: metric for metric in metrics}


METRICS = _metrics()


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


def temperature_scale(probabilities: np.ndarray, inverse_temperature: float) -> np.ndarray:
    """Temperature scaling. It changes no row's likeliest class and no ranking of two classes."""
    if inverse_temperature == 1:
        return probabilities
    raised = probabilities**inverse_temperature
    return raised / raised.sum(axis=1, keepdims=True)


def fit_temperature(
    truth: ClassTruth, probabilities: np.ndarray, folds: list[slice]
) -> tuple[float, list[float]]:
    """The inverse temperature with the lowest log loss, and each fold's best by the others."""
    if len(truth) < MIN_ROWS_TO_CALIBRATE:
        return 1.0, [1.0] * len(folds)
    stride = probabilities.size // _MAX_CALIBRATION_CELLS + 1
    losses = np.empty((len(folds), len(_INVERSE_TEMPERATURES)))
    for index, fold in enumerate(folds):
        rows = slice(fold.start, fold.stop, stride)
        held = truth.take(rows)
        logs = np.log(np.ascontiguousarray(probabilities[rows].T, np.float32) + 1e-9)
        given = logs[held.values, np.arange(len(held))]
        weights = np.ones(len(held)) if held.weights is None else held.weights
        for column, beta in enumerate(_INVERSE_TEMPERATURES.tolist()):
            losses[index, column] = (
                np.log(np.exp(beta * logs).sum(axis=0)) - beta * given
            ) @ weights
    best, by_fold = cross_fitted_best(losses)
    return float(_INVERSE_TEMPERATURES[best]), _INVERSE_TEMPERATURES[by_fold].tolist()
