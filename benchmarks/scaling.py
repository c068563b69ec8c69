"""How a sweep scales with its workers and its length. Without names, every part runs.

python -m benchmarks.scaling [speed-up] [speed-up-short] [many-workers] [many-trials]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.engine import began, busy_share, finished, start_sweep
from scripts.harness import write_space

PENGUINS = ["penguins", "--target", "species", "--folds", 2]
WINDOW = 100


def speed_up(folder: Path, rows: int, folds: int, leaves: list[int], skipped: int) -> None:
    """The same trials, from the first one's start to the last one's end."""
    x = np.random.default_rng(0).normal(size=(rows, 13))
    table = pd.DataFrame(x[:, 1:]).add_prefix("x").assign(y=x[:, :4].sum(1) + x[:, 4] * x[:, 5])
    table.to_parquet(folder / "table.parquet")
    (folder / "grid.toml").write_text(
        f"[families.lightgbm]\nnum_leaves = {leaves}\n"
        "feature_fraction = [0.5, 0.6, 0.7, 0.8, 0.9, 1.0]\n"
    )
    spans = []
    for workers in (1, 2):
        (own := folder / str(workers)).mkdir()
        options = ["--space", "../grid.toml", "--folds", folds, "--workers", workers]
        options += ["--max-trials", 1000]
        done = finished(start_sweep(own, "../table.parquet", "--target", "y", *options), own)
        # Start-up aside: leave out the same first trials, which run while Ray starts.
        later = [each for each in done if each["number"] > skipped]
        spans.append(max(each["finished_at"] for each in later) - min(map(began, later)))
    print(f"{len(later)} trials: {spans[0]:.1f} s on one worker, {spans[1]:.1f} s on two")
    print(f"speed-up {spans[0] / spans[1]:.2f}")


def many_workers(folder: Path, workers: int = 32, rounds: int = 40) -> None:
    """Trials that sleep 2 s, from when every worker has one until none is left to hand out."""
    space = write_space(folder, trouble=["sleep"], amount=[1], tag=list(range(workers * rounds)))
    options = ["--space", space, "--workers", workers, "--max-trials", workers * rounds]
    done = finished(start_sweep(folder, *PENGUINS, *options), folder)
    firsts = {each["worker"]: began(each) for each in reversed(done)}
    start, end = max(firsts.values()), max(map(began, done))
    print(f"{len(firsts)} of {workers} workers had a trial after {start:.1f} s")
    print(f"busy from then on {busy_share(done, workers, start, end):.1%}")


def many_trials(folder: Path, count: int = 2000) -> None:
    """Optuna proposes trials that do next to nothing. The driver is the sweep and its child."""
    space = write_space(folder, tag=range(10**9), amount=range(10**9))
    options = ["--space", space, "--workers", 2, "--max-trials", count + 2 * WINDOW]
    sweep = start_sweep(folder, *PENGUINS, *options)
    journal, main = folder / "run" / "journal.jsonl", psutil.Process(sweep.pid)

    def usage_at(trials: int) -> np.ndarray:
        lines = 0
        while lines < trials:
            lines = journal.read_bytes().count(b"\n") if journal.exists() else 0
            time.sleep(0.02 if trials - lines < WINDOW else 0.5)
            if sweep.poll() is not None:
                raise SystemExit("The sweep ended early.")
        driver = [main, *main.children()]
        seconds = sum(sum(process.cpu_times()[:2]) for process in driver)
        return np.array([lines, seconds, sum(p.memory_info().rss for p in driver) / 2**20])

    costs, sizes = [], []
    for mark in (WINDOW, count):
        before, after = usage_at(mark), usage_at(mark + WINDOW)
        costs.append(1000 * (after - before)[1] / (after - before)[0])
        sizes.append(after[2])
        print(f"after {mark:5} trials: {costs[-1]:.1f} ms of CPU a trial, {sizes[-1]:.0f} MB")
    finished(sweep, folder)
    on_disk = sum(file.stat().st_size for file in (folder / "run").rglob("*")) / 2**20
    print(f"cost ratio {costs[1] / costs[0]:.2f}")
    print(f"memory grew {sizes[1] - sizes[0]:.0f} MB")
    print(f"run folder {on_disk:.1f} MB")


PARTS = {
    "speed-up": lambda folder: speed_up(folder, 6000, 5, [*range(10, 41, 5)], skipped=16),
    "speed-up-short": lambda folder: speed_up(folder, 4000, 2, [*range(6, 21)], skipped=45),
    "many-workers": many_workers,
    "many-trials": many_trials,
}

if __name__ == "__main__":
    if not {*sys.argv[1:]} <= PARTS.keys():
        sys.exit(__doc__)
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](Path(scratch))
