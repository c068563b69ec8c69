"""Small made-up tables whose right answers are known."""

import numpy as np
import pandas as pd

import automl
from automl.settings import Settings
from automl.tasks.planning import plan_task

KINDS = ("binary", "multiclass", "regression")


def mixed_table(kind="binary", rows=300, seed=0):
    """Numbers, categories, a boolean and gaps; `y` depends on x, z and colour."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "x": random.normal(size=rows),
            "z": random.uniform(0, 100, rows),
            "count": random.integers(0, 6, rows),
            "colour": random.choice(["red", "green", "blue"], rows),
            "town": random.choice([f"town {n}" for n in range(12)], rows),
            "member": random.random(rows) < 0.4,
        }
    )
    signal = 2 * table["x"] + table["z"] / 30 + 2 * (table["colour"] == "red")
    signal += random.normal(scale=0.8, size=rows)
    table.loc[random.random(rows) < 0.05, "z"] = np.nan
    table.loc[random.random(rows) < 0.05, "town"] = None
    if kind == "regression":
        return table.assign(y=20 + signal)
    labels = ["no", "yes"] if kind == "binary" else ["low", "middle", "high"]
    return table.assign(y=pd.qcut(signal, len(labels), labels=labels).astype(str))


def task_of(table, **options):
    return plan_task(table, Settings.of({"target": "y", **options}))


def quick_sweep(table, out, **options):
    defaults = {"target": "y", "max_trials": 3, "workers": 1, "folds": 3, "quiet": True}
    return automl.sweep(table, out=out, **defaults | options)
