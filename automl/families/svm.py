"""A support vector machine with a Gaussian kernel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from automl.data.features import Features
from automl.families.base import Family, Params, Shape, Stage
from automl.families.design import Design, in_blocks, squared_distances
from automl.families.fold import Fold
from automl.families.kernels import KernelModel, secret_generator, synthetic_centres
from automl.families.links import best_scale, softmax

_MAX_ITERATIONS_PER_ROW = 10
_JITTER = 1e-4


@dataclass
class SupportVectors(KernelModel):
    """Scores are `exp(-gamma * distances²) @ weights + bias`; classes take their softmax."""

    gamma: float
    weights: np.ndarray
    bias: np.ndarray

    def predict(self, inputs: Features) -> np.ndarray:
        def score(values: np.ndarray) -> np.ndarray:
            squared = squared_distances(self.design.apply(values), self.precise_vectors)
            return _kernel(squared, self.gamma) @ self.weights + self.bias

        scores = in_blocks(score, inputs.values, 8 * len(self.vectors))
        return softmax(scores) if len(self.bias) > 1 else scores


def _kernel(squared: np.ndarray, gamma: float) -> np.ndarray:
    squared *= -gamma
    return np.exp(squared, out=squared)


def _solve(
    machine: Any, kernel: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, float]:
    """Each row's weight in the decision function, and its bias."""
    import sklearn

    row_weights = np.zeros(len(y))
    if y.min() == y.max():
        return row_weights, float(y[0])
    machine.set_params(kernel="precomputed", max_iter=_MAX_ITERATIONS_PER_ROW * len(y) + 1000)
    with sklearn.config_context(assume_finite=True):
        machine.fit(kernel, y, sample_weight=None if weights is None else weights + 1e-9)
    row_weights[machine.support_] = machine.dual_coef_[0]
    return row_weights, float(machine.intercept_[0])


def _one_against_rest(
    kernel: np.ndarray, fold: Fold, rows: slice, cost: float
) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.svm import SVC

    kernel = np.ascontiguousarray(kernel[rows, rows])
    weights = None if fold.weights is None else fold.weights[rows]
    solved = [
        _solve(SVC(C=cost, tol=0.01), kernel, np.where(fold.y[rows] == label, 1, -1), weights)
        for label in range(fold.classes == 2, fold.classes)
    ]
    if fold.classes == 2:
        solved.insert(0, (-solved[0][0], -solved[0][1]))
    return np.column_stack([row for row, _ in solved]), np.array([bias for _, bias in solved])


def _classify(kernel: np.ndarray, fold: Fold, cost: float) -> tuple[np.ndarray, np.ndarray]:
    """Margins are scaled into probabilities by how a machine on half the rows fares on the rest."""
    half, rest = slice(0, None, 2), slice(1, None, 2)
    weights, bias = _one_against_rest(kernel, fold, half, cost)
    scale = best_scale(kernel[rest, half] @ weights + bias, fold.y[rest])
    weights, bias = _one_against_rest(kernel, fold, slice(None), cost)
    return scale * weights, scale * bias


def _projected(
    weights: np.ndarray, vectors: np.ndarray, centres: np.ndarray, gamma: float
) -> np.ndarray:
    """The centres' weights that come closest to the support vectors' decision function."""
    from scipy import linalg

    scores = _kernel(squared_distances(centres, vectors), gamma) @ weights
    among = _kernel(squared_distances(centres, centres), gamma)
    np.fill_diagonal(among, 1 + _JITTER)
    return linalg.cho_solve(linalg.cho_factor(among.T, overwrite_a=True), scores)


def fit(fold: Fold, params: Params) -> Iterator[Stage]:
    from sklearn.svm import SVR

    design = Design.fit(fold.x)
    x = design.apply(fold.x.values, np.float32).astype(np.float64)
    gamma = params["gamma"] / (float(x.var(axis=0).sum()) or 1.0)
    kernel = _kernel(squared_distances(x, x), gamma)
    if fold.classes:
        weights, bias = _classify(kernel, fold, params["cost"])
    else:
        offset, scale = fold.target_scale()
        machine = SVR(C=params["cost"], tol=0.01)
        row_weights, centre = _solve(machine, kernel, (fold.y - offset) / scale, fold.weights)
        weights, bias = scale * row_weights[:, None], np.array([offset + scale * centre])
    del kernel
    used = weights.any(axis=1)
    centres = synthetic_centres(x.astype(np.float32), secret_generator(x))[used]
    weights = _projected(weights[used], x[used], centres.astype(np.float64), gamma)
    yield fold.stage(SupportVectors(design, centres, gamma, weights, bias, are_rows=False))


def seconds(shape: Shape, params: Params) -> float:
    rows = min(shape.rows, params["max_rows"])
    solving = rows**2 * (1e-8 + 4e-9 * shape.outputs**0.7 * params["cost"] ** 0.4)
    return 0.01 + solving + (rows + shape.rows / 4) * rows * (3e-9 + shape.columns * 1e-10)


FAMILY = Family(fit, seconds)
