import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from automl import export_model
from tests import customers as tables


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """A file that is read in several pieces."""
    monkeypatch.setattr("automl.model.interface.CHUNK_ROWS", 70)
    tables.customers(300, 3)[0].to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


@pytest.mark.parametrize("kind", ["multiclass", "regression"])
def test_pieces_give_what_the_whole_table_gives(runs, command, rows, kind):
    status, out, _ = command("predict", runs(kind).path, rows)
    whole = runs(kind).model.predict_table(pd.read_csv(rows))
    assert status == 0
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(out)), whole)


def test_a_late_failure_leaves_the_old_output(runs, command, rows, tmp_path):
    rows.write_text(rows.read_text() + "old,1,1,Yes,a,b\n")
    (out := tmp_path / "out.csv").write_text("earlier")
    status, _, errors = command("predict", runs("binary").path, rows, "--out", out)
    assert status == 2 and "to 301" in errors and "'old'" in errors
    assert out.read_text() == "earlier"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["out.csv", "rows.csv"]


def test_drift_is_reported_once(runs, command, rows):
    pd.read_csv(rows).assign(town="elsewhere").to_csv(rows, index=False)
    assert command("predict", runs("binary").path, rows)[2].count("'town'") == 1


def test_explain_adds_a_column_for_each_input(runs, command, rows):
    pd.read_csv(rows)[:5].assign(contribution_age="mine").to_csv(rows, index=False)
    out = pd.read_csv(
        io.StringIO(command("predict", runs("regression").path, rows, "--explain")[1])
    )
    expected = runs("regression").model.explain(rows)
    np.testing.assert_allclose(out[[f"contribution_{name}" for name in expected]], expected)
    assert set(out["contribution_age_input"]) == {"mine"}


def test_a_forecast_is_not_cut_into_pieces(runs, command, rows, monkeypatch):
    monkeypatch.setattr("automl.model.interface.CHUNK_ROWS", 2)
    future = tables.split_sales(tables.sales())[1].drop(columns="sold")
    future.to_csv(rows, index=False)
    run = runs("forecasting")
    out = pd.read_csv(io.StringIO(command("predict", run.path, rows)[1]))
    np.testing.assert_allclose(out["prediction"], run.model.predict(future)["prediction"])
    assert command("predict", run.path, rows, "--explain")[0] == 2


def test_predicting_imports_no_search_library(runs, rows, tmp_path):
    export_model(runs("binary"), tmp_path / "m", model="weighted_vote")
    script = (
        "import sys; from automl.cli.main import run; assert run(sys.argv[1:]) == 0;"
        "assert not {'ray', 'optuna', 'sklearn'} & sys.modules.keys()"
    )
    arguments = ["predict", tmp_path / "m", rows, "--out", tmp_path / "out.csv"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)


def test_a_client_address_is_refused(runs, command, rows):
    status, _, errors = command("predict", runs("binary").path, rows, "--address", "ray://a:1")
    assert status == 2 and "host:port" in errors


ON_RAY = """
import os, pathlib, sys, tempfile
with tempfile.TemporaryDirectory(dir="/tmp") as folder:
    # This file keeps Ray from asking cloud metadata addresses where it runs.
    pathlib.Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(HOME=folder, RAY_TMPDIR=folder, RAY_USAGE_STATS_ENABLED="0")
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray
    from automl.cli.main import run
    from automl.model import interface as scoring
    scoring.CHUNK_ROWS = 70
    ray.init("local", num_cpus=1, include_dashboard=False, object_store_memory=10**8)
    address = ray.get_runtime_context().gcs_address
    for data in sys.argv[2:]:
        print(run(["predict", sys.argv[1], data, "--address", address, "--out", f"{data}.txt"]))
    ray.shutdown()
"""


def test_ray_gives_the_same_file_and_the_same_errors(runs, command, rows, tmp_path):
    path = runs("regression").path
    local = pd.read_csv(io.StringIO(command("predict", path, rows)[1]))
    (bad := tmp_path / "bad.csv").write_text(rows.read_text() + "old,1,1,Yes,a,b\n")
    done = subprocess.run(
        [sys.executable, "-c", ON_RAY, path, rows, bad], capture_output=True, text=True
    )
    assert done.stdout.split() == ["0", "2"], done.stderr
    assert "'old'" in done.stderr and "Traceback" not in done.stderr
    pd.testing.assert_frame_equal(pd.read_csv(f"{rows}.txt"), local)
