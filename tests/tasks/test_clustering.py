import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score, silhouette_score

import automl
from tests.tables import quick_sweep, task_of


def planted(clusters, rows=400, seed=0):
    centres = 12 * np.eye(clusters, 6)
    random = np.random.default_rng(seed)
    labels = random.integers(0, clusters, rows)
    points = (centres[labels] + random.normal(size=(rows, 6))) * [1, 1000, 0.01, 1, 1, 1]
    return pd.DataFrame(points, columns=list("abcdef")), labels


def cluster(table, out, **options):
    defaults = {"task": "clustering", "target": None, "max_trials": 20}
    return quick_sweep(table, out, **defaults | options)


@pytest.mark.parametrize("clusters", [2, 4, 7])
def test_planted_clusters_are_recovered_on_new_rows(tmp_path, clusters):
    run = cluster(planted(clusters)[0], tmp_path)
    rows, labels = planted(clusters, seed=1)
    assert adjusted_rand_score(labels, automl.load(tmp_path).predict(rows)) > 0.98
    assert "Sum of squares against the number of clusters" in run.report.read_text()
    assert run.leaderboard.query("selected")["stability"].item() > 0.95


def test_a_split_that_comes_and_goes_ranks_below_a_weaker_steady_one():
    table, labels = planted(4)
    task = task_of(table, task="clustering", target=None)
    true = labels[task.sampled]

    def score(fits):
        return np.mean(task.scores(np.concatenate(fits)[:, None])["silhouette"])

    steady = silhouette_score(task.scored, true // 2)
    assert score([true // 2] * 4) == pytest.approx(steady, abs=1e-5)
    assert 0.75 * silhouette_score(task.scored, true) > steady
    assert score([true, true, true, 0 * true]) < steady


def test_a_handful_of_outliers_is_not_a_cluster(tmp_path):
    table, labels = planted(3)
    table.iloc[:4] = table.abs().max().to_numpy() * 50
    predicted = cluster(table, tmp_path).model.predict(table)
    assert len(set(predicted)) == 3
    assert adjusted_rand_score(labels[4:], predicted[4:]) > 0.98


@pytest.mark.parametrize("family", ["kmeans", "hierarchical", "gaussian_mixture"])
def test_each_family_finds_a_fixed_number_and_only_compares_known_classes(tmp_path, family):
    table, labels = planted(4)
    options = {"clusters": 4, "families": family, "max_trials": 1}
    shuffled = np.random.default_rng(0).permutation(labels)
    model = cluster(table.assign(y=shuffled), tmp_path, target="y", **options).model
    assert model.evaluate(table.assign(y=labels))["adjusted_rand"] > 0.98
    summary, against = model.tables().values()
    assert summary["points"].tolist() == sorted(np.bincount(labels), reverse=True)
    assert (summary["max_distance"] < summary["mean_distance_to_others"]).all()
    expected = pd.crosstab(model.predict(table), shuffled).to_numpy()
    np.testing.assert_array_equal(against.iloc[:, 1:], expected)
