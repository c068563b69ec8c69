"""Members that are fitted again on finer folds."""

import time

import numpy as np
import pytest

import automl
from automl.leaderboard.ranking import TrialRecord
from automl.runtime import Clock
from automl.search import scheduler
from automl.search.family_state import FamilyState
from automl.search.space import built_in_space
from tests import customers as tables
from tests.families.test_contract import finished_trial
from tests.tables import mixed_table, task_of

FINER = {"finer_folds": True}


@pytest.mark.parametrize("options", [{}, {"group_column": "shop"}])
def test_each_row_is_predicted_by_the_model_that_left_it_and_its_group_out(options):
    table = mixed_table("regression").assign(shop=np.arange(300) % 60)
    task = task_of(table, **options)
    result, models = finished_trial(task, "regression", "nearest_neighbours", **FINER)
    assert len(models) == 2 * len(task.folds)

    finer, _ = task.validated_as(finer_folds=True)
    for index, (train, valid) in enumerate(finer.splits.fits):
        points = np.flatnonzero(task.left_out_by(len(models)) == index)
        rows = task.scored_rows[points]
        assert sorted(rows) == sorted(valid) and not set(rows) & set(train)
        assert set(rows) < set(task.splits.folds[index // 2])
        assert not (options and set(table["shop"][rows]) & set(table["shop"][train]))
        expected = models[index].predict(task.dataset.features.take(rows))
        np.testing.assert_allclose(result.predictions[points], expected)
    np.testing.assert_array_equal(finer.truth.values, table["y"][finer.scored_rows])


@pytest.mark.parametrize("options", [{"folds": 4}, {"fold_column": "count"}, {"time_column": "x"}])
def test_folds_that_the_user_set_stay_as_they_are(options):
    assert task_of(mixed_table(), **options).normalise(FINER) == {}


def promoted(task, fit_seconds, budget):
    state = FamilyState(built_in_space(type(task)).families["lightgbm"], task, 0, timed=True)
    params = task.normalise(state.space.complete({}))
    state.records = [
        TrialRecord("lightgbm_1", "lightgbm", params=params, fit_seconds=fit_seconds)
    ] * 8
    return scheduler.promoted(state.records[0], state, Clock(time.monotonic(), budget))


def test_more_time_buys_finer_folds_and_then_a_slower_rate():
    big = task_of(mixed_table(rows=12_000))
    assert promoted(big, 3, budget=30) is None
    finer, slower = promoted(big, 3, budget=60), promoted(big, 3, budget=300)
    assert finer["finer_folds"] and slower["finer_folds"]
    assert slower["learning_rate"] == finer["learning_rate"] / 2
    small = promoted(task_of(mixed_table()), 3, budget=300)
    assert small["learning_rate"] == finer["learning_rate"]


def test_a_forest_in_the_ensemble_gets_more_trees_while_there_is_time():
    task = task_of(mixed_table())
    state = FamilyState(built_in_space(type(task)).families["extra_trees"], task, 0, timed=True)
    params, counts = task.normalise(state.space.complete({})), []
    slow = TrialRecord("extra_trees_1", "extra_trees", params=params, fit_seconds=2)
    assert scheduler.promoted(slow, state, Clock(time.monotonic(), 30)) is None
    while params:
        counts.append(params["trees"])
        member = TrialRecord("extra_trees_1", "extra_trees", params=params, fit_seconds=0.2)
        params = scheduler.promoted(member, state, Clock(time.monotonic(), 30))
    assert counts == [40, 160, 640]


def test_backtests_have_no_finer_form():
    assert promoted(task_of(tables.sales(), **tables.FORECAST), 1, budget=300) is None


def test_a_model_with_both_kinds_of_member_is_explained_exported_and_retrained(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("automl.search.scheduler.PROMOTE_FROM_TRIALS", 0)
    monkeypatch.setattr("automl.search.scheduler.FAMILY_TRIALS", 1)
    table = mixed_table("regression", rows=600)
    options = {"families": "lightgbm,nearest_neighbours", "workers": 1, "quiet": True}
    run = automl.sweep(table, "y", out=tmp_path / "run", time_budget="1h", max_trials=8, **options)
    assert {len(member.predictors) for member in run.model.ensemble.members} == {8, 16}
    assert "Permutation importance" in automl.write_report(run).read_text()
    automl.export_model(run, tmp_path / "m.onnx")
    retrained = automl.retrain(run, mixed_table("regression", rows=600, seed=1)).model
    for model in (run.model, retrained):
        assert model.evaluate(mixed_table("regression", seed=2))["r2"] > 0.6
