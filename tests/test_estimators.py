import numpy as np
import pytest
from sklearn.datasets import make_regression
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import automl
from automl import AutoMLClassifier, AutoMLRegressor
from automl.errors import StorageError
from tests import customers as tables

QUICK = {"max_trials": 1, "families": ["linear"], "folds": 2, "workers": 1}


@parametrize_with_checks([AutoMLClassifier(**QUICK), AutoMLRegressor(**QUICK)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_in_a_pipeline_under_cross_validation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = make_regression(150, 4, noise=1, random_state=0)
    pipeline = make_pipeline(StandardScaler(), AutoMLRegressor(**QUICK))
    assert cross_val_score(pipeline, x, y, cv=3).min() > 0.95
    assert not list(tmp_path.iterdir())


def test_a_raw_frame_is_taken_as_it_is_and_left_unchanged():
    table, targets = tables.customers()
    table = table.rename(columns={"age": "target"})
    before = table.copy()
    scores = cross_val_score(
        AutoMLClassifier(**QUICK), table, targets["binary"], scoring="roc_auc", cv=2
    )
    fitted = AutoMLClassifier(**QUICK).fit(table, targets["binary"], groups=np.arange(300) // 3)
    assert scores.min() > 0.9 and table.equals(before)
    assert "together" in fitted.model_.metadata.validation
    assert fitted.predict(table).tolist() == fitted.model_.predict(table).tolist()


@pytest.mark.parametrize("labels", [["Yes", "yes", "?"], [" b", "a", "c"], [3, 20, 100]])
def test_every_label_stays_a_class(labels):
    codes = np.arange(90) % 3
    x, y = (
        np.eye(3)[codes] + np.random.default_rng(0).normal(0, 0.05, (90, 3)),
        np.array(labels)[codes],
    )
    fitted = AutoMLClassifier(**QUICK).fit(x, y)
    assert fitted.predict(x).tolist() == y.tolist()
    assert fitted.classes_[fitted.predict_proba(x).argmax(axis=1)].tolist() == y.tolist()


def test_weights_count():
    x = np.random.default_rng(0).normal(size=(200, 2))
    y = np.arange(200) % 2 * 10.0
    fitted = AutoMLRegressor(**QUICK).fit(x, y, sample_weight=np.where(y > 0, 9, 1))
    assert fitted.predict(x).mean() == pytest.approx(9, abs=0.3)


def test_an_own_estimator_joins_a_sweep_and_needs_trust(tmp_path):
    table = tables.labelled("binary").assign(w=np.arange(300) % 3 + 1)
    own = make_pipeline(StandardScaler(), LogisticRegression())
    space = {"mine": {"estimator": own, "logisticregression__C": [0.1, 1.0]}}
    options = {"weight_column": "w", "folds": 2, "max_trials": 2, "workers": 1, "quiet": True}
    run = automl.sweep(table, "y", out=tmp_path, space=space, **options)
    assert run.leaderboard.query("family == 'mine'")["score"].gt(0.9).sum() == 2
    with pytest.raises(StorageError, match="trust"):
        automl.load(tmp_path)
    assert automl.load(tmp_path, trust=True).evaluate(table)["roc_auc"] > 0.9
    new = tables.labelled("binary", 200, 1).assign(w=1)
    assert automl.retrain(run, new, trust=True, workers=1).model.evaluate(table)["roc_auc"] > 0.9


def test_findings_are_warnings_and_nothing_is_printed(capfd):
    table, targets = tables.customers()
    with pytest.warns(UserWarning, match=r"Guardrail \(leakage\).*refund"):
        AutoMLRegressor(**QUICK).fit(
            table.assign(refund=targets["regression"]), targets["regression"]
        )
    assert capfd.readouterr() == ("", "")
