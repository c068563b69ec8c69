"""Classification metrics. Each takes `(truth, probabilities, threshold)`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from automl.metrics.base import Metric, Truth

Average = Literal["default", "macro", "weighted"]
_EPSILON = np.finfo(np.float64).eps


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
    return (
        scores[ends],
        np.cumsum(weights * is_positive)[ends],
        np.cumsum(weights * ~is_positive)[ends],
    )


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
        return score(
            *ranked_counts(truth.values == label, probabilities[:, label], truth.weights)[1:]
        )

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
            metrics.append(
                Metric(name + suffix, partial(_by_class, score, average), True, "log", True)
            )
        for name, area in by_ranking.items():
            metrics.append(Metric(name + suffix, partial(_by_ranking, area, average), True, "log"))
    return {metric.name: metric for metric in metrics}


METRICS = _metrics()
