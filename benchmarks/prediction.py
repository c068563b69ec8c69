"""Prediction speed on large batches, beside the peers'. See docs/benchmarks.md."""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from benchmarks.compare import CACHE, names
from benchmarks.environments import python_of
from benchmarks.losses import loss_of
from benchmarks.runs import Run
from benchmarks.suite import read_suite
from benchmarks.systems import OURS, Entrant
from benchmarks.systems.job import Job
from benchmarks.timed_run import run_step

DEFAULT_ENTRANTS = "automl@30,autogluon-medium@30,flaml@30,lightgbm"
# What keeps each library from the instructions that came after AVX2. Our kernels follow NumPy.
AVX2_ONLY = {
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ARROW_USER_SIMD_LEVEL": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def fitted(run: Run, redo: bool) -> Job:
    """The run's job, with its model. That is fitted once, and kept."""
    folder = run.cache / "models" / run.folder.relative_to(run.cache / "results")
    marker = folder / "fitted"
    if redo or not marker.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    python = python_of(run.entrant.system.environment, run.cache / "environments")
    job = run.prepare(folder, python, float(run.entrant.budget or 0) or None)
    if not marker.exists():
        run_step(job, "fit")
        marker.touch()
    return job


def measure(run: Run, job: Job) -> dict[str, object]:
    run_step(job, "throughput")
    figures = json.loads(job.figures.read_text())
    return {
        "set": run.case.data.name,
        "system": str(run.entrant),
        "rows per s": figures["rows_per_second"],
        "one row ms": figures["one_row_ms"],
        "model MB": figures["model_bytes"] / 1e6,
        "loss": loss_of(run.case, pd.read_parquet(job.predictions)),
    }


def report(results: pd.DataFrame) -> str:
    speeds = results.pivot(index="set", columns="system", values="rows per s")
    medians = results.drop(columns=["set", "loss"]).groupby("system").median()
    for ours in (name for name in speeds if name.startswith(OURS + "@")):
        medians[f"{ours} over it"] = speeds.rdiv(speeds[ours], axis=0).median()
    return f"Rows a second\n{speeds.round(-2).to_string()}\n\nMedians\n{medians.round(2)}"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.prediction", description=__doc__)
    add = parser.add_argument
    add("suite", type=Path, help="a folder with suite.json")
    add("--sets", type=names, default=[], help="tables by name (default: all)")
    add("--systems", type=names, default=names(DEFAULT_ENTRANTS), help=DEFAULT_ENTRANTS)
    add("--redo", type=names, default=[], help="systems to fit again")
    add("--fit-only", action="store_true", help="fit what is missing, and time nothing")
    add("--avx2", action="store_true", help="time without AVX-512")
    add("--cache", type=Path, default=CACHE, help="for models and the peers' environments")
    options = parser.parse_args(arguments)
    cache = options.cache.resolve()
    tables = [data for data in read_suite(options.suite) if not data.is_forecast]
    runs = [
        Run(cache, data.cases()[0], Entrant.parse(system))
        for data in tables
        if not options.sets or data.name in options.sets
        for system in options.systems
    ]
    jobs = [fitted(run, any(map(run.entrant.is_called, options.redo))) for run in runs]
    if options.fit_only:
        return
    os.environ.update(AVX2_ONLY if options.avx2 else {})
    results = pd.DataFrame(map(measure, runs, jobs, strict=True))
    results.to_csv(out := cache / f"prediction{'-avx2' * options.avx2}.csv", index=False)
    print(report(results))
    print(f"Wrote {out}", file=sys.stderr)


if __name__ == "__main__":
    main()
