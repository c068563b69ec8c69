import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, log_loss, roc_auc_score, root_mean_squared_error

import automl
from automl.errors import DataError
from tests.tables import KINDS, mixed_table, quick_sweep


@pytest.fixture(scope="module", params=KINDS)
def swept(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    run = quick_sweep(mixed_table(request.param, rows=600), folder, max_trials=10)
    return request.param, run, mixed_table(request.param, rows=1000, seed=1)


def outputs(model, rows):
    return model.predict_proba(rows) if hasattr(model, "classes_") else model.predict(rows)


def test_a_row_alone_equals_that_row_in_a_batch_after_loading(swept):
    _, run, rows = swept
    batch, loaded = outputs(run.model, rows), automl.load(run.path / "model.automl")
    np.testing.assert_array_equal(outputs(loaded, rows[rows.columns[::-1]]), batch)
    for index in range(30):
        alone = outputs(loaded, rows.iloc[[index], ::-1])
        np.testing.assert_allclose(alone[0], batch[index], rtol=1e-9, atol=1e-12)


def test_odd_rows_are_scored_and_missing_columns_are_named(swept):
    _, run, rows = swept
    odd = rows.head(3).assign(colour=["mauve", None, "red"], x=[np.nan, np.inf, 1], extra="text")
    assert np.isfinite(outputs(run.model, odd)).all()
    assert run.model.predict_table(rows.head(0)).empty
    with pytest.raises(DataError, match=r"'x'.*'colour'"):
        run.model.predict(rows.drop(columns=["x", "colour"]))


def test_the_reported_score_is_that_of_the_out_of_fold_table_and_holds_on_new_rows(swept):
    kind, run, rows = swept
    classes = sorted(set(rows["y"]))

    def score(actual, table):
        if kind == "regression":
            return root_mean_squared_error(actual, table["prediction"])
        if kind == "binary":
            return roc_auc_score(actual, table["probability_yes"])
        return log_loss(actual, table[[f"probability_{label}" for label in classes]])

    table = pd.read_csv(run.path / "out_of_fold.csv")
    assert table["row"].tolist() == list(range(600))
    reported = run.leaderboard.query("selected")["score"].item()
    by_fold = [score(part["actual"], part) for _, part in table.groupby("fold")]
    assert np.mean(by_fold) == pytest.approx(reported, rel=0.03)
    on_new_rows = score(rows["y"], run.model.predict_table(rows))
    assert on_new_rows == pytest.approx(reported, rel=0.15)
    assert run.model.evaluate(rows)[run.info.metric] == pytest.approx(on_new_rows)


def test_the_leaderboard_ranks_every_family_and_three_ensembles(swept):
    kind, run, _ = swept
    table = run.leaderboard
    first = ["rank", "model", "family", "score", "score_std", "fit_seconds", "predict_ms"]
    assert list(table.columns[:7]) == first
    ranked = table[table["status"] == "ok"]
    assert ranked["score"].tolist() == sorted(ranked["score"], reverse=kind == "binary")
    assert ranked["family"].nunique() >= 11
    ensembles = ranked[ranked["family"] == "ensemble"]
    assert set(ensembles["model"]) == {"greedy_ensemble", "majority_vote", "weighted_vote"}
    assert [sum(members.values()) for members in ensembles["members"]] == pytest.approx([1] * 3)


def test_it_predicts_with_ray_and_optuna_blocked(swept):
    _, run, rows = swept
    rows.to_parquet(run.path / "rows.parquet")
    script = (
        "import sys; sys.modules.update(ray=None, optuna=None); import automl;"
        "print(automl.load('.').predict('rows.parquet')[0])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=run.path, text=True)
    assert printed.strip() == str(run.model.predict(rows)[0])


def test_intervals_cover_their_level(tmp_path):
    run = quick_sweep(mixed_table("regression", rows=1500), tmp_path)
    rows = mixed_table("regression", rows=3000, seed=1)
    for level in (50, 80, 95):
        table = run.model.predict_table(rows, level=level)
        covered = rows["y"].between(table["lower"], table["upper"]).mean()
        assert covered == pytest.approx(level / 100, abs=0.05)


def test_the_threshold_is_tuned_saved_and_can_be_set(tmp_path):
    table, rows = (mixed_table("regression", rows=2000, seed=seed) for seed in (0, 1))
    for each in (table, rows):
        each["y"] = each["y"] + np.random.default_rng(9).normal(0, 4, 2000) > 28
    model = quick_sweep(
        table, tmp_path / "tuned", metric="f1", families="linear", max_trials=1
    ).model
    assert model.threshold < 0.4
    halved = model.predict(rows, threshold=0.5)
    assert f1_score(rows["y"], automl.load(tmp_path / "tuned").predict(rows)) > f1_score(
        rows["y"], halved
    )
    model = quick_sweep(table, tmp_path / "set", threshold=0.3, max_trials=1).model
    np.testing.assert_array_equal(model.predict(rows), model.predict_proba(rows)[:, 1] >= 0.3)


def test_a_monotone_column_never_moves_the_prediction_the_other_way(tmp_path):
    table = mixed_table("regression")
    run = quick_sweep(table, tmp_path, monotone="x=down,z=up", max_trials=4)
    rows = table.iloc[[0] * 50]
    assert (np.diff(run.model.predict(rows.assign(x=np.linspace(-3, 3, 50)))) <= 1e-12).all()
    rising = np.diff(run.model.predict(rows.assign(z=np.linspace(0, 100, 50))))
    assert rising.min() >= -1e-12 < rising.max()
    assert "monotone" in run.leaderboard.set_index("model").loc["svm", "note"]


def test_a_batch_on_several_threads_equals_its_rows_in_small_pieces(tmp_path):
    model = quick_sweep(mixed_table("multiclass"), tmp_path, max_trials=6).model
    rows = mixed_table(rows=1001, seed=1)
    pieces = [model.predict_proba(rows[start : start + 100]) for start in range(0, 1001, 100)]
    np.testing.assert_allclose(model.predict_proba(rows), np.vstack(pieces), atol=1e-12)
