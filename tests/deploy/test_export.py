import json
import shutil
import subprocess
import sys
from importlib import metadata

import numpy as np
import pandas as pd
import pytest
from packaging.requirements import Requirement

import automl
from automl import export_model
from tests import customers as tables


def trial_of(run, family):
    return run.leaderboard.set_index("family").loc[family]


def test_the_winner_is_the_saved_model(runs, command, tmp_path):
    run, rows = runs("binary"), tables.customers(20, 1)[0]
    status, out, _ = command("export", run.path, "--out", tmp_path / "m.automl")
    assert status == 0 and run.summary.selected in out
    exported = automl.load(tmp_path / "m.automl")
    np.testing.assert_array_equal(exported.predict_proba(rows), run.model.predict_proba(rows))


def test_a_row_whose_models_were_deleted_is_fitted_again(runs, tmp_path):
    run = automl.Run(shutil.copytree(runs("regression"), tmp_path / "run"))
    row, rows = trial_of(run, "lightgbm"), tables.customers(20, 1)[0]
    export_model(run, tmp_path / "kept", model=row["model"])
    run.folder.delete_trial(row["model"])
    export_model(run, tmp_path / "again", model=row["model"])
    kept, again = automl.load(tmp_path / "kept"), automl.load(tmp_path / "again")
    assert again.metadata.score == pytest.approx(row["score"])
    np.testing.assert_allclose(again.predict(rows), kept.predict(rows))


def test_a_killed_run_gives_the_best_of_its_trials(runs, command, tmp_path):
    run = automl.Run(shutil.copytree(runs("binary"), tmp_path / "run"))
    run.folder.model_file.unlink()
    lines = run.folder.journal.path.read_text().splitlines()
    trials = [line for line in lines if json.loads(line)["event"] == "trial"][:3]
    run.folder.journal.path.write_text("\n".join([*trials, '{"event": "tri']))
    status, out, _ = command("export", run.path, "--out", tmp_path / "m")
    assert status == 0 and "has not finished" in out
    model = automl.load(tmp_path / "m")
    assert {m.name for m in model.ensemble.members} <= {
        json.loads(line)["model"] for line in trials
    }
    assert model.evaluate(tables.labelled("binary", 200, 1))["roc_auc"] > 0.85

    run.folder.journal.path.write_text(trials[0])  # only the baseline
    assert "No trial" in command("export", run.path, "--out", tmp_path / "m")[2]


def test_refit_gives_one_model_a_member_and_states_its_cost(runs, command, tmp_path):
    run = runs("multiclass")
    status, out, _ = command("export", run.path, "--refit", "--out", tmp_path / "m")
    model = automl.load(tmp_path / "m")
    assert status == 0 and "on all rows took" in out
    assert {len(member.predictors) for member in model.ensemble.members} == {1}
    assert (tmp_path / "m").stat().st_size < run.folder.model_file.stat().st_size
    assert model.evaluate(tables.labelled("multiclass", 200, 1))["accuracy"] > 0.7


def test_a_forecasting_row_is_fitted_on_the_whole_history(runs, tmp_path):
    run, future = runs("forecasting"), tables.split_sales(tables.sales())[1]
    export_model(run, tmp_path / "m", model=trial_of(run, "regression")["model"])
    forecast = automl.load(tmp_path / "m").predict(future.drop(columns="sold"))
    np.testing.assert_allclose(forecast["prediction"], future["sold"], atol=6)


def test_mistakes_are_named_and_lose_nothing(runs, command, tmp_path):
    run = runs("binary")
    before = run.folder.model_file.read_bytes()
    (tmp_path / "precious.txt").write_text("keep")
    for arguments, message in [
        (["--model", "weighted_vot", "--out", tmp_path / "m"], "Did you mean 'weighted_vote'"),
        (["--model", "baseline", "--out", run.folder.model_file], "never overwritten"),
        (["--format", "mlflow", "--out", tmp_path], "already exists"),
        (["--out", tmp_path], "not a file"),
        ([], "--out"),
    ]:
        status, _, errors = command("export", run.path, *arguments)
        assert status == 2 and message in errors
    assert run.folder.model_file.read_bytes() == before
    assert [file.name for file in tmp_path.iterdir()] == ["precious.txt"]


LOAD_IN_MLFLOW = """
import sys, mlflow.pyfunc, pandas
for folder in sys.argv[1:]:
    model = mlflow.pyfunc.load_model(f"{folder}/model")
    model.predict(pandas.read_csv(f"{folder}/rows.csv")).to_csv(f"{folder}/out.csv", index=False)
assert "/model/code/" in sys.modules["automl"].__file__ and "ray" not in sys.modules
"""


def test_mlflow_models_load_in_a_fresh_process(runs, tmp_path):
    future = tables.split_sales(tables.sales())[1].drop(columns="sold")
    cases = {"binary": tables.labelled("binary", 40, 1), "forecasting": future}
    for kind, rows in cases.items():
        export_model(runs(kind), tmp_path / kind / "model", format="mlflow")
        rows.to_csv(tmp_path / kind / "rows.csv", index=False)
    subprocess.run([sys.executable, "-c", LOAD_IN_MLFLOW, *cases], cwd=tmp_path, check=True)
    for kind, rows in cases.items():
        found = pd.read_csv(tmp_path / kind / "out.csv").iloc[:, -1]
        np.testing.assert_allclose(found, runs(kind).model.predict_table(rows).iloc[:, -1])
    description = (tmp_path / "binary/model/MLmodel").read_text()
    assert "probability_stays" in description and '"y"' not in description
    assert "automl" not in (tmp_path / "binary/model/requirements.txt").read_text()


def test_an_mlflow_folder_takes_nothing_of_the_users_and_its_pins_agree(
    runs, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in ("pyproject.toml", "uv.lock", ".python-version"):
        (tmp_path / name).write_text("private-index.example")
    export_model(runs("binary"), out := tmp_path / "model", format="mlflow")
    content = b"".join(file.read_bytes() for file in out.rglob("*") if file.is_file())
    for private in ("private-index.example", tmp_path.parent, automl.__path__[0], sys.prefix):
        assert str(private).encode() not in content
    pins = dict(line.split("==") for line in (out / "requirements.txt").read_text().split())
    assert {"mlflow-skinny", "pandas", "llvmlite"} <= pins.keys() and "mlflow" not in pins
    for name in pins:
        for needed in map(Requirement, metadata.requires(name) or ()):
            if needed.name in pins and (not needed.marker or needed.marker.evaluate({"extra": ""})):
                assert pins[needed.name] in needed.specifier, name


def test_trials_are_logged_to_mlflow(runs, command, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.chdir(tmp_path)  # where MLflow puts the artifacts
    run, uri = runs("binary"), f"sqlite:///{tmp_path}/tracking.db"
    assert command("export", run.path, "--format", "mlflow", "--tracking-uri", uri)[0] == 0
    client = MlflowClient(uri)
    logged = client.search_runs(client.get_experiment_by_name("automl").experiment_id)
    [parent] = [each for each in logged if "mlflow.parentRunId" not in each.data.tags]
    scores = {r.info.run_name: r.data.metrics["roc_auc"] for r in logged if r is not parent}
    assert scores == pytest.approx(run.leaderboard.set_index("model")["score"].dropna().to_dict())
    assert [file.path for file in client.list_artifacts(parent.info.run_id)] == ["model"]
