"""Time and memory of a sweep on a big table: python -m benchmarks.big_table [--rows N]"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import usage

COLUMNS = 30
GB = 1e9


def write_table(path: Path, rows: int) -> int:
    """Returns the table's size in memory."""
    random = np.random.default_rng(0)
    x = random.standard_normal((COLUMNS, rows))
    signal = x[0] * x[1] + np.sin(2 * x[2]) + np.abs(x[3]) - 0.8 + 0.3 * x[4:12].sum(axis=0)
    table = pd.DataFrame({f"x{index}": column for index, column in enumerate(x)})
    table["y"] = signal + random.logistic(size=rows) > 0
    table.to_parquet(path)
    return int(table.memory_usage().sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--budgets", default="10,30,300", help="seconds, separated by commas")
    args = parser.parse_args()
    automl = [sys.executable, "-m", "automl"]
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "table.parquet")
        size = write_table(data, args.rows)
        print(f"{args.rows:,} rows, {size / GB:.2f} GB; memory limit {4 * size / GB + 1.5:.2f} GB")
        for budget in args.budgets.split(","):
            run = f"{folder}/run-{budget}"
            options = ["--target", "y", "--time-budget", budget, "--out", run, "--quiet"]
            used = usage([*automl, "sweep", str(data), *options])
            rows = subprocess.check_output([*automl, "leaderboard", run, "--format", "json"])
            score = next(row["score"] for row in json.loads(rows) if row["selected"])
            print(
                f"budget {budget} s: took {used.seconds:.1f} s, "
                f"peak {used.peak_bytes / GB:.2f} GB, AUC {score:.4f}"
            )


if __name__ == "__main__":
    main()
