"""Times each command and its Python twin, on two sizes: python -m benchmarks.commands"""

import argparse
import json
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

import automl
from benchmarks.measure import wall_seconds
from benchmarks.serving import AUTOML, first_rows, server

STEPS = 200
# A count of trials, since a budget would set the time by itself.
SEARCH = {"max_trials": 3, "workers": 1, "quiet": True}
CHURN = {"target": "left", "families": "lightgbm,neural_network,nearest_neighbours", **SEARCH}
SALES = {"target": "units", "horizon": 14, "id_columns": "shop", **SEARCH}
GROUPS = {"task": "clustering", **SEARCH}


def flags(options: dict[str, object]) -> str:
    names = {"--" + name.replace("_", "-"): value for name, value in options.items()}
    return " ".join(name if value is True else f"{name} {value}" for name, value in names.items())


def twin(name: str):
    return automl.load(f"{name}-twin")


# In order, since later ones read what earlier ones wrote.
JOBS: dict[str, tuple[str, Callable[[], object]]] = {
    "`profile`": ("profile rows.csv", lambda: automl.profile("rows.csv")),
    "`sweep`, 3 trials": (
        f"sweep rows.csv {flags(CHURN)} --out churn",
        lambda: automl.sweep("rows.csv", out="churn-twin", **CHURN),
    ),
    "`leaderboard`": ("leaderboard churn", lambda: automl.Run("churn-twin").leaderboard),
    "`predict`": (
        "predict churn rows.csv --out scored.csv",
        lambda: twin("churn").predict_table("rows.csv"),
    ),
    "`predict --explain`, a twentieth of the rows": (
        "predict churn few.csv --explain --out scored.csv",
        lambda: twin("churn").explain("few.csv"),
    ),
    "`evaluate`": ("evaluate churn rows.csv", lambda: automl.evaluate("churn-twin", "rows.csv")),
    "`report`": ("report churn", lambda: automl.write_report("churn-twin")),
    "`export --refit`": (
        "export churn --refit --out m.automl",
        lambda: automl.export_model("churn-twin", "m.automl", refit=True),
    ),
    "`export --format onnx`": (
        "export churn --out m.onnx",
        lambda: automl.export_model("churn-twin", "m.onnx"),
    ),
    "`export --format mlflow`": (
        "export churn --format mlflow --out folder",
        lambda: automl.export_model("churn-twin", "folder-twin", format="mlflow"),
    ),
    "`retrain`": (
        "retrain churn rows.csv --out m.automl",
        lambda: automl.retrain("churn-twin", "rows.csv", out="m.automl"),
    ),
    "`resume`, 1 trial": (
        "resume churn --max-trials 1 --quiet",
        lambda: automl.resume("churn-twin", max_trials=1, quiet=True),
    ),
    "`sweep --horizon`, 3 trials": (
        f"sweep sales.csv {flags(SALES)} --out sales",
        lambda: automl.sweep("sales.csv", out="sales-twin", **SALES),
    ),
    "`predict`, a forecast": ("predict sales", lambda: twin("sales").predict()),
    "`future`": ("future sales", lambda: twin("sales").future()),
    "`sweep --task clustering`, 3 trials": (
        f"sweep rows.csv {flags(GROUPS)} --out groups",
        lambda: automl.sweep("rows.csv", out="groups-twin", **GROUPS),
    ),
}


def write_tables(rows: int) -> None:
    random = np.random.default_rng(rows)
    numbers = random.lognormal(size=(8, rows)).round(2)
    table = pd.DataFrame({f"amount {n}": column for n, column in enumerate(numbers)})
    codes = [random.zipf(1.5, rows) % levels for levels in (3, 8, 40, 300)]
    table = table.assign(**{f"kind {n}": [f"k{c}" for c in each] for n, each in enumerate(codes)})
    signal = np.log(numbers[0] / numbers[1].clip(0.01) + 0.01) + np.sin(codes[2]) * numbers[2]
    table["left"] = np.where(signal + random.logistic(size=rows) > 1, "yes", "no")
    table.loc[random.random(rows) < 0.1, "amount 3"] = np.nan
    table.to_csv("rows.csv", index=False)
    table[: rows // 20].to_csv("few.csv", index=False)
    shop, step = np.divmod(np.arange(rows), STEPS)
    units = random.poisson((20 + shop % 30) * (1 + 0.3 * np.sin(step * 2 * np.pi / 7)))
    days = np.datetime64("2025-01-01") + step
    pd.DataFrame({"shop": shop, "day": days, "units": units}).to_csv("sales.csv", index=False)


def seconds_of(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def over_http(rows: int) -> float:
    body = json.dumps({"rows": first_rows(Path("rows.csv"), rows)}).encode()
    with server(Path("churn")) as connect:
        ask, statuses = connect(), []
        seconds = seconds_of(lambda: statuses.append(ask(body)[0]))
    assert statuses == [200]
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000, help="of the smaller input")
    small = parser.parse_args().rows
    cells: dict[str, list[str]] = defaultdict(list)
    for rows in (1000, small, 10 * small):  # the first only pays for this process's imports
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            write_tables(rows)
            for name, (command, function) in JOBS.items():
                if rows == 1000:
                    function()
                    continue
                quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                outside = wall_seconds([AUTOML, *command.split()], **quiet)
                cells[name] += [f"{outside:.2f}", f"{seconds_of(function):.2f}"]
                if name == "`predict`":
                    cells["`serve`, one request"] += [f"{over_http(rows):.2f}", ""]
    print(f"| Seconds | Command, {small:,} rows | Python | Command, {10 * small:,} rows | Python |")
    print("|---|--:|--:|--:|--:|")
    for name, figures in cells.items():
        print(f"| {name} | {' | '.join(figures)} |")


if __name__ == "__main__":
    main()
