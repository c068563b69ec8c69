"""Time and memory of a forecasting sweep, at two numbers of made-up daily series.

    python -m benchmarks.many_series [--series 1000,10000] [--time-budget 40]

Exits with 1 if the largest takes over 60 s or 4 GB to sweep and forecast, or if memory grows more
than 1.2 times as fast as the number of series.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import usage

POINTS, HORIZON = 200, 14
MAX_SECONDS, MAX_BYTES, MAX_GROWTH = 60, 4e9, 1.2


def made_up(series: int) -> pd.DataFrame:
    """Counts with a level, a drift and a weekly shape of their own."""
    random, days = np.random.default_rng(0), np.arange(POINTS + HORIZON)
    drift = np.cumsum(random.normal(0, 0.02, (series, len(days))), axis=1)
    week = random.normal(0, 0.25, (series, 7))[:, days % 7]
    units = random.poisson(np.exp(random.normal(3, 1, (series, 1)) + drift + week))
    index = pd.MultiIndex.from_product(
        [[f"item{number}" for number in range(series)], pd.date_range("2024", periods=len(days))],
        names=["item", "date"],
    )
    return pd.DataFrame({"units": units.ravel()}, index).reset_index()


def measure(series: int, budget: float, folder: Path) -> tuple[float, int]:
    table = made_up(series)
    past = table.date < table.date.min() + pd.Timedelta(days=POINTS)
    table[past].to_csv(folder / "history.csv", index=False)
    automl, run = [sys.executable, "-m", "automl"], folder / "run"
    options = f"--target units --time-column date --id-columns item --horizon {HORIZON} --quiet"
    sweep = usage(
        [*automl, "sweep", "history.csv", *options.split(), f"--time-budget={budget}", "--out=run"],
        cwd=folder,
        stdout=subprocess.DEVNULL,
    )
    predict = usage([*automl, "predict", run, "--out", folder / "forecast.parquet"])
    joined = pd.read_parquet(folder / "forecast.parquet").merge(table[~past], on=["item", "date"])
    assert len(joined) == series * HORIZON
    scale = table[past].groupby("item").units.diff(7).abs().groupby(table.item).mean()
    mase = ((joined.units - joined.prediction).abs().groupby(joined.item).mean() / scale).mean()
    peak = max(sweep.peak_bytes, predict.peak_bytes)
    print(
        f"{series:,} series: sweep {sweep.seconds:.1f} s, predict {predict.seconds:.1f} s, "
        f"peak {peak / 1e9:.2f} GB, MASE {mase:.3f}, "
        f"80% intervals cover {joined.units.between(joined.lower, joined.upper).mean():.1%}"
    )
    return sweep.seconds + predict.seconds, peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", default="1000,10000")
    parser.add_argument("--time-budget", type=float, default=40)
    args = parser.parse_args()
    counts, results = sorted(map(int, args.series.split(","))), []
    for series in counts:
        with tempfile.TemporaryDirectory() as folder:
            results.append(measure(series, args.time_budget, Path(folder)))
    (seconds, peak), growth = results[-1], results[-1][1] / results[0][1]
    print(f"{counts[-1] / counts[0]:g} times the series took {growth:.1f} times the memory")
    linear = growth <= MAX_GROWTH * counts[-1] / counts[0]
    return 0 if seconds <= MAX_SECONDS and peak <= MAX_BYTES and linear else 1


if __name__ == "__main__":
    sys.exit(main())
