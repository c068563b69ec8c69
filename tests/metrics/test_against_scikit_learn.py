from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn import metrics as sk

from automl.metrics import Truth, classification, clustering, regression
from automl.metrics.classification import ClassTruth

seeded = settings(derandomize=True, max_examples=25, deadline=None)
seeds = st.integers(0, 10**6)


@seeded
@given(seeds, st.integers(2, 5), st.booleans())
def test_classification(seed, classes, weighted):
    random = np.random.default_rng(seed)
    y = np.append(np.arange(classes), random.integers(0, classes, 40))
    # Few distinct values, so that scores tie.
    probabilities = random.integers(1, 5, (len(y), classes)) + np.eye(classes)[y] + 0.0
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    weights = random.uniform(0.1, 3, len(y)) if weighted else None
    labels = (probabilities[:, 1] >= 0.5).astype(int) if classes == 2 else probabilities.argmax(1)
    on_labels = {
        "accuracy": sk.accuracy_score,
        "balanced_accuracy": sk.balanced_accuracy_score,
        "norm_macro_recall": partial(sk.balanced_accuracy_score, adjusted=True),
        "mcc": sk.matthews_corrcoef,
    }
    expected = {name: score(y, labels, sample_weight=weights) for name, score in on_labels.items()}
    expected["log_loss"] = sk.log_loss(y, probabilities, sample_weight=weights)
    tables = sk.multilabel_confusion_matrix(y, labels, sample_weight=weights)
    specificity = tables[:, 0, 0] / tables[:, 0].sum(axis=1)
    default = "binary" if classes == 2 else "macro"
    for suffix, average in {"": default, "_macro": "macro", "_weighted": "weighted"}.items():
        by_class = sk.precision_recall_fscore_support(
            y, labels, average=average, sample_weight=weights, zero_division=0
        )
        expected |= dict(
            zip((f"{n}{suffix}" for n in ("precision", "recall", "f1")), by_class, strict=False)
        )
        shares = {"binary": [0, 1], "macro": None, "weighted": np.bincount(y, weights)}[average]
        expected[f"specificity{suffix}"] = np.average(specificity, weights=shares)
        for name in ("roc_auc", "average_precision"):
            areas = getattr(sk, f"{name}_score")(
                np.eye(classes)[y], probabilities, average=None, sample_weight=weights
            )
            expected[name + suffix] = np.average(areas, weights=shares)
    truth = ClassTruth(y, weights)
    found = {name: m.function(truth, probabilities) for name, m in classification.METRICS.items()}
    assert found == pytest.approx(expected)


@seeded
@given(seeds, st.booleans())
def test_regression(seed, weighted):
    random = np.random.default_rng(seed)
    y = random.integers(1, 20, 40).astype(float)
    predicted = np.round(y + random.normal(size=40))
    weights = random.uniform(0.1, 3, 40) if weighted else None
    mae = sk.mean_absolute_error(y, predicted, sample_weight=weights)
    rmse = sk.root_mean_squared_error(y, predicted, sample_weight=weights)
    r2 = sk.r2_score(y, predicted, sample_weight=weights)
    mean = np.full(40, np.average(y, weights=weights))
    expected = {
        "mae": mae,
        "rmse": rmse,
        "r2": r2,
        "normalized_mae": mae / np.ptp(y),
        "normalized_rmse": rmse / np.ptp(y),
        "relative_squared_error": 1 - r2,
        "relative_absolute_error": mae / sk.mean_absolute_error(y, mean, sample_weight=weights),
        "mape": sk.mean_absolute_percentage_error(y, predicted, sample_weight=weights),
    } | ({} if weighted else {"spearman": spearmanr(y, predicted)[0]})
    for name, score in expected.items():
        found = regression.METRICS[name].function(Truth(y, weights), predicted[:, None])
        assert found == pytest.approx(score), name


@seeded
@given(seeds, st.integers(2, 12))
def test_clustering(seed, clusters):
    random = np.random.default_rng(seed)
    points = random.normal(size=(30, 3))
    first, second = random.integers(0, clusters, (2, 30))
    found = clustering.silhouette(clustering.distance_matrix(points), first)
    assert found == pytest.approx(sk.silhouette_score(points, first))
    assert clustering.adjusted_rand(first, second) == pytest.approx(
        sk.adjusted_rand_score(first, second)
    )
