import html
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import auc, roc_auc_score

import automl
from automl.metrics.classification import ClassTruth
from automl.report.models import explained_share
from automl.report.sample import Sample
from automl.report.sweep import repeat_command
from automl.report.views.classification import curves


def test_the_curves_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    scores, weights = random.random(5000), random.exponential(size=5000)
    y = (random.random(5000) < scores**2).astype(int)

    def lines(truth):
        sample = Sample(truth, np.column_stack([1 - scores, scores]), "")
        return {chart.title: chart.traces[-1] for chart in curves(sample, {1: "yes"})}

    roc = lines(ClassTruth(y, weights))["ROC curve"]
    area = roc_auc_score(y, scores, sample_weight=weights)
    assert auc(roc["x"], roc["y"]) == pytest.approx(area, abs=1e-3)
    plain = lines(ClassTruth(y))
    observed, predicted = calibration_curve(y, scores, n_bins=10, strategy="uniform")
    assert plain["Calibration"]["x"] == pytest.approx(predicted, abs=1e-4)
    assert plain["Calibration"]["y"] == pytest.approx(observed, abs=1e-4)
    best = y[np.argsort(-scores)[:1000]]
    at_a_fifth = {name: np.interp(0.2, line["x"], line["y"]) for name, line in plain.items()}
    assert at_a_fifth["Lift"] == pytest.approx(best.mean() / y.mean(), abs=0.02)
    assert at_a_fifth["Cumulative gains"] == pytest.approx(best.sum() / y.sum(), abs=0.005)


def test_a_parameter_matters_if_it_goes_with_the_ranking():
    assert explained_share(list(np.linspace(0, 1, 30))) > 0.8
    assert explained_share(["a"] * 15 + [None] * 15) > 0.7
    assert explained_share([True, False] * 15) < 0.05
    assert explained_share([3] * 30) == 0


def test_the_command_repeats_the_run(command, tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(60, 3)), columns=["it's", "-b", "the $y"])
    options = {"drop": ["-b"], "types": {"it's": "number"}, "missing": [-9], "seed": 3, "folds": 2}
    options |= {"families": "linear", "max_trials": 9, "workers": 1, "quiet": True}
    run = automl.sweep(table, "the $y", test=table[:20], out=tmp_path / "a run", **options)
    command(*shlex.split(repeat_command(run))[1:], "--out", tmp_path / "again")
    again = automl.Run(tmp_path / "again")
    assert again.info.settings == run.info.settings and again.test_scores == run.test_scores


@pytest.mark.parametrize("target", [[0, 0, 0, 1], [1.5, 2.5, 2.5, 4e30], list("aabbcc")])
def test_a_tiny_table_gets_a_page(target, command, tmp_path):
    table = pd.DataFrame({"x": np.arange(len(target)) / 3, "y": target})
    options = {"families": "linear", "max_trials": 1, "workers": 1, "quiet": True}
    run = automl.sweep(table, "y", out=tmp_path / "run", **options)
    assert run.report.exists(), run.summary.notes
    table[:1].to_csv(tmp_path / "one.csv", index=False)
    command("evaluate", run.path, tmp_path / "one.csv", "--out", tmp_path / "one.html")
    for page in (run.report, tmp_path / "one.html"):
        charts = re.findall(r'<script type="application/json">(.*?)</script>', page.read_text())
        assert charts and all(map(json.loads, charts))


def test_a_series_can_be_asked_for(swept, command, hostile):
    run, smallest = swept("forecasting")[0], hostile["labels"][0]
    command("report", run.path, "--series", smallest)
    assert html.unescape(re.search("<option>(.*?) ", run.report.read_text())[1]) == smallest
    assert "no 'nobody'" in command("report", run.path, "--series", "nobody", status=2)


def test_a_page_imports_no_plotting_library(swept):
    script = (
        "import sys, automl.cli.main as cli; cli.run(['report', sys.argv[1]]);"
        "print(sys.modules.keys() & {'plotly', 'matplotlib', 'ray', 'optuna'})"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, swept("regression")[0].path])
    assert printed.decode().split()[-2:] == [str(swept("regression")[0].report), "set()"]


def test_only_a_regression_page_imports_statsmodels():
    script = (
        "import sys, automl.report.evaluation, automl.report.views.regression\n"
        "from automl.report.sweep import preload\n"
        "for task in ('classification', 'clustering', 'forecasting', 'regression'):\n"
        "    preload(task); print('statsmodels' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["False", "False", "False", "True"]


def test_the_example_notebook_runs_and_shows_its_run(tmp_path):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(Path(__file__).parents[2] / "examples" / "penguins.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output.get("data", {}).get("text/html", "") for output in outputs]
    assert any("Saved" in text and "<table" in text for text in shown)


def test_a_run_shows_its_path_as_text_in_jupyter(swept, tmp_path):
    (tmp_path / "<b>").symlink_to(swept("binary")[0].path)
    assert "&lt;b&gt;" in automl.Run(tmp_path / "<b>")._repr_html_()
