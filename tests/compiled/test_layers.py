"""The compiled layers and design matrix against their formulas in NumPy and SciPy."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit

from automl.compiled.layers import Dense, Radial, tiled, untiled
from automl.families.tabular.kernel_ridge import KernelRidge
from automl.features.design import Design
from automl.features.matrix import Features

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(70, 5)).astype(np.float32)
PRECISIONS = pytest.mark.parametrize(("dtype", "error"), [(np.float32, 2e-5), (np.float64, 1e-10)])
PROFILES = {
    "gaussian": lambda squared: np.exp(-squared),
    "laplace": lambda squared: np.exp(-np.sqrt(squared + 1e-6)),
    "matern": lambda squared: np.exp(-np.sqrt(squared + 1e-6)) * (1 + np.sqrt(squared + 1e-6)),
}


def applied(layer, x):
    """Also checks that a row alone gives the very same bits."""
    found = untiled(layer(tiled(x).astype(layer.dtype)), len(x))
    np.testing.assert_array_equal(untiled(layer(tiled(x[-1:]).astype(layer.dtype)), 1), found[-1:])
    return found


@PRECISIONS
@pytest.mark.parametrize("sizes", [[5, 1], [5, 13, 3], [5, 64, 7, 33, 26]])
def test_dense_layers(each_processor, sizes, dtype, error):
    layers = [RANDOM.normal(size=(a + 1, b)) / a**0.5 for a, b in pairwise(sizes)]
    x = np.vstack([1000 * X[:3], X])
    expected = x.astype(float)
    for index, layer in enumerate(layers):
        expected = (expected * expit(expected) if index else expected) @ layer[:-1] + layer[-1]
    np.testing.assert_allclose(applied(Dense(layers, dtype), x), expected, 10 * error, error)


@PRECISIONS
@pytest.mark.parametrize(
    ("profile", "count", "outputs"),
    [("gaussian", 0, 2), ("gaussian", 9, 2), ("laplace", 101, 1), ("matern", 50, 11)],
)
def test_radial_layers(each_processor, profile, count, outputs, dtype, error):
    centres = RANDOM.normal(size=(count, 5)).astype(np.float32)
    weights, x = RANDOM.normal(size=(count, outputs)), np.vstack([1e30 * X[:1], centres[:2], X])
    expected = PROFILES[profile](cdist(x, centres, "sqeuclidean")) @ weights
    np.testing.assert_allclose(
        applied(Radial(centres, weights, profile, dtype), x), expected, 0, error
    )


def test_a_kernel_whose_weights_cancel_keeps_its_digits():
    features = Features(X, np.zeros(5, int))
    design, centres = Design.fit(features), np.vstack([X, X + np.float32(1e-4)])
    weights = 1e4 * np.repeat([[1], [-1]], len(X), axis=0)
    model = KernelRidge(design, centres, np.eye(5), True, weights, np.zeros(1))
    expected = PROFILES["matern"](cdist(design.apply(X), centres, "sqeuclidean")) @ weights
    np.testing.assert_allclose(model.predict(features), expected, 0, 1e-6)


@pytest.mark.parametrize("squash", [False, True])
def test_the_design_matrix(each_processor, squash):
    values = np.column_stack([X[:, :2] + [1000, 0], np.arange(70) % 3]).astype(np.float32)
    values[::7, 1:] = np.nan
    design = Design.fit(Features(values, np.array([0, 0, 3])), squash, ramps=4)
    scaled = np.nan_to_num((values[:, :2] - design.centre) / design.spread)
    scaled /= np.sqrt(1 + squash * (scaled / 3) ** 2)
    ramps = [
        np.interp(scaled[:, source], [start, start + width], [-0.5, 0.5])
        for source, start, width in zip(
            design.ramp_sources, design.ramp_starts, design.ramp_widths, strict=True
        )
    ]
    assert len(ramps) == 8
    expected = np.column_stack(
        [scaled, *ramps, np.isnan(values[:, 1:]), values[:, 2:] == [0, 1, 2]]
    )
    np.testing.assert_allclose(design.apply(values), expected, atol=1e-12)
    assert design.apply(values[:0]).shape == (0, design.width)


def test_arrays_that_do_not_fit_are_refused_before_any_kernel_reads_them():
    with pytest.raises(ValueError, match="do not fit"):
        Dense([np.ones((6, 4)), np.ones((9, 1))])
    with pytest.raises(ValueError, match="takes 8 inputs"):
        Dense([np.ones((9, 1))])(tiled(X))
    with pytest.raises(ValueError, match="differ in number"):
        Radial(X, np.ones((3, 1)), "laplace", np.float32)
    with pytest.raises(ValueError, match="reads 5 columns"):
        Design.fit(Features(X, np.zeros(5, int))).apply(X[:, :2])
