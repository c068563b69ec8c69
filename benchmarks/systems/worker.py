"""Fits or predicts in a system's own environment: `python -m systems.worker STEP FOLDER`.

An adapter is a module of this package with three functions:

    fit(job)        trains on `job.train` and saves under `job.model`
    load(job)       returns a function from rows to predictions: a column per class, or
                    `prediction`, or `id, time, prediction, lower, upper` for a forecast
    describe(job)   returns `version`, `model_bytes` and, if it has one, `reported_score`

It may add `intervals(job, rows)`: `lower` and `upper` for a regression, which are not timed.
"""

import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from .job import Job

LATENCY_ROWS = 30
# The best of a few calls counts, unless they take long.
BATCH_ROWS, BATCH_REPEATS, BATCH_SECONDS = 100_000, 4, 3


def predict(adapter: ModuleType, job: Job, batch: bool) -> None:
    import pandas as pd

    rows = pd.read_parquet(job.rows)
    model = adapter.load(job)
    figures = {}
    if job.kind != "forecast":
        model(rows.iloc[:1])  # The first call pays for lazy loading.
        latencies = []
        for position in range(min(LATENCY_ROWS, len(rows))):
            row = rows.iloc[[position]]
            start = time.perf_counter()
            model(row)
            latencies.append(time.perf_counter() - start)
        figures["one_row_ms"] = 1000 * statistics.median(latencies)
    start = time.perf_counter()
    predictions = model(rows)
    figures["predict_seconds"] = time.perf_counter() - start
    if batch:
        figures["rows_per_second"] = rows_per_second(model, rows)
    predictions = pd.DataFrame(predictions)
    if job.kind == "regression" and hasattr(adapter, "intervals"):
        predictions = predictions.join(adapter.intervals(job, rows))
    predictions.rename(columns=str).to_parquet(job.predictions, index=False)
    job.figures.write_text(json.dumps(figures | adapter.describe(job)))


def rows_per_second(model: Callable[[Any], Any], rows: Any) -> float:
    """On a large batch, drawn from the test rows."""
    batch = rows.sample(BATCH_ROWS, replace=True, random_state=0).reset_index(drop=True)
    timings: list[float] = []
    while len(timings) < BATCH_REPEATS and sum(timings) < BATCH_SECONDS:
        start = time.perf_counter()
        model(batch)
        timings.append(time.perf_counter() - start)
    return BATCH_ROWS / min(timings)


def main(step: str, folder: str) -> None:
    job = Job.read(Path(folder))
    adapter = importlib.import_module(f".{job.adapter}", __package__)
    if step == "fit":
        adapter.fit(job)
    else:
        predict(adapter, job, batch=step == "throughput")


if __name__ == "__main__":
    main(*sys.argv[1:])
