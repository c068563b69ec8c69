import json

import numpy as np
import pandas as pd

import automl
from automl.cli.main import run
from tests.series import sales


def test_sweep_then_future_then_predict_then_evaluate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = sales(days=147)
    table[table.date < "2023-05-22"].to_csv("sales.csv", index=False)
    actuals = table[table.date >= "2023-05-22"]
    actuals.to_csv("actuals.csv", index=False)
    sweep = (
        "sweep sales.csv --target units --horizon 7 --id-columns store --known-columns promo "
        "--families theta,regression,linear --max-trials 4 --workers 1 --test actuals.csv --out run"
    )
    assert run(sweep.split()) == 0
    assert "Known in advance: 'promo'" in capsys.readouterr().err
    scores = pd.read_csv("run/leaderboard.csv").groupby("family").score.min()
    assert scores["ensemble"] < scores["seasonal_naive"] / 2

    assert run(["predict", "run"]) == 2
    assert "automl future" in capsys.readouterr().err
    assert run(["future", "run", "--out", "future.csv"]) == 0
    pd.read_csv("future.csv").assign(promo=actuals.promo.tolist()).to_csv("future.csv", index=False)
    assert run(["predict", "run", "future.csv", "--out", "forecast.csv"]) == 0
    forecast = pd.read_csv("forecast.csv")
    error = np.abs(forecast.prediction - actuals.units.to_numpy()).mean()
    assert error < 1.5

    assert run(["evaluate", "run", "actuals.csv", "--format", "json"]) == 0
    np.testing.assert_allclose(json.loads(capsys.readouterr().out)["mae"], error)
    np.testing.assert_allclose(automl.load("run").predict(actuals).upper, forecast.upper)
