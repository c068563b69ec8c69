"""Evaluates many configurations once, and keeps their predictions and costs."""

import dataclasses
import hashlib
import io
import json
import math
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from automl.execution.cross_validate import TrialSpec, run_trial
from automl.metrics import SurrogateLoss
from automl.search.space import Configuration, built_in_space
from automl.settings import Settings
from automl.storage.archive import read_archive
from automl.tasks.planning import plan_task
from benchmarks.suite import DataSet

MAX_ROWS, MAX_TEST_ROWS, TEST_SHARE = 12_000, 4000, 0.25
# Only the first folds are fitted: as many as validate this many rows.
VALIDATION_ROWS, FOLDS = 800, 5
BASELINE: Configuration = ("baseline", {})
# A sweep screens each kind of feature once, so this trial pays for that and the others do not.
SCREENING = {
    "selected_crosses": 1,
    "group_scores": 1,
    "binned_pairs": 1,
    "category_pairs": 1,
    "top_columns": 1,
}


class Trials:
    """Runs trials on part of a training file, and tests their models on another part."""

    def __init__(self, data: DataSet) -> None:
        rows = pd.read_parquet(data.train).sample(frac=1, random_state=0)
        tested = min(int(TEST_SHARE * len(rows)), MAX_TEST_ROWS)
        test, train = rows[:tested], rows[tested:][:MAX_ROWS]
        kind = "regression" if data.kind == "regression" else "classification"
        options = {"target": data.target, "task": kind, "split": "random", "folds": FOLDS}
        self.task = task = plan_task(train, settings := Settings.of(options))
        used = min(math.ceil(FOLDS * VALIDATION_ROWS / len(train)), len(task.folds))
        self.share = used / len(task.folds)
        validated = task.folds[used - 1].stop
        task.splits = dataclasses.replace(task.splits, fits=task.splits.fits[:used])
        # Early stopping needs two folds.
        halves = [slice(0, validated // 2), slice(validated // 2, validated)]
        task.folds = task.folds[:used] if used > 1 else halves
        task.truth = task.truth.take(slice(validated))
        if task.classes:
            test = test[test[data.target].isin(train[data.target])]
        self.test = task.dataset.encoder.encode(test, settings)
        answers = task.target.encode(test, settings).astype(task.truth.values.dtype)
        self.loss = SurrogateLoss(
            task.metric.surrogate, np.append(task.truth.values, answers), None
        )
        self.families = built_in_space(type(task)).families

    def effective(self, name: str, written: dict) -> Configuration:
        """Without what changes nothing on this table, so that equal trials run once."""
        params = self.task.normalise(self.families[name].complete(written))
        defaults = self.task.normalise(self.families[name].complete({}))
        return name, {key: value for key, value in params.items() if value != defaults.get(key)}

    def run(self, name: str, written: dict, seconds: float) -> dict[str, object] | None:
        """What `reduce` makes of the validation and then the test rows; None if it fails."""
        family = self.families[name].family
        params = dict(self.task.normalise(self.families[name].complete(written)))
        trial = TrialSpec(1, name, family, params, params, seconds * self.share, must_finish=True)
        started = time.process_time()
        result = run_trial(self.task, trial, threading.Event())
        cost = (time.process_time() - started) / self.share
        if result.predictions is None:
            print(name, written, result.record.note)
            return None
        models = read_archive(io.BytesIO(result.models), "predictors")["predictors"]
        tested = np.mean([model.predict(self.test) for model in models], axis=0)
        return {
            "reduced": self.loss.reduce(np.concatenate([result.predictions, tested])).astype("f4"),
            "seconds": cost,
        }


def _file_name(configuration: Configuration) -> str:
    digest = hashlib.sha256(json.dumps(configuration, sort_keys=True).encode()).hexdigest()
    return f"{configuration[0]}-{digest[:12]}.npz"


def _collect_table(data: DataSet, wanted: list[Configuration], cache: Path, seconds: float) -> dict:
    warnings.simplefilter("ignore")
    started, trials, folder = time.monotonic(), Trials(data), cache / data.name
    folder.mkdir(parents=True, exist_ok=True)
    configurations = [trials.effective(*each) for each in [BASELINE, *wanted]]
    files = [folder / _file_name(each) for each in configurations]
    if not all(map(Path.exists, files)):
        trials.run("lightgbm", SCREENING | {"learning_rate": 1.0}, seconds)
    for configuration, file in zip(configurations, files, strict=True):
        if not file.exists():
            np.savez(file, **trials.run(*configuration, seconds) or np.load(files[0]))
    print(f"{data.name}: {time.monotonic() - started:.0f} s", flush=True)
    validated = len(trials.task.truth)
    return {"name": data.name, "files": files, "loss": trials.loss, "validated": validated}


def collect(
    tables: list[DataSet], wanted: list[Configuration], cache: Path, seconds: float
) -> list[dict]:
    """For each table, the files of the baseline and of `wanted`. One table runs on each core."""
    tables = sorted(tables, key=lambda data: -data.train.stat().st_size)
    with ProcessPoolExecutor() as pool:
        work = partial(_collect_table, wanted=wanted, cache=cache, seconds=seconds)
        return list(pool.map(work, tables))
