import numpy as np
import pandas as pd
import pytest

import automl

# Each would run a script, fetch a picture or style its text, were it read as markup.
NUMBER = "<img src=x onerror=f()>"
KIND = "<b>kind</b> &amp;"
TARGET = "</script><i>y</i>"
LABELS = ["<b>no</b>", "<i>yes</i>", '<a href="//x">c</a>']
LEVELS = ["<s>a</s>", "<!--", "%{x} {{ 7*7 }}"]
QUICK = {"workers": 1, "quiet": True, "max_trials": 2}


def made_up(rows, seed=0):
    """The amount follows NUMBER strongly, KIND weakly, and nothing else."""
    random = np.random.default_rng(seed)
    level = random.integers(3, size=rows)
    table = pd.DataFrame({NUMBER: random.normal(size=rows), KIND: np.array(LEVELS)[level]})
    table["noise"] = random.normal(size=rows)
    return table, 3 * table[NUMBER] + level + random.normal(size=rows)


def table_for(task, rows=400, seed=0):
    table, amount = made_up(rows, seed)
    cuts = {"binary": [1], "multiclass": [0, 2]}.get(task)
    target = amount if cuts is None else np.array(LABELS)[np.searchsorted(cuts, amount)]
    return table.assign(**{TARGET: target})


def series_table(days):
    random = np.random.default_rng(0)
    index = pd.MultiIndex.from_product(
        [LABELS, pd.date_range("2024", periods=74)], names=[KIND, "day"]
    )
    week = np.tile(np.arange(74) % 7, 3)
    sales = np.repeat([10, 50, 200], 74) + 3 * week + random.normal(size=len(index))
    table = pd.DataFrame({TARGET: sales}, index).reset_index()
    return table[table.day.dt.day_of_year.isin(days)]


@pytest.fixture(scope="session")
def hostile():
    return {"number": NUMBER, "kind": KIND, "target": TARGET, "labels": LABELS, "levels": LEVELS}


@pytest.fixture(scope="session")
def swept(tmp_path_factory):
    """For a task: its finished run, and a file of new rows with their answers."""
    made = {}

    def sweep(task):
        folder = tmp_path_factory.mktemp(task)
        if task == "forecasting":
            train, test = series_table(range(1, 61)), series_table(range(61, 75))
            options = {"horizon": 7, "time_column": "day", "id_columns": [KIND]}
            options["families"] = "seasonal_naive,theta,ets"
        elif task == "clustering":
            train, test = table_for("multiclass"), table_for("multiclass", 300, seed=1)
            options = {"task": task, "clusters": 3}
        else:
            train, test = table_for(task), table_for(task, 300, seed=1)
            options = {"families": "linear,lightgbm", "folds": 3}
        train.to_csv(folder / "train.csv", index=False)
        test.to_csv(folder / "test.csv", index=False)
        run = automl.sweep(folder / "train.csv", TARGET, out=folder / "run", **QUICK, **options)
        return run, folder / "test.csv"

    def get(task):
        if task not in made:
            made[task] = sweep(task)
        return made[task]

    return get


@pytest.fixture
def command(capsys):
    from automl.cli.main import run

    def call(*words, status=0):
        capsys.readouterr()
        returned, printed = run(list(map(str, words))), capsys.readouterr()
        assert returned == status, printed.err
        return printed.err if status else printed.out

    return call
