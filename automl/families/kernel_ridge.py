"""Kernel ridge regression that learns its own distance (Radhakrishnan et al., Science 2024).

Each stage stretches the inputs along the directions in which the last stage's fit changed most.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from automl.data.features import Features
from automl.families.base import Family, Params, Shape, Stage
from automl.families.design import Design, in_blocks, squared_distances
from automl.families.fold import Fold
from automl.families.kernels import KernelModel
from automl.families.links import best_scale, softmax

MAX_STAGES = 5
MIN_SAMPLE_ROWS = 2500
MAX_GRADIENT_OUTPUTS = 8
_GRADIENT_ROWS = 600
_BLOCK_ROWS = 64


@dataclass
class KernelRidge(KernelModel):
    """With `d` the distances from `design @ stretch` to `vectors`, scores are `k(d) @ weights +
    bias`, where k is `exp(-d)`, times `1 + d` if `smooth`. Classes take their softmax.
    """

    stretch: np.ndarray
    smooth: bool
    weights: np.ndarray
    bias: np.ndarray

    def predict(self, inputs: Features) -> np.ndarray:
        return self.predict_with(inputs, self.precise_vectors)

    def predict_with(self, inputs: Features, vectors: np.ndarray) -> np.ndarray:
        def score(values: np.ndarray) -> np.ndarray:
            points = (self.design.apply(values) @ self.stretch).astype(vectors.dtype)
            return _kernel(_distances(points, vectors), self.smooth) @ self.weights + self.bias

        scores = in_blocks(score, inputs.values, 8 * len(vectors))
        return softmax(scores) if len(self.bias) > 1 else scores


def _distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    # The offset keeps rounding errors from growing where the root is steep.
    squared = squared_distances(points, others)
    squared += 1e-6
    return np.sqrt(squared, out=squared)


def _kernel(distances: np.ndarray, smooth: bool) -> np.ndarray:
    kernel = np.exp(-distances)
    if smooth:
        kernel *= 1 + distances
    return kernel


def _solve(
    points: np.ndarray, targets: np.ndarray, ridge: np.ndarray, smooth: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' weights, and each row's prediction from the rows before it."""
    from scipy import linalg

    matrix = np.zeros((len(points), len(points)), np.float32)
    for start in range(0, len(points), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        matrix[rows, start:] = _kernel(_distances(points[rows], points[start:]), smooth)
    # Tiny entries would breed denormal numbers, which slow the factoring many times over.
    matrix += 1e-9
    np.fill_diagonal(matrix, 1 + ridge)
    try:
        factor = linalg.cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)[0]
    except linalg.LinAlgError:
        # Among near-copies, float32's rounding can outweigh a small ridge.
        if ridge.min() > 1:
            raise
        return _solve(points, targets, 10 * ridge, smooth)
    surprises = linalg.solve_triangular(factor, targets, lower=True, check_finite=False)
    weights = linalg.solve_triangular(factor, surprises, trans=1, lower=True, check_finite=False)
    return weights, targets - factor.diagonal()[:, None] * surprises


def _gradient_products(points: np.ndarray, weights: np.ndarray, smooth: bool) -> np.ndarray:
    sample = points[:_GRADIENT_ROWS]
    distances = _distances(sample, points)
    slopes = np.exp(-distances) / (1 if smooth else distances)
    slopes[distances < 0.01] = 0
    if weights.shape[1] > MAX_GRADIENT_OUTPUTS:
        mixing = np.random.default_rng(0).normal(size=(weights.shape[1], MAX_GRADIENT_OUTPUTS))
        weights = weights @ mixing.astype(np.float32)
    gradients = np.concatenate(
        [
            (slopes @ each)[:, None] * sample - slopes @ (each[:, None] * points)
            for each in weights.T
        ]
    )
    return gradients.T.astype(np.float64) @ gradients


def _stretch_from(products: np.ndarray, params: Params) -> np.ndarray:
    products = products / (products.trace() or 1) + 1e-4 / len(products) * np.eye(len(products))
    if params["diagonal"]:
        return np.diag(products.diagonal() ** params["focus"])
    sizes, directions = np.linalg.eigh(products)
    return directions * sizes ** params["focus"]


def fit(fold: Fold, params: Params) -> Iterator[Stage]:
    design = Design.fit(fold.x, ramps=params["ramps"])
    order = np.random.default_rng(fold.seed).permutation(len(fold.x))
    x, smooth = design.apply(fold.x.values[order]), params["smooth"]
    offset, scale = fold.mean_target(), 1.0 if fold.classes else fold.target_scale()[1]
    targets = ((fold.targets()[order] - offset) / scale).astype(np.float32)
    ridge = np.full(len(x), params["ridge"])
    if fold.weights is not None:
        ridge /= fold.weights[order].clip(1e-6, 100)
    stretch = np.eye(design.width)
    for _ in range(MAX_STAGES if params["focus"] else 1):
        stretch = stretch / (params["bandwidth"] * np.sqrt((x @ stretch).var(axis=0).sum()) or 1)
        points = (x @ stretch).astype(np.float32)
        weights, unseen = _solve(points, targets, ridge, smooth)
        bias = offset
        if fold.classes:
            late = slice(len(x) // 2, None)
            scale = best_scale(unseen[late] + offset, fold.y[order][late])
            bias = scale * offset
        model = KernelRidge(design, points, stretch, smooth, scale * weights, bias)
        yield Stage(model.predict_with(fold.valid, points), lambda model=model: model)  # type: ignore[misc]
        products = _gradient_products(points, weights, smooth)
        stretch = _stretch_from(stretch @ products @ stretch.T, params)


def seconds(shape: Shape, params: Params) -> float:
    rows = min(shape.rows, params["max_rows"])
    columns = min(shape.columns, params.get("top_columns") or shape.columns)
    per_pair = 1.5e-9 + columns * (1 + params["ramps"]) * 5e-11
    per_stage = 0.003 + rows**3 * 3e-12 + rows * (rows / 2 + shape.rows / 4) * per_pair
    return per_stage * (3 if params["focus"] else 1)


def hurry(shape: Shape, params: Params, speed_up: float) -> Params:
    rows = min(shape.rows, params["max_rows"]) / (1.1 * speed_up) ** 0.5
    return {**params, "max_rows": max(int(round(rows, -2)), MIN_SAMPLE_ROWS)}


FAMILY = Family(fit, seconds, hurry=hurry, patience=1)
