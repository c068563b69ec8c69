"""Our own numerics against independent answers."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import roc_auc_score

from automl.families import FeatureParams, Shape
from automl.families.tabular import Fold, kernel_ridge, kernels, lightgbm, neural_network
from automl.features.matrix import Features
from automl.features.target_encoding import find_groups, fit_group_means, whole_terms
from automl.search.space import built_in_space
from automl.tasks.classification import Classification


def test_the_networks_gradients_equal_finite_differences():
    random = np.random.default_rng(0)
    layers = [random.normal(size=shape) for shape in [(4, 5), (6, 5), (6, 3)]]
    x, labels = random.normal(size=(7, 3)), random.integers(0, 3, 7)

    def loss():
        scores = x @ layers[0][:-1] + layers[0][-1]
        for layer in layers[1:]:
            scores = scores / (1 + np.exp(-scores)) @ layer[:-1] + layer[-1]
        return np.mean(np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(7), labels])

    gradients, _ = neural_network._gradients(layers, x, np.eye(3)[labels], None, "log", 0, random)
    for layer, gradient in zip(layers, gradients, strict=True):
        for index in np.ndindex(layer.shape):
            before = loss()
            layer[index] += 1e-7
            assert (loss() - before) / 1e-7 == pytest.approx(gradient[index], abs=1e-4)
            layer[index] -= 1e-7


def test_kernel_ridge_weights_and_unseen_predictions_equal_scikit_learns():
    random = np.random.default_rng(0)
    points, y = (random.normal(size=(100, n)).astype(np.float32) for n in (3, 1))
    kernel = np.exp(-np.linalg.norm(points[:, None] - points, axis=2))
    weights, unseen = kernel_ridge._solve(points, points, y, np.full((100, 1), 0.1), smooth=False)
    reference = KernelRidge(0.1, kernel="precomputed")
    np.testing.assert_allclose(weights, reference.fit(kernel, y).dual_coef_, atol=2e-2)
    from_earlier = reference.fit(kernel[:99, :99], y[:99]).predict(kernel[99:, :99])
    np.testing.assert_allclose(unseen[99:], from_earlier, atol=2e-3)


def test_kernel_ridge_on_centres_is_close_to_nystroems_method_solved_directly():
    random = np.random.default_rng(0)
    points = random.normal(scale=0.2, size=(200, 5)).astype(np.float32)
    y = np.sin(5 * points[:, :2]) + random.normal(scale=0.1, size=(200, 2)).astype(np.float32)
    centres, ridge = kernels.synthetic_centres(points, random), random.uniform(0.02, 0.1, (200, 1))
    across, among = np.exp(-cdist(points, centres)), np.exp(-cdist(centres, centres))
    exact = np.linalg.solve(across.T @ (across / ridge) + among, across.T @ (y / ridge))
    weights = kernel_ridge._solve(points, centres, y, ridge, smooth=False)[0]
    assert (across @ (weights - exact)).std() < 0.03 * y.std()


def fold_of(codes, y):
    x = Features(codes.astype(np.float32), codes.max(axis=0) + 1)
    return Fold(x, y, None, x, classes=2, seed=0)


def test_target_encoding_does_not_show_a_row_its_own_target():
    random = np.random.default_rng(0)
    fold = fold_of(random.integers(0, 1000, (3000, 1)), random.integers(0, 2, 3000))
    step, own = fit_group_means(fold, [((0, 1.0),)])
    assert abs(roc_auc_score(fold.y, own[:, 0]) - 0.5) < 0.04
    assert abs(roc_auc_score(fold.y, step.apply(fold.x).values[:, 1]) - 0.5) > 0.2


def test_the_pair_that_decides_the_target_is_found_first():
    codes = np.random.default_rng(0).integers(0, 6, (3000, 5))
    fold = fold_of(codes, (codes[:, 1] + codes[:, 3]) % 2)
    assert find_groups(fold, whole_terms(np.arange(5)))[0] == ((1, 1.0), (3, 1.0))


def test_sparsity_silences_the_inputs_that_do_not_matter():
    random = np.random.default_rng(0)
    x = random.normal(size=(1000, 30)).astype(np.float32)
    params = {"width": 32, "depth": 1, "learning_rate": 0.02, "weight_decay": 0.05, "dropout": 0}
    params |= {"sparsity": 1.0, "input_dropout": 0.05}
    y = x[:, :1] * x[:, 1:2]
    stages = neural_network.train_network(x, y, loss="squared", weights=None, params=params, seed=0)
    lengths = np.linalg.norm(next(islice(stages, 20, None)).layers[0][:-1], axis=1)
    assert lengths[:2].min() > 10 * lengths[2:].max()


def lightgbm_params(**given):
    return built_in_space(Classification).families["lightgbm"].complete(given)


@pytest.mark.parametrize("encoded", [False, True])
def test_lightgbm_splits_on_sets_of_many_levels_only_without_their_mean_targets(encoded):
    codes = np.random.default_rng(0).integers(0, [10, 100], (5000, 2))
    fold = fold_of(codes, (codes % 2).max(axis=1))
    fold = replace(fold, feature_params=FeatureParams(target_encoding=encoded))
    stage = next(lightgbm.fit(fold, lightgbm_params()))
    trees = stage.freeze().trees
    assert set(trees.columns[trees.set_splits]) == ({0} if encoded else {0, 1})


def test_a_booster_short_of_time_gives_up_its_rate_then_rows_and_leaves():
    shape, params = Shape(5_000_000, 30), lightgbm_params(num_leaves=255)
    assert lightgbm.scale_to_budget(Shape(500_000, 30), params, 2) == params | {
        "learning_rate": 0.16
    }
    rest = [lightgbm.scale_to_budget(shape, params, speed_up) for speed_up in (10, 100, 1e5)]
    assert {each["learning_rate"] for each in rest} == {0.25}
    rows, leaves = ([each[name] for each in rest] for name in ("max_rows", "num_leaves"))
    assert shape.rows / 3 > rows[0] > rows[1] > rows[2] == 20_000
    assert 255 > leaves[0] > leaves[1] > leaves[2] == 31
