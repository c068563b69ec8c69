"""Evaluates many configurations once, and keeps their validation predictions and costs."""

import dataclasses
import hashlib
import json
import math
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from automl.execution.cross_validate import TrialSpec, run_trial
from automl.search.space import Choices, built_in_space
from automl.settings import Settings
from automl.tasks.classification import Classification
from automl.tasks.planning import plan_task

DRAWS = {
    "lightgbm": 26,
    "neural_network": 20,
    "kernel_ridge": 12,
    "linear": 4,
    "extra_trees": 3,
    "random_forest": 1,
    "svm": 1,
    "nearest_neighbours": 1,
}
MAX_ROWS = 12_000
TRIAL_SECONDS = 5
KEEP_DEFAULT = 0.35
# Not drawn: they suit one task only, or are tried by design below.
FIXED = {"balance_classes", "value_encoding", "sparsity", "input_dropout", "neural_network.crosses"}
LOWEST = {("lightgbm", "learning_rate"): 0.035}
# A random draw mixes several ingredients, and pays for them all. These have about one each.
DESIGNED = {
    "lightgbm": [
        {"crosses": 100, "feature_fraction": 0.35, "lambda_l2": 10.0},
        {"crosses": 100, "feature_fraction": 0.35, "extra_trees": True, "min_data_in_leaf": 5},
        {
            "value_encoding": True,
            "target_encoding": True,
            "num_leaves": 12,
            "feature_fraction": 0.4,
        },
        {"num_leaves": 4, "learning_rate": 0.12, "max_bin": 1023, "feature_fraction": 0.5},
        {"num_leaves": 96, "extra_trees": True, "min_data_in_leaf": 3, "feature_fraction": 0.5},
        {"target_encoding": True, "category_splits": False, "feature_fraction": 0.3},
    ],
    "neural_network": [
        {"crosses": 30, "sparsity": 0.3},
        {"ramps": 16, "sparsity": 0.3, "input_dropout": 0.1},
    ],
    "extra_trees": [{"min_samples_leaf": 1}],
}
EXTRAS = [("catboost", {}), ("xgboost", {})]


def candidates():
    """(family, parameters) pairs: each family's defaults, seeded draws, then designs."""
    families = built_in_space(Classification).families
    for name, count in DRAWS.items():
        random = np.random.default_rng(list(name.encode()))
        yield name, {}
        for _ in range(count - 1):
            drawn = {
                key: _draw(parameter, LOWEST.get((name, key)), random)
                for key, parameter in families[name].parameters.items()
                if not FIXED & {key, f"{name}.{key}"} and random.random() > KEEP_DEFAULT
            }
            defaults = families[name].complete({})
            yield name, {key: value for key, value in drawn.items() if value != defaults[key]}
    yield from ((name, params) for name, designs in DESIGNED.items() for params in designs)


def _draw(parameter, lowest, random):
    if isinstance(parameter, Choices):
        return parameter.choices[random.integers(len(parameter.choices))]
    low, high = lowest or parameter.low, parameter.high
    if parameter.log:
        value = math.exp(random.uniform(math.log(low), math.log(high)))
    else:
        value = random.uniform(low, high)
    return round(value) if parameter.whole else float(f"{value:.2g}")


def result_file(cache: Path, table: str, candidate) -> Path:
    digest = hashlib.sha256(json.dumps(candidate, sort_keys=True).encode()).hexdigest()[:12]
    return cache / table / f"{candidate[0]}-{digest}.npz"


def _task(suite: Path, entry):
    """The table's task, cut to its first folds, and all folds' cost over theirs."""
    table = pd.read_parquet(suite / entry["train"])
    sample = table.sample(min(len(table), MAX_ROWS), random_state=0)
    kind = "regression" if entry["kind"] == "regression" else "classification"
    task = plan_task(
        sample, Settings.of({"target": entry["target"], "task": kind, "split": "random"})
    )
    folds = len(task.folds)
    used = 2 if len(sample) > 2500 else folds
    splits = task.splits
    task.splits = dataclasses.replace(splits, fits=splits.fits[:used], folds=splits.folds[:used])
    task.folds = task.folds[:used]
    task.truth = task.truth.take(slice(task.folds[-1].stop))
    return task, folds / used


def collect(suite: Path, tables, wanted, cache: Path, seconds: float) -> bool:
    """Fill the cache for about `seconds`; returns whether it is complete."""
    warnings.simplefilter("ignore")
    deadline = time.monotonic() + seconds
    for entry in tables:
        missing = [c for c in wanted if not result_file(cache, entry["name"], c).exists()]
        if not missing:
            continue
        task, to_all_folds = _task(suite, entry)
        families, loss = built_in_space(type(task)).families, task.surrogate()
        constant = run_trial(
            task, TrialSpec(0, "", families["baseline"].family, {}, {}), threading.Event()
        )
        for name, written in missing:
            if time.monotonic() > deadline:
                return False
            params = dict(task.normalise(families[name].complete(written)))
            family, started = families[name].family, time.process_time()
            trial = TrialSpec(1, name, family, params, params, TRIAL_SECONDS, must_finish=True)
            result = run_trial(task, trial, threading.Event())
            cost = (time.process_time() - started) * to_all_folds
            record = result.record
            print(entry["name"], name, f"{record.score:.5g} {cost:.1f} s", record.note)
            predictions = (result if record.status == "ok" else constant).predictions
            file = result_file(cache, entry["name"], (name, written))
            file.parent.mkdir(parents=True, exist_ok=True)
            np.savez(
                file,
                reduced=loss.reduce(predictions).astype(np.float32),
                constant=loss.reduce(constant.predictions).astype(np.float32),
                kind=loss.kind,
                seconds=cost,
            )
    return True
