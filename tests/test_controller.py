import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss
from sklearn.svm import LinearSVC

import automl
from automl.errors import DataError, SearchError, SettingsError, StorageError
from tests.search.replay import SERIES, hourly
from tests.tables import mixed_table, quick_sweep


@pytest.mark.parametrize("labels", [(False, True), (-1, 1), ("<=50K", ">50K"), (0.5, 2.5)])
def test_labels_come_back_as_given(tmp_path, labels):
    table = mixed_table()
    table["y"] = np.where(table["y"] == "yes", labels[1], labels[0])
    quick_sweep(table, tmp_path, max_trials=1)
    model = automl.load(tmp_path)
    assert [(type(label), label) for label in model.classes_.tolist()] == [
        (type(label), label) for label in labels
    ]
    assert (model.predict(table) == table["y"]).mean() > 0.8


def test_rare_classes_neither_vanish_nor_crash(tmp_path):
    table = mixed_table()
    table.loc[:7, "y"] = ["one"] + ["two"] * 2 + ["five"] * 5
    run = quick_sweep(table, tmp_path, max_trials=11, folds=5)
    assert set(run.model.classes_) == {"no", "yes", "one", "two", "five"}
    assert run.model.predict_proba(table).shape == (300, 5)
    assert "failed" not in set(run.leaderboard["status"])


def test_any_column_name_works(tmp_path):
    names = ['a,"b": {c}', "$part", "größe [m²]", "prediction", "=1+1", 7]
    table = mixed_table().set_axis([*names, "y"], axis=1)
    quick_sweep(table, tmp_path)
    scored = automl.load(tmp_path).predict_table(table)
    assert (scored["prediction"] == table["y"]).mean() > 0.8
    assert scored["prediction_input"].tolist() == table["prediction"].tolist()


def test_a_noise_target_is_reported_at_chance(tmp_path):
    scores = []
    for seed in range(4):
        table = mixed_table(rows=400, seed=seed)
        table["y"] = np.random.default_rng(100 + seed).integers(0, 2, 400)
        run = quick_sweep(table, tmp_path / str(seed), max_trials=16, folds=5)
        scores.append(run.leaderboard.query("selected")["score"].item())
    assert np.mean(scores) == pytest.approx(0.5, abs=0.035)


def test_one_worker_repeats_exactly_and_a_seed_changes_it(tmp_path):
    def board(name, seed):
        options = {"max_trials": 20, "families": "linear,decision_tree,kernel_ridge,lightgbm"}
        run = quick_sweep(mixed_table(rows=150), tmp_path / name, seed=seed, **options)
        return run.leaderboard.drop(columns=["fit_seconds", "predict_ms"])

    first = board("first", 1)
    pd.testing.assert_frame_equal(first, board("second", 1), check_exact=True)
    assert not first["score"].equals(board("third", 2)["score"])


def test_the_trial_count_and_the_target_score_stop_the_search(tmp_path):
    counted = quick_sweep(mixed_table(), tmp_path / "counted", max_trials=2)
    assert sum(record.number > 0 for record in counted.records) == 2
    skipped = counted.leaderboard.query("status == 'skipped'")
    assert len(skipped) >= 7
    assert skipped["note"].str.contains("trial count").all()
    reached = quick_sweep(mixed_table(), tmp_path / "reached", max_trials=500, target_score=0.8)
    assert "target score" in reached.summary.stopped
    assert sum(record.number > 0 for record in reached.records) <= 2


def test_a_budget_too_short_for_anything_still_leaves_a_model(tmp_path):
    run = quick_sweep(mixed_table(), tmp_path, max_trials=None, time_budget=0.001)
    assert run.summary.stopped == "the time budget ran out"
    assert run.model.evaluate(mixed_table(seed=1))["roc_auc"] > 0.8


