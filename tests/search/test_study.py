"""`run.study`, against the journal and under Optuna's own plots."""

from datetime import datetime

import optuna
import pytest
from optuna import visualization

import automl
from automl.leaderboard.ranking import TrialRecord
from automl.search.sampler import study_of
from scripts.harness import trials


@pytest.fixture(scope="module", params=["log_loss", "accuracy"])
def run(request, tmp_path_factory):
    space = {
        "linear": {},
        "lightgbm": {"num_leaves": [3, 5, 8], "learning_rate": [0.1, 0.3]},
    }
    options = {"folds": 2, "max_trials": 10, "workers": 1, "quiet": True, "space": space}
    out = tmp_path_factory.mktemp("study")
    return automl.sweep("penguins", "species", metric=request.param, out=out, **options)


def test_the_study_holds_the_journals_trials(run):
    study, journal = run.study, trials(run.path)
    assert len(study.trials) == len(journal) == 10
    for trial, line in zip(study.trials, journal, strict=True):
        own = {f"{line['family']}.{name}": value for name, value in line["params"].items()}
        assert trial.params == {"family": line["family"]} | own
        assert trial.duration.total_seconds() == pytest.approx(line["fit_seconds"], abs=1e-5)
    scores = [line["metrics"][run.info.metric] for line in journal if line["status"] == "ok"]
    assert study.best_value == (max if run.info.metric == "accuracy" else min)(scores)


def test_optunas_plots_draw_it(run):
    study, own = run.study, ["lightgbm.num_leaves", "lightgbm.learning_rate"]
    done = [trial for trial in study.trials if trial.value is not None]
    history = visualization.plot_optimization_history(study)
    assert list(history.data[0].y) == [trial.value for trial in done]
    assert len(visualization.plot_slice(study).data) > len(own)
    lines = visualization.plot_parallel_coordinate(study).select_traces({"mode": "lines"})
    assert len(list(lines)) == len(done)
    assert "family" in visualization.plot_param_importances(study).data[0].y
    assert set(visualization.plot_param_importances(study, params=own).data[0].y) == set(own)


def test_any_value_and_any_status_has_a_place():
    values = [None, [8, 8], {"a": 1}, "auto", 2, 0.5, float("inf")]
    statuses = ["ok", "ok", "ok", "ok", "pruned", "failed", "timed out"]
    records = [
        TrialRecord(
            f"own_{n}", "own", status, {"x": value, "rate": 10.0**-n}, fold_scores=[n], number=n
        )
        for n, (value, status) in enumerate(zip(values, statuses, strict=True), 1)
    ]
    study = study_of(records, True, datetime(2030, 1, 1))
    assert [each.state.name for each in study.trials[3:]] == ["COMPLETE", "PRUNED", "FAIL", "FAIL"]
    assert study.best_params == {"family": "own", "own.x": "auto", "own.rate": 1e-4}
    wanted = optuna.distributions.FloatDistribution(1e-7, 0.1, log=True)
    assert study.best_trial.distributions["own.rate"] == wanted
    assert len(visualization.plot_slice(study).data) == 3
