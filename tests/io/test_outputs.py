"""No command loses an input, leaves a mess behind, or needs UTF-8 to print."""

import gzip
import io
import json
import os
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import automl
from automl.files import atomic_path
from automl.io.write import write_table
from automl.storage.folder import RunFolder
from tests import customers as tables

AUTOML = [sys.executable, "-m", "automl"]


@pytest.fixture
def folder(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(runs("binary"), "run")
    shutil.copytree(runs("forecasting"), "sales")
    shutil.copy("run/model.automl", "m.automl")
    rows = tables.labelled("binary", 50, 1)
    rows.to_csv("t.csv", index=False)
    Path("parts").mkdir()
    rows.to_parquet("parts/0.parquet")
    with closing(sqlite3.connect("t.db")) as database:
        rows.to_sql("t", database)
    os.link("t.csv", "hard.csv")
    links = {"soft.csv": "t.csv", "t.html": "t.csv", "m.html": "m.automl", "latest": "run"}
    for link, target in (links | {"part.parquet": "parts/0.parquet"}).items():
        Path(link).symlink_to(target)
    return tmp_path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    "line",
    [
        "predict run t.csv --out t.csv",
        "predict run t.csv --out absent/../t.csv",
        "predict run t.csv --out soft.csv",
        "predict run soft.csv --out hard.csv",
        "predict run file://{}/t%2Ecsv --out t.csv",
        "predict run ~/t.csv --out t.csv",
        "predict run parts --out parts/new.parquet",
        "predict run parts --out part.parquet",
        "predict m.automl t.csv --out m.automl",
        "predict sales --history t.csv --out t.csv",
        "future sales --history t.csv --out t.csv",
        "profile t.csv --out t.html",
        "evaluate run t.csv --out t.html",
        "evaluate run t.csv --against m.automl --out m.html",
        "export m.automl --out m.automl",
        "export run --format onnx --data t.csv --out t.csv",
        "retrain m.automl t.csv --out m.automl",
        "retrain run parts --test t.csv --out hard.csv",
        "retrain run sqlite:///t.db --query SELECT --out t.db",
        "sweep parts --target y --max-trials 1 --out parts/run",
    ],
)
def test_an_input_is_never_replaced(folder, command, line):
    before = contents(folder)
    status, out, errors = command(*line.format(folder).split())
    assert (status, out) == (2, "") and "would change an input" in errors
    assert contents(folder) == before


def test_redirected_standard_input_is_an_input(folder, command, monkeypatch):
    with Path("t.csv").open() as rows:
        monkeypatch.setattr(sys, "stdin", rows)
        assert "would change an input" in command("predict", "run", "-", "--out", "t.csv")[2]
        assert command("predict", "run", "-", "--out", "run/scored.csv")[0] == 0
    assert len(pd.read_csv("run/scored.csv")) == 50


def test_a_runs_files_are_never_replaced_even_before_they_are_written(folder, command):
    run = RunFolder(Path("run"))
    own = {*run.path.rglob("*"), *(p for p in vars(run).values() if isinstance(p, Path))}
    model = automl.load("m.automl")
    run.report_file.unlink()
    before = contents(folder)
    for path in own - {run.path}:
        with pytest.raises(automl.AutoMLError, match="belongs to a run"):
            model.save(path)
    for line in [
        "predict m.automl t.csv --out latest/leaderboard.csv",
        "future sales --out run/trials/new.csv",
        "profile t.csv --out run/report.html",
        "evaluate m.automl t.csv --out run/report.html",
        "sweep t.csv --target y --max-trials 1 --out run/trials/inner",
    ]:
        assert "belongs to a run" in command(*line.split())[2]
    assert contents(folder) == before


def test_an_evaluations_page_spares_its_rows(folder):
    with pytest.raises(automl.AutoMLError, match="would change an input"):
        automl.evaluate("run", "t.csv", resamples=0).write_page("t.html")


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_replaced_file_keeps_its_mode_and_its_links(tmp_path, mode):
    (file := tmp_path / "file").write_text("old")
    file.chmod(mode)
    (link := tmp_path / "link").symlink_to("file")
    with atomic_path(link) as partial:
        partial.write_text("new")
        assert not stat.S_IMODE(partial.stat().st_mode) & ~mode
    assert link.is_symlink() and file.read_text() == "new"
    assert stat.S_IMODE(file.stat().st_mode) == mode