def test_a_model_that_was_cut_short_far_from_convergence_is_called_so(tmp_path):
    # Enough rows that the first stage outlasts the budget on any machine.
    cut = quick_sweep(
        mixed_table(rows=40_000), tmp_path / "cut", families="lightgbm", time_budget=0.001
    )
    note = cut.leaderboard.set_index("model")["note"]["lightgbm_1"]
    assert "far from convergence" in note
    assert "far from convergence: 'lightgbm_1', with 100% of" in cut.summary.notes[0]
    whole = quick_sweep(mixed_table(), tmp_path / "whole", families="lightgbm", max_trials=1)
    assert "convergence" not in " ".join([*whole.leaderboard["note"], *whole.summary.notes])


@pytest.mark.slow
@pytest.mark.parametrize("horizon", [336, 1000])
def test_a_long_horizon_is_searched_and_beats_seasonal_naive(tmp_path, horizon):
    table = hourly(20, 10_000)
    actual = table["y"].to_numpy().reshape(20, -1)
    history = table.groupby("id").head(-horizon)
    options = {"horizon": horizon, "time_budget": 30, "max_trials": 4, "folds": None}
    run = quick_sweep(history, tmp_path, **SERIES, **options)
    assert sum(record.number > 0 for record in run.records) > 1
    ours = run.model.predict().sort_values("id", key=lambda ids: ids.astype(int), kind="stable")
    last_day = actual[:, np.arange(horizon) % 24 - horizon - 24]
    errors = [
        f.ravel() - actual[:, -horizon:].ravel() for f in (ours["prediction"].values, last_day)
    ]
    assert np.abs(errors[0]).mean() < 0.9 * np.abs(errors[1]).mean()


def test_a_users_function_ranks_the_models(tmp_path):
    def brier_loss(y_true, y_proba):
        return brier_score_loss(y_true == "yes", y_proba)

    run = quick_sweep(mixed_table(), tmp_path / "run", metric=brier_loss)
    assert run.leaderboard["score"].dropna().is_monotonic_increasing
    baseline = run.leaderboard.query("family == 'baseline'")["score"].item()
    assert baseline == pytest.approx(0.25, abs=0.001)
    with pytest.raises(SettingsError, match="greater-is-better"):
        quick_sweep(mixed_table(), tmp_path / "unclear", metric=lambda a, b: 0)


def test_forward_folds_end_in_one_model_of_all_rows(tmp_path):
    table = mixed_table("regression").assign(day=pd.date_range("2020-01-01", periods=300))
    run = quick_sweep(table, tmp_path, time_column="day", test_fraction=0.1)
    assert [len(member.predictors) for member in run.model.ensemble.members] == [1] * len(
        run.model.ensemble.members
    )
    expected = run.model.evaluate(table.tail(30))["rmse"]
    assert run.test_scores["rmse"] == pytest.approx(expected)


def test_mistakes_name_their_cause(tmp_path):
    with pytest.raises(DataError, match="Did you mean 'colour'"):
        quick_sweep(mixed_table(), tmp_path / "a", target="color")
    with pytest.raises(DataError, match="only"):
        quick_sweep(mixed_table().assign(y="same"), tmp_path / "a")
    with pytest.raises(SettingsError, match="Did you mean 'roc_auc'"):
        quick_sweep(mixed_table(), tmp_path / "a", metric="roc_acu")
    with pytest.raises(SettingsError, match="Did you mean 'time_budget'"):
        quick_sweep(mixed_table(), tmp_path / "a", timebudget=3)
    with pytest.raises(SearchError, match=r"All trials failed.*'C' parameter"):
        quick_sweep(mixed_table(), tmp_path / "a", space={"bad": {"estimator": LinearSVC, "C": -1}})


def test_a_run_is_never_overwritten(tmp_path):
    quick_sweep(mixed_table(), tmp_path, max_trials=1)
    before = (tmp_path / "model.automl").read_bytes()
    with pytest.raises(StorageError, match="never overwritten"):
        quick_sweep(mixed_table(), tmp_path)
    assert (tmp_path / "model.automl").read_bytes() == before
