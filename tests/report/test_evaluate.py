import json

import numpy as np
import pandas as pd
import pytest

import automl
from automl.metrics import Truth
from automl.metrics.regression import mae
from automl.report.evaluation import evaluate
from automl.report.sample import Sample, bootstrap_intervals, resampled_scores


def test_the_textbook_confusion_matrix(command, tmp_path):
    random = np.random.default_rng(0)
    x = random.choice([-1, 1], 400) + random.normal(0, 0.1, 400)
    train = pd.DataFrame({"x": x, "y": (x > 0) ^ (random.random(400) < 0.1)})
    run = automl.sweep(
        train, "y", families="linear", max_trials=1, workers=1, quiet=True, out=tmp_path / "run"
    )
    cells = {(-1.0, False): 4218, (1.0, False): 295, (-1.0, True): 615, (1.0, True): 892}
    rows = [cell for cell, count in cells.items() for _ in range(count)]
    pd.DataFrame(rows, columns=["x", "y"]).to_csv(tmp_path / "test.csv", index=False)
    scores = json.loads(command("evaluate", run.path, tmp_path / "test.csv", "--format", "json"))
    expected = {"accuracy": 0.849, "precision": 0.751, "recall": 0.592, "f1": 0.662}
    assert {name: round(scores[name], 3) for name in expected} == expected

    accuracy = evaluate(run, tmp_path / "test.csv").table.loc["accuracy"]
    reach = 1.96 * np.sqrt(0.849 * 0.151 / 6020)
    assert [accuracy.lower, accuracy.upper] == pytest.approx(
        [0.849 - reach, 0.849 + reach], abs=2e-3
    )


@pytest.mark.parametrize(
    "task", ["binary", "multiclass", "regression", "forecasting", "clustering"]
)
def test_the_command_gives_the_models_own_scores_with_intervals(task, swept, command):
    run, test_file = swept(task)
    flat = json.loads(command("evaluate", run.path, test_file, "--format", "json"))
    assert flat == pytest.approx(run.model.evaluate(test_file), rel=1e-5)
    options = ["--format", "json", "--intervals", "--resamples", 60]
    bounded = json.loads(command("evaluate", run.path, test_file, *options))
    assert {name: row["score"] for name, row in bounded.items()} == flat
    assert all(row["lower"] <= row["upper"] for row in bounded.values())
    row = bounded[run.info.metric]
    assert row["lower"] < row["score"] < row["upper"]


def test_a_threshold_changes_the_scores(swept):
    run, test_file = swept("binary")
    assert evaluate(run, test_file, threshold=0, resamples=0).table.score["recall"] == 1


def test_a_comparison_is_paired(swept, command, hostile, tmp_path):
    run, test_file = swept("regression")
    worse = automl.sweep(
        run.folder.data_file,
        hostile["target"],
        drop=[hostile["kind"]],
        families="linear",
        max_trials=1,
        workers=1,
        quiet=True,
        out=tmp_path / "run",
    )
    row = evaluate(run, test_file, worse).table.loc["rmse"]
    assert row.other == pytest.approx(worse.model.evaluate(test_file)["rmse"])
    assert row.difference_lower < row.score - row.other < row.difference_upper < 0
    assert not evaluate(run, test_file, run).table.filter(like="difference").any(axis=None)
    assert "difference" in command("evaluate", run.path, test_file, "--against", worse.path)


def test_mistakes_are_named(swept, command, hostile, tmp_path):
    run, test_file = swept("binary")
    table = pd.read_csv(test_file)
    table.loc[3, hostile["target"]] = "perhaps"
    table.to_csv(tmp_path / "new.csv", index=False)
    assert "never saw: 'perhaps'" in command("evaluate", run.path, tmp_path / "new.csv", status=2)
    for other in ("regression", "multiclass"):
        against = ["--against", swept(other)[0].path]
        assert "cannot be compared" in command("evaluate", run.path, test_file, *against, status=2)
    before = test_file.read_bytes()
    assert ".html" in command("evaluate", run.path, test_file, "--out", test_file, status=2)
    assert test_file.read_bytes() == before


@pytest.mark.parametrize(("rows", "copies"), [(500, 1), (200_000, 1), (200, 10)])
def test_an_interval_is_as_wide_as_the_standard_error_says(rows, copies):
    """Also where resamples are smaller than the sample, and where rows come in groups."""
    errors = np.random.default_rng(0).exponential(size=rows)
    sample = Sample(
        Truth(np.repeat(errors, copies)),
        np.zeros((rows * copies, 1)),
        "",
        metrics={"mae": mae},
        units=np.repeat(np.arange(rows), copies) if copies > 1 else None,
    )
    bounds = bootstrap_intervals(resampled_scores(sample, 500, sample))[:, 0]
    reach = 1.96 * errors.std() / np.sqrt(rows)
    assert bounds - errors.mean() == pytest.approx([-reach, reach], rel=0.2)
