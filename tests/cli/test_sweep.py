import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from automl.cli.main import run
from tests.tables import mixed_table

ROOT = Path(__file__).parents[2]


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def call(line):
        status = run(line.split())
        return status, *capfd.readouterr()

    return call


def test_sweep_leaderboard_predict_and_evaluate(command):
    mixed_table().to_csv("train.csv", index=False)
    mixed_table(seed=1).to_csv("new.csv", index=False)
    Path("sweep.toml").write_text('target = "y"\nmax-trials = 9\nworkers = 1\nfolds = 3\n')
    status, out, err = command("sweep train.csv --config sweep.toml --max-trials 2 --out run")
    assert status == 0
    assert "Task: classification (binary)" in err
    assert "Stopped after 2 trials" in out

    rows = json.loads(command("leaderboard run --format json")[1])
    as_csv = pd.read_csv(io.StringIO(command("leaderboard run --format csv")[1]))
    assert as_csv["model"].tolist() == [row["model"] for row in rows]
    assert as_csv.equals(pd.read_csv("run/leaderboard.csv"))
    assert sum(row["selected"] for row in rows) == 1
    assert "tied_with_leader" in command("leaderboard run --by-family --details")[1]

    lines = command("predict run new.csv")[1].splitlines()
    given = Path("new.csv").read_text().splitlines()
    assert lines[0] == given[0] + ",prediction,probability_no,probability_yes"
    assert [line.rsplit(",", 3)[0] for line in lines] == given
    scored = pd.read_csv(io.StringIO("\n".join(lines)))
    scores = json.loads(command("evaluate run new.csv --format json")[1])
    assert scores["accuracy"] == pytest.approx((scored["y"] == scored["prediction"]).mean())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sweep penguins --target speces", "Did you mean 'species'?"),
        ("sweep penguins", "--target"),
        ("sweep empty.csv --target y", "empty"),
        ("sweep penguins --target species --time-budget soon", "5m or 2h"),
        ("sweep penguins --target species --families forest", "random_forest"),
        ("sweep penguins --target species --threshold 0.3", "needs two classes"),
        ("leaderboard nowhere", "not a run folder"),
        ("predict empty.csv penguins", "not an automl file"),
    ],
)
def test_a_mistake_is_a_short_message_and_status_2(command, line, message):
    Path("empty.csv").touch()
    status, out, err = command(line)
    assert (status, out) == (2, "")
    assert message in err
    assert len(err.splitlines()) <= 2
    assert not Path("automl-runs").exists()


def test_help_imports_no_heavy_library():
    script = "import sys; sys.modules.update(numpy=None, pandas=None); import automl.__main__"
    for arguments, shown in [(["--help"], "leaderboard"), (["sweep", "--help"], "--time-budget")]:
        assert shown in subprocess.check_output(
            [sys.executable, "-c", script, *arguments], text=True
        )


def test_a_built_wheel_carries_its_data_and_sweeps(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    site = tmp_path / "site"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"automl"}
    script = (
        "import automl; print(automl.__file__);"
        "automl.sweep('penguins', 'species', max_trials=1, workers=1, out='run')"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=site, text=True)
    assert Path(printed.strip()).is_relative_to(site)
    assert (site / "run" / "model.automl").exists()
