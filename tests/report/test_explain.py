import math

import numpy as np
import pandas as pd
import pytest

import automl
from automl.report.explanations import explanations
from automl.report.sample import Request
from automl.storage.snapshot import restore_job

QUICK = {"workers": 1, "quiet": True, "max_trials": 1}


def explained(run):
    job = restore_job(run.folder, {})
    request = Request(run, job, None, math.inf)
    return explanations(request, job.task.metric.function, {0: "y"}, "prediction").blocks


def importance(chart):
    return dict(zip(chart.traces[0]["hovertext"], chart.traces[0]["x"], strict=True))


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression", "clustering"])
def test_contributions_add_up_alone_or_in_a_batch(task, swept, hostile):
    run, test_file = swept(task)
    model, rows = run.model, pd.read_csv(test_file).iloc[100:140]
    rows.iloc[0, :2] = [np.nan, "never seen"]
    shares = model.explain(rows)
    assert list(shares) == [hostile["number"], hostile["kind"], "noise", "base"]
    if task == "regression":
        expected = model.predict(rows)
    elif task == "clustering":
        expected = np.ones(len(rows))
    else:
        probabilities = model.predict_proba(rows)
        expected = probabilities[:, 1] if task == "binary" else probabilities.max(axis=1)
    assert shares.sum(axis=1).tolist() == pytest.approx(expected, abs=1e-5)
    pd.testing.assert_frame_equal(model.explain(rows.iloc[[7]]), shares.iloc[[7]], atol=1e-5)
    assert (
        task == "clustering"
        or shares.drop(columns="base").abs().mean().idxmax() == hostile["number"]
    )
    assert model.explain(rows.iloc[:0]).shape == (0, 4)


def test_each_kind_of_column_gets_its_own_effect(tmp_path):
    random, rows = np.random.default_rng(0), 600
    days, is_good = random.integers(300, size=rows), random.random(rows) < 0.5
    filler = [" ".join(random.choice(list("abcdefgh"), 6)) for _ in range(rows)]
    table = pd.DataFrame(
        {
            "base": random.uniform(-1, 1, rows),
            "when": pd.Timestamp("2024") + pd.to_timedelta(days, "D"),
            "note": np.char.add(np.where(is_good, "lovely work ", "broken part "), filler),
        }
    )
    effects = pd.DataFrame({"base": 4 * table.base, "when": days / 100, "note": 2.0 * is_good})
    table["y"] = effects.sum(axis=1) + random.normal(0, 0.1, rows)
    options = {"families": "linear", "types": "note=text", "folds": 2, "split": "random"}
    run = automl.sweep(table, "y", out=tmp_path / "run", **options, **QUICK)
    shares = run.model.explain(table[:100])
    assert list(shares) == ["base", "when", "note", "base_"]
    assert shares.sum(axis=1).tolist() == pytest.approx(run.model.predict(table[:100]), abs=1e-4)
    assert ((shares[list(effects)] - effects[:100]).std() < 0.2).all()

    bars, on_base, on_when = explained(run)
    assert next(iter(importance(bars))) == "base" and min(importance(bars).values()) > 0.5
    slope = np.polyfit(on_base.traces[0]["x"], on_base.traces[0]["y"], 1)[0]
    assert slope == pytest.approx(4, abs=0.3)
    assert on_when.traces[0]["x"][0].startswith("2024-01")


@pytest.mark.parametrize("options", [{}, {"time_column": "day"}], ids=["folds", "refitted"])
def test_memorised_noise_is_not_important(options, tmp_path):
    """On rows that a forest trained on, shuffling even a useless column does much harm."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(900, 3)), columns=["signal", "noise", "y"])
    table["y"] += table.signal
    if options:
        table["day"] = pd.date_range("2020", periods=900)
    space = {"families": {"extra_trees": {"min_samples_leaf": [1]}}}
    run = automl.sweep(table, "y", out=tmp_path / "run", space=space, folds=3, **options, **QUICK)
    shuffled = table.assign(noise=random.permutation(table.noise))
    assert run.model.evaluate(shuffled)["rmse"] - run.model.evaluate(table)["rmse"] > 0.15
    harm = importance(explained(run)[0])
    assert abs(harm["noise"]) < 0.06 and harm["signal"] > 0.3
