import numpy as np
import pytest

import automl
from automl.errors import DataError, SearchError
from tests import customers as tables


def shifted(rows, seed):
    table = tables.labelled("regression", rows, seed)
    return table.assign(y=5 * table["y"] + 1e5)


def hyperparameters(model):
    return [(member.name, member.weight, member.params) for member in model.ensemble.members]


def test_the_same_members_learn_the_new_data(runs, command, tmp_path):
    run, new, test = runs("regression"), tmp_path / "new.csv", shifted(400, 2)
    shifted(400, 1).assign(extra=np.arange(400) % 7).to_csv(new, sep=";", index=False)
    test.to_csv(tmp_path / "test.csv", index=False)
    arguments = ["--test", tmp_path / "test.csv", "--out", tmp_path / "m", "--workers", 1]
    status, out, _ = command("retrain", run.path, new, *arguments)
    assert status == 0 and "The new model is better" in out
    model = automl.load(tmp_path / "m")
    assert hyperparameters(model) == hyperparameters(run.model)
    assert model.encoder.schema.names == run.model.encoder.schema.names
    old_error, new_error = (
        np.sqrt(np.mean((m.predict(test) - test["y"]) ** 2)) for m in (run.model, model)
    )
    [line] = [line for line in out.splitlines() if line.startswith("rmse ")]
    shown = [float(cell.replace(",", "")) for cell in line.split()[1:3]]
    assert shown == pytest.approx([old_error, new_error], rel=1e-3)
    assert new_error < old_error / 3
    assert 0.7 < model.evaluate(test)["coverage"] < 0.95  # the old intervals would be too narrow


def test_a_worse_model_can_be_held_back(runs, tmp_path):
    noise = tables.labelled("binary", 200, 1).assign(y=tables.labelled("binary", 200, 2)["y"])
    options = {"test": tables.labelled("binary", 200, 3), "only_if_better": True, "workers": 1}
    with pytest.raises(SearchError, match="worse"):
        automl.retrain(runs("binary"), noise, out=tmp_path / "m", **options)
    assert not (tmp_path / "m").exists()


def test_a_new_class_is_learnt(runs):
    table = tables.labelled("multiclass", 300, 1)
    table.loc[table["age"] > 26, "y"] = 30
    result = automl.retrain(runs("multiclass").model, table, test=table.tail(100), workers=1)
    assert result.model.classes_.tolist() == [0, 10, 20, 30]
    assert result.comparison["old"].isna().all()
    assert any("old model cannot score" in note for note in result.notes)


def test_an_absent_column_is_named(runs):
    with pytest.raises(DataError, match="'debt'"):
        automl.retrain(runs("binary"), tables.labelled("binary").drop(columns="debt"))


def test_a_forecaster_moves_on_to_the_new_history(runs):
    history, test = tables.split_sales(tables.sales(100))
    result = automl.retrain(runs("forecasting"), history, test=test, workers=1)
    forecast = result.model.predict(test.drop(columns="sold"))
    assert forecast["day"].dt.strftime("%Y-%m-%d").tolist() == test["day"].tolist()
    errors = result.comparison.set_index("metric").loc["mae"]
    assert errors["new"] == pytest.approx(
        np.abs(forecast["prediction"] - test["sold"].to_numpy()).mean()
    )
    assert errors["old"] < 6


def test_a_clustering_is_fitted_again(runs):
    old, table = runs("clustering").model, tables.customers(200, 4)[0]
    new = automl.retrain(old, table, test=table, workers=1).model
    assert hyperparameters(new) == hyperparameters(old)
    assert sum(new.summary["points"]) == 200
