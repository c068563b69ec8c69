import json
import shlex
import time

import pandas as pd
import pytest

from benchmarks import compare, summary
from benchmarks.runs import Run
from benchmarks.systems import Entrant


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def run_compare(suite_folder, cache):
    return lambda *flags: compare.main([str(suite_folder), "--cache", str(cache), *flags])


def store(cache, case, label, error, **figures):
    """Cache a run whose every prediction is off by `error`."""
    run = Run(cache, case, Entrant.parse(label))
    run.folder.mkdir(parents=True)
    actuals = case.tables[1]
    predictions = actuals.filter(["id", "time"]).assign(prediction=actuals["y"] + error)
    predictions.to_parquet(run.folder / "predictions.parquet")
    usual = {"fit_seconds": 5, "predict_seconds": 1, "model_bytes": 1, "version": "1", "budget": 60}
    (run.folder / "figures.json").write_text(json.dumps(usual | figures))
    return run


def test_rolling_windows_step_back_and_train_only_on_the_past(data_sets):
    cases = data_sets["lone"].cases()
    assert [len(case.tables[0]) for case in cases] == [36, 32, 28, 24, 20]
    for case in cases:
        train, test = case.tables
        assert list(test["time"]) == list(pd.date_range(train["time"].max(), periods=5)[1:])


def test_a_run_is_timed_inside_the_wrapper_cached_and_redone(
    run_compare, data_sets, cache, tmp_path, capsys
):
    calls = tmp_path / "calls"
    wrap = shlex.join(["sh", "-c", f'echo >> {shlex.quote(str(calls))}; sleep 3; exec "$@"', "sh"])
    flags = ("--sets", "panel", "--systems", "seasonal-naive")
    run = Run(cache, data_sets["panel"].cases()[0], Entrant("seasonal-naive"))
    start = time.perf_counter()
    assert run_compare(*flags, "--wrap", wrap) == 0
    assert run.figures()["fit_seconds"] < time.perf_counter() - start - 3
    # On a straight line, repeating a season of 2 misses by 1, 1, 2 and 2 seasonal differences.
    assert "| panel | 1.5 |" in capsys.readouterr().out
    assert "seasonal-naive" in (cache / "report" / "forecasts.svg").read_text()

    assert run_compare(*flags, "--wrap", wrap) == 0
    assert calls.read_text() == "\n"

    assert run_compare(*flags, "--redo", "seasonal-naive", "--wrap", "false") == 1
    assert not run.done


def test_changed_data_does_not_find_old_results(run_compare, data_sets, cache):
    data = data_sets["regression"]
    store(cache, data.cases()[0], "flaml@60", 1)
    assert run_compare("--report-only") == 0
    pd.read_parquet(data.test).head(50).to_parquet(data.test)
    with pytest.raises(SystemExit):
        run_compare("--report-only")


def test_ratios_are_geometric_means_over_sets_with_windows_averaged(data_sets, cache):
    errors = {"automl@30": (1, 9), "autogluon-timeseries@60": (4, 6), "seasonal-naive": (8, 3)}
    runs = [
        store(cache, case, label, error * (1 + case.window))
        for label, per_set in errors.items()
        for name, error in zip(("panel", "lone"), per_set, strict=True)
        for case in data_sets[name].cases()
    ]
    table = summary.standings(summary.results_of(runs)).set_index("against")
    assert table.loc["autogluon-timeseries@60", "loss ratio"] == pytest.approx((9 / 24) ** 0.5)
    best = table.loc["best peer"]
    assert best["loss ratio"] == pytest.approx((1 / 4 * 9 / 3) ** 0.5)
    assert (best["wins"], best["losses"], best["worst set"]) == (1, 1, "lone")

    (runs[1].folder / "figures.json").unlink()
    assert set(summary.standings(summary.results_of(runs))["sets"]) == {1}


def test_report_shows_overrun_optimism_failure_and_a_loss_to_lightgbm(
    run_compare, data_sets, cache, capsys
):
    (case,) = data_sets["regression"].cases()
    store(cache, case, "automl@30", 3, budget=30, fit_seconds=31.5, reported_score=2)
    store(cache, case, "lightgbm", 1, budget=None)
    failed = Run(cache, case, Entrant("flaml", "60"))
    failed.folder.mkdir()
    failed.log.write_text("Traceback")
    run_compare("--report-only")
    text = capsys.readouterr().out
    assert "| automl@30 | 1 | 31.5 | 1.5 | 1 |" in text
    assert "| geometric mean | 1.5 |" in text
    assert "| regression | 0 | flaml@60 |" in text
    assert "| regression | automl@30 | 2 | 2 | worse |" in text


def test_peer_budget_is_the_time_the_peer_took_on_that_window(data_sets, cache):
    first, second, *_ = data_sets["lone"].cases()
    store(cache, first, "autogluon-timeseries@60", 1, fit_seconds=12.34)
    assert compare.budget_of(Run(cache, first, Entrant.parse("automl@peer"))) == 12.3
    assert not compare.complete(Run(cache, second, Entrant.parse("automl@peer")), wrap=[])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--sets", "pannel"], "Unknown set 'pannel'"),
        (["--systems", "flaml"], "needs a budget"),
        (["--systems", "lightgbm@5"], "takes no budget"),
        (["--systems", "h2o@5"], "Unknown system"),
        (["--systems", "seasonal-naive", "--redo", "automl"], "not among the systems"),
    ],
)
def test_mistakes_are_named_before_anything_runs(run_compare, cache, capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        run_compare(*flags)
    assert message in capsys.readouterr().err
    assert not cache.exists()
