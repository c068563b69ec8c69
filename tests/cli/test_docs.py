"""Runs the commands that the docs show, on made-up files and with two trials a sweep."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from automl.cli.main import parse, run
from tests.tables import mixed_table, quick_sweep

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "datasets/README.md", *sorted(ROOT.glob("docs/*.md"))]
_IN_BLOCK = re.compile(r"^ *(automl [a-z]+ .*?)(?: &&?)?$", re.MULTILINE)
_IN_TABLE = re.compile(r"^\|[^|]*\|[^`]*`(automl [a-z]+ \S+ --[^`]*)`", re.MULTILINE)


def commands_in(page):
    text = page.read_text()
    lines = _IN_TABLE.findall(text) + _IN_BLOCK.findall(text)
    return [shlex.split(line, comments=True)[1:] for line in lines]


def quick(arguments):
    """The same command, short and on this machine."""
    for flag in ("--time-budget", "--max-trials", "--address"):
        if flag in arguments:
            del arguments[arguments.index(flag) : arguments.index(flag) + 2]
    if arguments[0] in ("sweep", "resume"):
        arguments += ["--max-trials", "2", "--workers", "1"]
    return [argument.replace("/data/", "") for argument in arguments]


def health_of(arguments):
    command = [sys.executable, "-m", "automl", *arguments, "--port", "0"]
    environment = os.environ | {"AUTOML_API_KEY": "key"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stderr.readline().rpartition(":")[2])
            with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
                connection.request("GET", "/health")
                return json.load(connection.getresponse())["status"]
        finally:
            server.terminate()


def sales(days):
    random = np.random.default_rng(0)
    keys = pd.MultiIndex.from_product(
        [pd.date_range("2024-01-01", periods=140)[days], ["north", "south"], ["tea", "jam"]],
        names=["date", "store", "item"],
    ).to_frame(index=False)
    return keys.assign(units=random.poisson(20, len(keys)))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    random = np.random.default_rng(0)
    names = ["adult-census-income", "june", "rows", "new", "test"]
    tables = {
        name: mixed_table(seed=n).rename(columns={"y": "income"}) for n, name in enumerate(names)
    }
    # Enough rows that retraining on them is sure to be better.
    for seed, name in enumerate(["all-rows", "recent"], start=10):
        tables[name] = mixed_table(rows=5000, seed=seed).rename(columns={"y": "income"})
    tables["automobile-price"] = mixed_table("regression").rename(columns={"y": "price"})
    days = pd.date_range("2011-01-01", periods=200)
    tables["daily-bike-share"] = pd.DataFrame(
        {"instant": range(200), "dteday": days, "rentals": random.poisson(500, 200)}
    )
    words = [f"word{n}" for n in range(99)]
    labels = random.choice([0, 2, 4], 200)
    tweets = {f"no_importa{end}": range(200) for end in ("", "_1", "_2", "_3")}
    texts = [" ".join([*random.choice(words, 6), f"mood{label}"]) for label in labels]
    tables["tweets"] = pd.DataFrame(tweets | {"label": labels, "text": texts})
    tables["sales"] = sales(slice(120)).assign(churn=random.integers(0, 2, 480))
    tables["latest"] = sales(slice(125)).assign(churn=random.integers(0, 2, 500))
    tables["actuals"] = sales(slice(120, 134))
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    quick_sweep(tables["adult-census-income"], folder / "RUN", target="income")
    shutil.copy(folder / "RUN/model.automl", folder / "live.automl")
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands_in(page)], ids=lambda p: p.name
)
def test_commands_run(page, files, tmp_path, monkeypatch, capfd):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for arguments in commands_in(page):
        parsed = parse(arguments)
        if arguments[0] == "serve":
            assert health_of(arguments) == "ok"
            continue
        if arguments[0] == "sweep":
            shutil.rmtree(quick([str(getattr(parsed, "out", "new"))])[0], ignore_errors=True)
        for name in arguments:
            if arguments[0] == "evaluate" and name.startswith("runs/") and not Path(name).exists():
                shutil.copytree("RUN", name)
        assert run(quick(arguments)) == 0, (arguments, capfd.readouterr().err)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
