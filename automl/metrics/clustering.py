"""Clustering metrics: silhouette, adjusted Rand index and sum of squares."""

from collections.abc import Callable

import numpy as np

from automl.metrics import Metric, Truth


def distance_matrix(points: np.ndarray) -> np.ndarray:
    from scipy.spatial.distance import pdist, squareform

    return squareform(pdist(points))


def silhouette(distances: np.ndarray, labels: np.ndarray) -> float:
    return float(silhouettes(distances, labels).mean())


def silhouettes(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each point's silhouette; 0 for a single cluster, and for a point alone in its own."""
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return np.zeros(len(labels))
    sums = distances @ np.eye(len(sizes))[labels]
    own = np.arange(len(labels)), labels
    inside = sums[own] / np.maximum(sizes[labels] - 1, 1)
    sums[own] = np.inf
    outside = (sums / sizes).min(axis=1)
    widest = np.maximum(np.maximum(inside, outside), 1e-300)
    return (sizes[labels] > 1) * (outside - inside) / widest


def cross_table(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How many points have each pair of labels; both count from 0."""
    shape = first.max() + 1, second.max() + 1
    return np.bincount(first * shape[1] + second, minlength=shape[0] * shape[1]).reshape(shape)


def adjusted_rand(first: np.ndarray, second: np.ndarray) -> float:
    """Agreement between two labellings: 1 if they are the same split, 0 for chance."""

    def pairs(counts: np.ndarray) -> float:
        return float((counts * (counts - 1.0)).sum() / 2)

    table = cross_table(first, second)
    rows, columns = pairs(table.sum(axis=1)), pairs(table.sum(axis=0))
    expected = rows * columns / (pairs(table.sum()) or 1)
    room = (rows + columns) / 2 - expected
    return (pairs(table) - expected) / room if room else 1.0


def centres_of(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The mean point of each label from 0 up; zeros for a label that no point has."""
    members = np.eye(labels.max() + 1)[labels]
    return members.T @ points / np.maximum(members.sum(axis=0), 1)[:, None]


def sum_of_squares(points: np.ndarray, labels: np.ndarray) -> float:
    """The mean squared distance of a point from its cluster's centre."""
    return float(np.square(points - centres_of(points, labels)[labels]).sum(axis=1).mean())


def _silhouette_of_points(truth: Truth, predictions: np.ndarray) -> float:
    return silhouette(distance_matrix(truth.values), predictions[:, 0])


def _mean_silhouette(truth: Truth, outputs: np.ndarray) -> float:
    measured = outputs[~np.isnan(outputs[:, 1]), 1]
    return float(measured.mean()) if len(measured) else np.nan


def _agreement(truth: Truth, outputs: np.ndarray) -> float:
    known = outputs[~np.isnan(outputs[:, 2])][:, [2, 0]].astype(int)
    return adjusted_rand(*known.T) if len(known) else np.nan


def metrics_for(outputs: np.ndarray) -> dict[str, Callable[[Truth, np.ndarray], float]]:
    """For a finished clustering's outputs: each row's cluster, silhouette and known class."""
    return {
        "silhouette": _mean_silhouette,
        "sum_of_squares": lambda truth, rows: sum_of_squares(truth.values, rows[:, 0].astype(int)),
        **({} if np.isnan(outputs[:, 2]).all() else {"adjusted_rand": _agreement}),
    }


SILHOUETTE = Metric("silhouette", _silhouette_of_points, True, "squared")
