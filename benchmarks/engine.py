"""How soon a sweep has a model, and how busy it keeps its workers.

python -m benchmarks.engine TABLE TARGET [--time-budget 60] [--workers 2]
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.measure import wall_seconds
from scripts.harness import AUTOML, on_ray, trials, wait_for, write_space

Trials = list[dict[str, Any]]
QUICK_TRIALS = 200


def start_sweep(folder: Path, *options: object) -> subprocess.Popen[bytes]:
    """Its run is `folder / "run"`."""
    command = [AUTOML, "sweep", *map(str, options), "--quiet", "--out", "run"]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)


def finished(sweep: subprocess.Popen[bytes], folder: Path) -> Trials:
    if sweep.wait():
        raise SystemExit("The sweep failed.")
    return trials(folder / "run")


def began(trial: dict[str, Any]) -> float:
    return trial["finished_at"] - trial["fit_seconds"]


def busy_share(done: Trials, workers: int, start: float, end: float) -> float:
    inside = (min(each["finished_at"], end) - max(began(each), start) for each in done)
    return sum(max(seconds, 0) for seconds in inside) / (workers * (end - start))


def real_sweep(folder: Path, table: Path, target: str, budget: float, workers: int) -> None:
    started = time.monotonic()
    sweep = start_sweep(
        folder, table, "--target", target, "--time-budget", budget, "--workers", workers
    )
    model = folder / "run" / "model.automl"
    wait_for(lambda: model.exists() or sweep.poll() is not None, "a model", 2 * budget)
    print(f"first model saved after   {time.monotonic() - started:6.2f} s")
    done = finished(sweep, folder)
    print(f"exit after                {time.monotonic() - started:6.2f} s   (budget: {budget:g})")
    remote = on_ray(done, sweep.pid)
    up, end = min(map(began, remote)), max(each["finished_at"] for each in done)
    print(f"trials on Ray             {len(remote):6} of {len(done)}")
    print(f"first trial on Ray after  {up:6.2f} s")
    print(f"workers that got trials   {len({each['worker'] for each in remote}):6} of {workers}")
    print(f"fitting, from then on     {busy_share(done, workers, up, end):6.1%}")


def overhead(folder: Path, workers: int) -> None:
    """A worker's time between two trials that do next to nothing."""
    space = write_space(folder, tag=list(range(QUICK_TRIALS)))
    options = ["--target", "species", "--folds", 2, "--workers", workers, "--space", space]
    options += ["--max-trials", QUICK_TRIALS]
    done = finished(start_sweep(folder, "penguins", *options), folder)[QUICK_TRIALS // 4 :]
    span = done[-1]["finished_at"] - done[0]["finished_at"]
    idle = workers * span - sum(each["fit_seconds"] for each in done[1:])
    print(f"engine overhead a trial   {1000 * idle / (len(done) - 1):6.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("target")
    parser.add_argument("--time-budget", type=float, default=60)
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()
    helps = [wall_seconds([AUTOML, "--help"], stdout=subprocess.DEVNULL) for _ in range(5)]
    print(f"automl --help             {statistics.median(helps):6.2f} s")
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        real_sweep(Path(one), given.table.resolve(), given.target, given.time_budget, given.workers)
        overhead(Path(other), given.workers)


if __name__ == "__main__":
    main()
