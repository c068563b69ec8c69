"""Time and size of a sweep's page, for a million rows, 100 classes and 10,000 series.

    python -m benchmarks.report_page [--cases rows,classes] [--keep FOLDER]

Each page is written in a new process, so its imports count. Exits with 1 if one takes over 1.5 s
with its explanations, or is over 7 MB.
"""

import argparse
import math
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import automl
from benchmarks import many_series

MAX_SECONDS, MAX_BYTES = 1.5, 7e6


def made_up(rows: int, classes: int, columns: int = 10) -> pd.DataFrame:
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, columns)).astype(np.float32)).add_prefix("x")
    table["shop"] = pd.Categorical.from_codes(random.integers(20, size=rows), range(20))
    amount = table.x0 + table.x1 * table.x2 + random.normal(size=rows)
    table["y"] = pd.qcut(amount, classes, labels=False).astype("category") if classes else amount
    return table


FORECAST = {"target": "units", "time_column": "date", "id_columns": "item", "horizon": 14}
CASES = {
    "small": (lambda: made_up(5000, 2), {"target": "y", "families": "lightgbm,linear"}),
    "rows": (lambda: made_up(1_000_000, 2), {"target": "y", "families": "lightgbm,linear"}),
    "amounts": (lambda: made_up(1_000_000, 0), {"target": "y", "families": "lightgbm,linear"}),
    "wide": (lambda: made_up(3000, 0, 1000), {"target": "y", "families": "lightgbm,linear"}),
    "classes": (lambda: made_up(20_000, 100), {"target": "y", "families": "naive_bayes,linear"}),
    "series": (lambda: many_series.made_up(10_000), FORECAST | {"families": "theta,linear"}),
}


def sweep(case: str, folder: Path) -> None:
    table, options = CASES[case]
    automl.sweep(table(), out=folder, time_budget=12, workers=1, quiet=True, **options)


def time_page(folder: Path, seconds: float) -> float:
    import automl.controller  # what a sweep has imported by the time it writes its page
    from automl.leaderboard.selection import EnsembleSelector
    from automl.storage.snapshot import restore_job

    run = automl.Run(folder)
    job = restore_job(run.folder, {})
    kept = run.folder.kept(run.folder.journal.trials())
    choice = EnsembleSelector(job.task, *kept).named(run.model.metadata.name)
    run.model.self_test()
    started = time.perf_counter()
    from automl.report.sweep import write_sweep_report

    write_sweep_report(run, job, choice, seconds)
    return time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--keep", type=Path, help="keep the runs here, and use those already here")
    args, passed = parser.parse_args(), True
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh,
    ):
        for case in args.cases.split(","):
            folder = (args.keep or Path(scratch)) / case
            if not folder.exists():
                fresh.submit(sweep, case, folder).result()
            plain, explained = (fresh.submit(time_page, folder, s).result() for s in (0, math.inf))
            size = automl.Run(folder).report.stat().st_size
            print(f"{case}: {plain:.2f} s, {explained:.2f} s explained, {size / 1e6:.1f} MB")
            passed &= explained <= MAX_SECONDS and size <= MAX_BYTES
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
