import pytest

from automl.errors import SettingsError
from automl.search.space import built_in_space
from automl.tasks.classification import Classification
from automl.tasks.clustering import Clustering
from automl.tasks.forecasting import Forecasting
from automl.tasks.regression import Regression
from tests.tables import mixed_table, quick_sweep


@pytest.mark.parametrize("task", [Classification, Regression, Forecasting, Clustering])
def test_every_configuration_of_the_portfolio_is_valid(task):
    space = built_in_space(task)
    assert space.portfolio
    for family, params in space.portfolio:
        for name, value in params.items():
            space.families[family].parameters[name].check(name, value)


def test_a_grid_runs_each_point_once_and_ends(tmp_path):
    file = tmp_path / "space.toml"
    file.write_text("[families.decision_tree]\nmax_depth = [1, 2, 3]\nmin_samples_leaf = [1, 9]\n")
    run = quick_sweep(mixed_table(), tmp_path / "run", space=file, max_trials=None)
    tried = run.leaderboard.query("family == 'decision_tree'")["params"]
    points = sorted((params["max_depth"], params["min_samples_leaf"]) for params in tried)
    assert points == [(1, 1), (1, 9), (2, 1), (2, 9), (3, 1), (3, 9)]
    assert set(run.leaderboard["family"]) == {"decision_tree", "baseline", "ensemble"}


def test_proposals_stay_in_a_given_range(tmp_path):
    space = {"linear": {"penalty": {"low": 500, "high": 900, "log": True}}}
    run = quick_sweep(mixed_table(), tmp_path / "run", space=space, max_trials=6)
    penalties = {record.params["penalty"] for record in run.records if record.family == "linear"}
    assert len(penalties) == 6
    assert all(500 <= penalty <= 900 for penalty in penalties)


def test_a_small_range_is_tried_to_its_end(tmp_path):
    space = {"decision_tree": {"max_depth": {"low": 1, "high": 8}}}
    run = quick_sweep(mixed_table(), tmp_path / "run", space=space, max_trials=50)
    depths = [
        record.params["max_depth"] for record in run.records if record.family == "decision_tree"
    ]
    assert sorted(depths) == [1, 2, 3, 4, 5, 6, 7, 8]
    assert run.summary.stopped == "every configuration was tried"


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"lightgmb": {}}, "Did you mean 'lightgbm'"),
        ({"lightgbm": {"num_leafs": [3]}}, "Did you mean 'num_leaves'"),
        ({"lightgbm": {"num_leaves": [1]}}, "num_leaves must be a whole number from 2"),
        ({"lightgbm": {"num_leaves": [2.5]}}, "must be a whole number"),
        ({"lightgbm": {"num_leaves": []}}, "one or more values"),
        ({"lightgbm": {"learning_rate": {"low": 0.2, "high": 0.1}}}, "is above high"),
        ({"lightgbm": {"learning_rate": {"low": 0, "high": 1, "log": True}}}, "above 0"),
        ({"lightgbm": {"learning_rate": {"min": 0.1}}}, "needs numbers low and high"),
        ({"linear": {"algorithm": "lasso"}}, "must be one of 'l2'"),
        ({"mine": {"estimator": "json:loads"}}, "not a scikit-learn estimator"),
        ({"lightgbm": 3}, "must be a table"),
        ({}, "names no family"),
    ],
)
def test_a_bad_space_is_refused_before_any_work(tmp_path, space, message):
    with pytest.raises(SettingsError, match=message):
        quick_sweep(mixed_table(), tmp_path / "run", space=space)
    assert not (tmp_path / "run").exists()
