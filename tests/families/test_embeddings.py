from dataclasses import replace

import numpy as np
import pytest

from automl.families.tabular import Fold, neural_network
from automl.families.tabular.embeddings import EmbeddingLayer
from automl.features.design import KNOTS, Design
from automl.features.matrix import Features
from automl.search.space import built_in_space
from automl.tasks.regression import Regression

PARAMS = built_in_space(Regression).families["neural_network"].complete({"embedding_size": 3})


def table(rows):
    random = np.random.default_rng(0)
    values = np.column_stack([random.standard_t(2, (rows, 2)), random.integers(0, 200, rows)])
    return Features(values.astype(np.float32), np.array([0, 0, 200]))


def layer_of(x):
    design = Design.fit(x)
    return design, EmbeddingLayer.of(design, design.apply(x.values, np.float32), x, PARAMS, 0)


def test_the_stored_tables_give_what_training_saw_and_what_numpy_interpolates():
    x = table(300)
    x.values[::7, 0], x.values[::5, 2], x.values[1, 1] = np.nan, np.nan, 1e38
    design, layer = layer_of(x)
    learned = layer.averaged()
    found = replace(design, embeddings=learned).apply(x.values)
    np.testing.assert_allclose(found[:, design.width :], layer.forward(np.arange(300)), atol=1e-4)
    curve = np.interp(found[:, 1], np.linspace(-3, 3, KNOTS), learned.table[KNOTS : 2 * KNOTS, 2])
    np.testing.assert_allclose(found[:, design.width + 5], curve, atol=1e-6)


def test_the_embeddings_gradients_equal_finite_differences():
    random, rows, layer = np.random.default_rng(0), np.arange(50), layer_of(table(50))[1]
    for optimiser in layer.optimisers:
        optimiser.layer = optimiser.layer.astype(float)
    error = random.normal(size=(50, layer.width))
    before = (layer.forward(rows) * error).sum()
    for optimiser, gradient in zip(layer.optimisers, layer.gradients(error), strict=True):
        direction = 1e-7 * random.normal(size=gradient.shape)
        optimiser.layer += direction
        change = (layer.forward(rows) * error).sum() - before
        optimiser.layer -= direction
        assert change == pytest.approx((gradient * direction).sum(), rel=1e-3)


def test_a_table_that_does_not_fit_its_columns_is_refused():
    design, layer = layer_of(x := table(50))
    learned = layer.averaged()
    with pytest.raises(ValueError, match="does not fit"):
        replace(design, embeddings=replace(learned, table=learned.table[:-9])).apply(x.values)


def best_error(x, y, truth, **params):
    fold = Fold(x.take(slice(3000)), y[:3000], None, x.take(slice(3000, None)), 0, 0)
    stages = zip(range(18), neural_network.fit(fold, PARAMS | {"width": 32} | params), strict=False)
    return min(np.sqrt(np.mean((s.predictions[:, 0] - truth[3000:]) ** 2)) for _, s in stages)


def test_embeddings_learn_levels_beyond_the_one_hot_ones():
    x = table(4000)
    y = np.random.default_rng(1).normal(size=200)[x.values[:, 2].astype(int)]
    assert best_error(x, y, y, objective="squared") < 0.2
    assert best_error(x, y, y, objective="squared", embedding_size=0) > 0.7


def test_a_tweedie_network_predicts_a_skewed_targets_mean():
    x = table(4000)
    mean = 1000 * np.exp(np.tanh(x.values[:, 0].astype(float)))
    y = np.random.default_rng(1).exponential(mean)
    # The mean of the logarithms would be 44% too low.
    assert best_error(x, y, mean, objective="tweedie", embedding_size=0) < 0.25 * mean.mean()
