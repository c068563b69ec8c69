"""Kernel ridge regression that learns its own distance (Radhakrishnan et al., Science 2024).

Each stage stretches the inputs along the directions in which the last stage's fit changed most.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from automl.compiled.layers import MIN_SQUARED_DISTANCE, Dense, Radial
from automl.families import Family, Params, Shape, Stage, TrialConfig, best_scale, softmax
from automl.families.tabular import Fold
from automl.families.tabular.kernels import KernelModel, secret_generator, synthetic_centres
from automl.features.design import Design, squared_distances
from automl.features.matrix import Features

MAX_STAGES = 5
MIN_SAMPLE_ROWS = 2500
MAX_GRADIENT_OUTPUTS = 8
_GRADIENT_ROWS = 600
_BLOCK_ROWS = 64
_ITERATIONS = 4


@dataclass
class KernelRidge(KernelModel):
    """With `d` the distances from `design @ stretch` to `vectors`, scores are `k(d) @ weights +
    bias`, where k is `exp(-d)`, times `1 + d` if `smooth`. Classes take their softmax.
    """

    stretch: np.ndarray
    smooth: bool
    weights: np.ndarray
    bias: np.ndarray

    @cached_property
    def _layers(self) -> tuple[Dense, Radial]:
        radial = self._radial(self.vectors, self.weights, "matern" if self.smooth else "laplace")
        return Dense([np.pad(self.stretch, ((0, 1), (0, 0)))], radial.dtype.type), radial

    def predict(self, inputs: Features) -> np.ndarray:
        stretch, radial = self._layers
        scores = self.design.score(lambda x: radial(stretch(x)), inputs, radial.dtype.type)
        scores += self.bias
        return softmax(scores) if len(self.bias) > 1 else scores


def _distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    squared = squared_distances(points, others)
    squared += MIN_SQUARED_DISTANCE
    return np.sqrt(squared, out=squared)


def _kernel(distances: np.ndarray, smooth: bool) -> np.ndarray:
    kernel = np.exp(-distances)
    if smooth:
        kernel *= 1 + distances
    return kernel


def _solve(
    points: np.ndarray, centres: np.ndarray, targets: np.ndarray, ridge: np.ndarray, smooth: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The centres' weights (Nyström's method), and each row's prediction from those before it."""
    from scipy import linalg

    among, across = np.zeros((2, len(points), len(points)), np.float32)
    for start in range(0, len(points), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        # Tiny entries would breed denormal numbers, which slow the factoring many times over.
        among[rows, start:] = _kernel(_distances(centres[rows], centres[start:]), smooth) + 1e-9
        across[rows] = _kernel(_distances(points[rows], centres), smooth)
    # The further a centre is from its row, the less the two matrices agree.
    jitter = ridge + 0.3 * (1 - across.diagonal()[:, None])
    np.fill_diagonal(among, 1 + jitter)
    try:
        factor = linalg.cho_factor(among.T, lower=True, overwrite_a=True, check_finite=False)[0]
    except linalg.LinAlgError:
        # Among near-copies, float32's rounding can outweigh a small ridge.
        if ridge.min() > 1:
            raise
        return _solve(points, centres, targets, 10 * ridge, smooth)
    forward = partial(linalg.solve_triangular, factor, lower=True, check_finite=False)

    # Conjugate gradients on (across' across / ridge + among) weights = across' targets / ridge.
    # The two matrices are much alike, so `among`, applied twice, is a close preconditioner.
    residual = across.T @ (targets / ridge)
    weights = direction = image = np.zeros_like(targets)  # `image` is (among + jitter) direction
    size = np.ones(targets.shape[1], np.float32)
    for _ in range(_ITERATIONS):
        half = ridge * forward(forward(residual), trans=1)
        step = forward(forward(half), trans=1)
        last_size, size = size, (residual * step).sum(axis=0) + 1e-30
        direction, image = step + size / last_size * direction, half + size / last_size * image
        change = across.T @ (across @ direction / ridge) + image - jitter * direction
        length = size / ((direction * change).sum(axis=0) + 1e-30)
        weights, residual = weights + length * direction, residual - length * change
    return weights, targets - factor.diagonal()[:, None] * forward(targets)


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
    offset, scale = fold.mean_target(), fold.target_scale()[1]
    targets = ((fold.targets()[order] - offset) / scale).astype(np.float32)
    # The scores of two classes mirror each other, so one is solved for.
    signs = np.array([-1, 1] if fold.classes == 2 else [1])
    targets = targets[:, len(signs) - 1 :]
    ridge = np.full((len(x), 1), params["ridge"], np.float32)
    if fold.weights is not None:
        ridge /= fold.weights[order, None].clip(1e-6, 100)
    stretch, random = np.eye(design.width), secret_generator(fold.x.values)
    for _ in range(MAX_STAGES if params["focus"] else 1):
        stretch = stretch / (params["bandwidth"] * np.sqrt((x @ stretch).var(axis=0).sum()) or 1)
        points = (x @ stretch).astype(np.float32)
        centres = synthetic_centres(points, random)
        weights, unseen = _solve(points, centres, targets, ridge, smooth)
        bias = offset
        if fold.classes:
            late = slice(len(x) // 2, None)
            scale = best_scale(signs * unseen[late] + offset, fold.y[order][late])
            bias = scale * offset
        scaled = (scale * signs * weights).astype(np.float32)
        yield fold.stage(
            KernelRidge(design, centres, stretch, smooth, scaled, bias, are_rows=False)
        )
        products = _gradient_products(centres, weights, smooth)
        stretch = _stretch_from(stretch @ products @ stretch.T, params)


def seconds(shape: Shape, config: TrialConfig) -> float:
    params, rows, columns = config.model, config.rows(shape), config.columns(shape)
    per_pair = 1.5e-9 + columns * (1 + params["ramps"]) * 5e-11
    solving = rows**3 * 3e-12 + rows**2 * 5e-9
    per_stage = 0.003 + solving + rows * (1.5 * rows + shape.rows / 4) * per_pair
    return per_stage * (3 if params["focus"] else 1)


def scale_to_budget(shape: Shape, params: Params, speed_up: float) -> Params:
    rows = TrialConfig.parse(params).rows(shape) / (1.1 * speed_up) ** 0.5
    return {**params, "max_rows": max(int(round(rows, -2)), MIN_SAMPLE_ROWS)}


KERNEL_RIDGE_FAMILY = Family(
    fit, seconds, scale_to_budget=scale_to_budget, patience=1, extrapolation="curved"
)