def test_folders_are_created_only_on_request_and_for_a_whole_file(tmp_path):
    table, out = pd.DataFrame({"a": [1]}), tmp_path / "a/b/t.csv"
    with pytest.raises(automl.AutoMLError, match="No such file"):
        write_table([table], out, parents=False)
    with pytest.raises(ZeroDivisionError), atomic_path(out):
        raise ZeroDivisionError
    assert not list(tmp_path.iterdir())
    write_table([table], out)
    (plain := tmp_path / "plain").touch()
    assert out.stat().st_mode == plain.stat().st_mode


def test_pipes_and_descriptors_are_written_to_and_not_replaced(folder, command):
    expected = command("predict", "run", "t.csv")[1]
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        assert command("predict", "run", "t.csv", "--out", "pipe")[0] == 0
        assert pipe.read() == expected
    assert "not a file" in command("export", "run", "--out", "pipe")[2]
    assert Path("pipe").is_fifo()
    with Path("log").open("a") as log:
        print("earlier", file=log, flush=True)
        assert command("predict", "run", "t.csv", "--out", f"/dev/fd/{log.fileno()}")[0] == 0
    assert Path("log").read_text() == f"earlier\n{expected}"


def run_with_room(size, line, **variables):
    """No file can grow beyond `size` bytes, as on a full disk."""
    import resource

    with Path("stdout").open("wb") as stdout:
        return subprocess.run(
            [*AUTOML, *line.split()],
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | variables,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        )


@pytest.mark.parametrize(
    ("line", "unbuffered"), [("predict run t.csv", "1"), ("leaderboard run", ""), ("--help", "")]
)
def test_a_full_standard_output_is_one_line(folder, line, unbuffered):
    done = run_with_room(300, line, PYTHONUNBUFFERED=unbuffered)
    assert done.returncode == 2
    assert done.stderr == "Cannot write to standard output: File too large.\n"


def test_a_full_disk_leaves_no_part_of_an_mlflow_folder(folder):
    automl.export_model("run", "small.automl", model="baseline")
    Path("stdout").touch()
    before = contents(folder)
    # The model fits, and the larger modules of the package do not.
    done = run_with_room(9000, "export small.automl --format mlflow --out new/model")
    assert (done.returncode, done.stderr) == (2, "Cannot write new/model: File too large.\n")
    assert contents(folder) == before


@pytest.mark.parametrize(
    "line", ["sweep - --target y --workers 1 --out new", "predict run - --out new/scored.csv"]
)
def test_sigterm_is_one_line_and_leaves_nothing(folder, line):
    (temporary := folder / "tmp").mkdir()
    before, environment = contents(folder), os.environ | {"TMPDIR": str(temporary)}
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*AUTOML, *line.split()], env=environment, **pipes) as process:
        process.stdin.write(gzip.compress(b"a,y\n"))
        process.stdin.flush()
        while not list(temporary.glob("*/*")):
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 143
        assert process.stderr.read() == b"Stopped by SIGTERM.\n"
    assert contents(folder) == before


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_narrow_encoding_loses_no_text(folder, encoding):
    def printed(line):
        environment = os.environ | {"PYTHONIOENCODING": encoding}
        return subprocess.check_output([*AUTOML, *line.split()], env=environment)

    pd.read_csv("t.csv").assign(город="Łódź").to_csv("東京.csv", index=False)
    shown = printed("profile 東京.csv").decode(encoding)
    assert r"\u6771\u4eac.csv: 50 rows" in shown and "@" in shown and r"\u2588" not in shown
    facts = json.loads(printed("profile 東京.csv --format json"))
    assert facts["columns"][-1]["name"] == "город"
    assert set(pd.read_csv(io.BytesIO(printed("predict run 東京.csv")))["город"]) == {"Łódź"}


def test_a_missing_openmp_names_its_cure(folder):
    Path("lightgbm.py").write_text("raise OSError('Library not loaded: @rpath/libomp.dylib')")
    done = subprocess.run([*AUTOML, "resume", "run"], capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.endswith("brew install libomp\n") and done.stderr.count("\n") == 1
