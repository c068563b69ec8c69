"""Support vector machines, and the synthetic centres that all kernel models store."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from automl.compiled.layers import Profile, Radial, tiled
from automl.families import (
    Family,
    Params,
    Predictor,
    Shape,
    Stage,
    TrialConfig,
    best_scale,
    softmax,
)
from automl.families.tabular import Fold
from automl.features.design import Design, squared_distances
from automl.features.matrix import Features
from automl.schema.cells import subsample

# How far a centre moves along the lines from its row to the nearest two other rows.
_STEPS = np.array([0.4, -0.15])
_BLOCK_ROWS = 64
_MAX_ITERATIONS_PER_ROW = 10
_JITTER = 1e-4
# Of a kernel model's scores, as a share of their size.
MAX_ROUNDING = 2e-5


@dataclass
class KernelModel(Predictor):
    """Compares a row with `vectors`: its centres, stored in float32."""

    design: Design
    vectors: np.ndarray
    are_rows: bool = field(default=True, kw_only=True)  # as they were in format 1

    @property
    def keeps_training_rows(self) -> bool:
        return self.are_rows

    def _radial(self, centres: np.ndarray, weights: np.ndarray, profile: Profile) -> Radial:
        """In float32, unless large weights that cancel each other would magnify its rounding."""
        radial = Radial(centres, weights, profile, np.float32)
        some = radial(tiled(centres[subsample(len(centres), 32)]))
        rounding = 1e-7 * np.linalg.norm(weights.astype(np.float64), axis=0).max()
        if rounding <= MAX_ROUNDING * np.abs(some).max(initial=0):
            return radial
        return Radial(centres, weights, profile, np.float64)

    @property
    def nanoseconds(self) -> float:
        return self.design.nanoseconds + 0.11 * len(self.vectors) + 0.009 * self.vectors.size


def secret_generator(values: np.ndarray) -> np.random.Generator:
    """Seeded by the training rows, so that a reader of the model cannot repeat its draws."""
    return np.random.default_rng(list(hashlib.sha256(values.tobytes()).digest()))


def synthetic_centres(points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each point, a random affine combination of it and its two nearest distinct points.

    Plain means of three would all move inwards, which costs a kernel model accuracy.
    """
    as_bytes = np.ascontiguousarray(points).view(f"V{points[0].nbytes}")[:, 0]
    _, first, own = np.unique(as_bytes, return_index=True, return_inverse=True)
    distinct = points[first]
    across, lengths = -2 * distinct.T, np.square(distinct).sum(axis=1)
    nearest = np.empty((len(distinct), len(_STEPS)), int)
    for start in range(0, len(distinct), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        remoteness = distinct[rows] @ across
        remoteness += lengths
        each = np.arange(len(remoteness))
        taken = start + each
        for rank in range(len(_STEPS)):
            remoteness[each, taken] = np.inf
            nearest[rows, rank] = taken = remoteness.argmin(axis=1)
    steps = _STEPS * random.uniform(0.7, 1.3, (len(points), len(_STEPS)))
    steps *= random.choice([-1, 1], (len(points), 1))
    moves = np.einsum("ij,ijk->ik", steps, distinct[nearest[own]] - points[:, None])
    return (points + moves).astype(points.dtype)


@dataclass
class SupportVectors(KernelModel):
    """Scores are `exp(-gamma * distances²) @ weights + bias`; classes take their softmax."""

    gamma: float
    weights: np.ndarray
    bias: np.ndarray

    @cached_property
    def _layer(self) -> Radial:
        centres = self.vectors.astype(np.float64) * self.gamma**0.5
        return self._radial(centres, self.weights, "gaussian")

    def predict(self, inputs: Features) -> np.ndarray:
        def score(tiles: np.ndarray) -> np.ndarray:
            return self._layer(tiles * self.gamma**0.5)

        scores = self.design.score(score, inputs, self._layer.dtype.type) + self.bias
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


def seconds(shape: Shape, config: TrialConfig) -> float:
    rows = config.rows(shape)
    solving = rows**2 * (1e-8 + 4e-9 * shape.outputs**0.7 * config.model["cost"] ** 0.4)
    return 0.01 + solving + (rows + shape.rows / 4) * rows * (3e-9 + shape.columns * 1e-10)


SVM_FAMILY = Family(fit, seconds, extrapolation="curved")
