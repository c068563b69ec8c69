import os

import pytest

import automl
from automl.cli import main
from tests.shipping import tables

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
