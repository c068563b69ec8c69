import os

import numpy as np
import pandas as pd
import pytest
from llvmlite import binding

import automl
from automl.cli import main
from automl.compiled.jit import processor
from automl.io.read import read_table
from automl.settings import ColumnOptions, ReadOptions
from automl.tasks.dataset import prepare
from tests import customers as tables

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
QUICK = {"workers": 1, "quiet": True}


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """`runs(kind)` is a finished run, swept when it is first asked for. Leave it unchanged."""
    folder, made = tmp_path_factory.mktemp("runs"), {}

    def run(kind):
        if kind not in made:
            if kind == "forecasting":
                table = tables.split_sales(tables.sales())[0]
                options = tables.FORECAST | {"families": ["theta", "regression"], "max_trials": 2}
            elif kind == "clustering":
                table, options = tables.customers()[0], {"task": kind, "max_trials": 2}
            else:
                table = tables.labelled(kind)
                options = {"target": "y", "space": tables.SMALL, "folds": 2, "max_trials": 7}
            made[kind] = automl.sweep(table, out=folder / kind, **QUICK, **options)
        return made[kind]

    return run


@pytest.fixture
def command(capfd):
    """Runs a command line in this process; gives its status, output and errors."""

    def run(*arguments):
        capfd.readouterr()
        status = main.run([str(argument) for argument in arguments])
        return status, *capfd.readouterr()

    return run


@pytest.fixture
def saved(tmp_path):
    """Writes text or bytes to a file and returns its path."""

    def save(content, name="table.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save


@pytest.fixture
def read(saved):
    return lambda content, **options: read_table(saved(content), ReadOptions(**options))


@pytest.fixture
def prepared():
    return lambda table, target="y", **more: prepare(table, ColumnOptions(target=target, **more))


@pytest.fixture
def honest():
    """A table whose two-class target follows its columns, with noise."""
    rng = np.random.default_rng(0)
    rows = 600
    table = pd.DataFrame(
        {
            "size": rng.normal(50, 10, rows).round(2),
            "visits": rng.integers(0, 30, rows),
            "colour": rng.choice(["red", "green", "blue"], rows),
            "member": rng.random(rows) < 0.4,
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 500, rows), "D"),
        }
    )
    signal = (table["size"] - 50) / 10 + (table["colour"] == "red") + rng.normal(size=rows)
    return table.assign(y=np.where(signal > 0.5, "won", "lost"))


@pytest.fixture(params=["all", "avx512", "avx"], ids=["this processor", "AVX2", "128 bits"])
def each_processor(request, monkeypatch):
    """Kernels are compiled without the instructions whose names start like the parameter."""
    features = binding.get_host_cpu_features()
    features.update({name: False for name in features if name.startswith(request.param)})
    monkeypatch.setattr(binding, "get_host_cpu_features", lambda: features)
    processor.cache_clear()
    yield
    processor.cache_clear()
