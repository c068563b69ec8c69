"""A model stores what it would otherwise take from outside when it predicts."""

import pandas as pd
import pytest

import automl
from tests import customers as tables

HISTORY, FUTURE = tables.split_sales(tables.sales(52))  # 19 February is a holiday in the US
QUICK = tables.FORECAST | {"folds": 2, "max_trials": 1, "workers": 1, "quiet": True}


def test_a_forecaster_needs_no_holiday_calendar(tmp_path, monkeypatch):
    history = HISTORY.assign(
        sold=HISTORY["sold"] + 40 * HISTORY["day"].isin(["2024-01-01", "2024-01-15"])
    )
    run = automl.sweep(history, out=tmp_path, holidays="US", families="regression", **QUICK)
    assert {"2024-02-19", "2034-07-04"} <= set(run.model.layout.holiday_dates)
    before = run.model.predict(FUTURE.drop(columns="sold"))
    monkeypatch.setattr("holidays.country_holidays", None)
    pd.testing.assert_frame_equal(automl.load(run).predict(FUTURE.drop(columns="sold")), before)


def test_a_pretrained_member_names_the_commit_of_its_weights(tmp_path):
    pytest.importorskip("chronos")
    run = automl.sweep(HISTORY, out=tmp_path / "run", space={"chronos": {"size": "tiny"}}, **QUICK)
    automl.export_model(run, tmp_path / "m", model="chronos_1")
    model = automl.load(tmp_path / "m")
    [member] = model.ensemble.members[0].predictors
    assert len(member.revision) == 40
    member.revision = "refs/pr/1"
    with pytest.raises(automl.AutoMLError, match="is not a commit"):
        model.self_test()
