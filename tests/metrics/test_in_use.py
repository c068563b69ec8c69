"""The positive class, a user's own metric and the baseline, wherever a score is shown."""

import functools
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import automl
from automl.cli.main import run as command
from automl.errors import DataWarning
from automl.schema.target import Target
from automl.settings import ColumnOptions

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

QUICK = {"target": "y", "max_trials": 1, "workers": 1, "quiet": True, "families": "linear"}


def payments(rows=900, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["a", "b"])
    return table.assign(y=np.where(table["a"] + rng.normal(size=rows) > 1.6, "fraud", "legit"))


def missed_cost(true, predicted):
    return np.mean((true != predicted) * np.where(true == "fraud", 9, 1))


@pytest.mark.parametrize(
    ("common", "rare", "positive"),
    [
        ("legit", "fraud", "fraud"),
        ("benign", "malignant", "malignant"),
        ("M", "F", "F"),
        (2, 1, 1),
        (1, 2, 2),
        ("yes", "no", "yes"),
        ("positive", "negative", "positive"),
        ("oui", "no", "oui"),
        (1, 0, 1),
        (1, -1, 1),
        (True, False, True),
    ],
)
def test_the_positive_class_is_the_natural_one_or_else_the_rarer(common, rare, positive):
    table = pd.DataFrame({"y": [common] * 40 + [rare] * 10})
    target = Target.infer(table, ColumnOptions(target="y"))
    assert target.classes[target.positive] == positive


@pytest.mark.parametrize("positive", ["fraud", "legit"])
def test_scikit_learns_metrics_mean_what_they_do_there(tmp_path, positive):
    new = payments(seed=1)
    run = automl.sweep(payments(), positive_class=positive, out=tmp_path / "run", **QUICK)
    twins = {
        "roc_auc": metrics.roc_auc_score,
        "average_precision": metrics.average_precision_score,
        "f1": metrics.f1_score,
        "precision": functools.partial(metrics.precision_score, zero_division=0),
    }
    for name, function in twins.items():
        scores = automl.evaluate(run.model, new, metric=function, resamples=0).table["score"]
        assert scores[f"{name}_score"] == pytest.approx(scores[name])
    scores = automl.evaluate(run.model, new, metric=metrics.log_loss, resamples=0).table["score"]
    assert scores["log_loss"] == pytest.approx(run.model.evaluate(new)["log_loss"])


def test_your_own_metric_may_be_annotated_with_types_that_are_not_imported():
    def error_rate(actual: ArrayLike, predicted: ArrayLike):
        return np.mean(actual != predicted)

    options = QUICK | {"metric": error_rate, "greater_is_better": False}
    run = automl.sweep(payments(), test=(new := payments(seed=1)), **options)
    assert run.test_scores["error_rate"] == pytest.approx(np.mean(run.model.predict(new) != new.y))


@pytest.fixture
def costed(tmp_path, monkeypatch):
    import inspect

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "prices.py").write_text("import numpy as np\n" + inspect.getsource(missed_cost))
    payments(seed=1).to_csv("new.csv", index=False)
    return automl.sweep(payments(), metric="prices:missed_cost", test="new.csv", out="run", **QUICK)


def test_your_own_metric_is_scored_wherever_metrics_are(costed, capsys):
    new = payments(seed=1)
    cost = missed_cost(new["y"].to_numpy(), costed.model.predict(new))
    assert costed.test_scores["missed_cost"] == pytest.approx(cost)
    other = automl.sweep(payments(), out="other", **QUICK)
    table = automl.evaluate(other, new, against="run", trust=True).table
    assert table.loc["missed_cost", "other"] == pytest.approx(cost)
    assert table.loc["missed_cost", "difference_lower"] > 0

    capsys.readouterr()
    assert command(["evaluate", "run", "new.csv"]) == 0
    printed = capsys.readouterr()
    assert "missed_cost" not in printed.out
    assert "--trust" in printed.err

    again = automl.retrain("run", payments(seed=2), test=new, trust=True)
    assert again.comparison.set_index("metric").loc["missed_cost", "old"] == pytest.approx(cost)


def test_retraining_keeps_the_decision_rule(costed):
    assert costed.model.threshold < 0.3
    more_fraud = payments(4000, seed=2).sort_values("y").head(700)
    model = automl.retrain("run", more_fraud, metric="roc_auc").model
    assert model.threshold == costed.model.threshold
    assert model.classes_[model.target.positive] == "fraud"
    assert automl.retrain(model, payments(seed=3)).model.threshold == costed.model.threshold


def test_a_worse_model_does_not_win_by_training_on_the_test_rows(tmp_path):
    options = QUICK | {"families": "extra_trees"}
    live = automl.sweep(payments(3000), out=tmp_path / "run", **options)
    fresh = payments(700, seed=5)
    with pytest.raises(automl.AutoMLError, match="worse"):
        automl.retrain(live.model, fresh, test=fresh.tail(640), only_if_better=True)


@pytest.mark.parametrize(("metric", "best"), [("mae", np.median), ("rmse", np.mean)])
def test_the_baseline_suits_the_metric_and_stands_beside_test_scores(tmp_path, metric, best):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=801)})
    table["y"] = np.exp(table["x"] + rng.normal(size=801))
    train, test = table.iloc[:601], table.iloc[601:]
    run = automl.sweep(train, metric=metric, test=test, out=tmp_path / "run", **QUICK)
    expected = metrics.mean_absolute_error(test["y"], np.full(200, best(train["y"])))
    assert run.baseline_test_scores["mae"] == pytest.approx(expected)
    assert automl.evaluate(run, test).table.loc["mae", "baseline"] == pytest.approx(expected)


def test_python_warns_of_drift_as_the_command_does(tmp_path, capsys, recwarn):
    model = automl.sweep(payments(), out=tmp_path / "run", **QUICK).model
    model.predict(payments(seed=1))
    assert not [each for each in recwarn if each.category is DataWarning]
    shifted = payments(seed=1).assign(a=lambda table: table["a"] * 100)
    shifted.to_csv(tmp_path / "new.csv", index=False)
    capsys.readouterr()
    command(["predict", str(tmp_path / "run"), str(tmp_path / "new.csv")])
    said = capsys.readouterr().err
    for predict in (model.predict, model.predict_proba, model.predict_table):
        with pytest.warns(DataWarning, match="'a' is outside") as caught:
            predict(shifted)
        assert said == f"Warning: {caught[0].message}\n"
        assert caught[0].filename == __file__
