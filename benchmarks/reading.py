"""Times reading and typing a CSV against a bare pandas.read_csv, and checks that it scales.

python benchmarks/reading.py [--rows 1000000]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from automl.features.table_encoder import TableEncoder
from automl.io.read import read_table
from automl.io.write import write_table
from automl.schema.columns import Schema

REPEATS = 5


def make_table(rows: int) -> pd.DataFrame:
    """Fifteen columns as exports have them: a key, a date, amounts with gaps, counts, labels."""
    rng = np.random.default_rng(0)
    columns = {"order_id": np.arange(rows)}
    columns["day"] = (np.datetime64("2020-01-01") + rng.integers(0, 1500, rows)).astype(str)
    for j in range(5):
        amounts = rng.normal(100, 30, rows).round(2 + j)
        columns[f"amount{j}"] = np.where(rng.random(rows) < 0.02 * j, np.nan, amounts)
    for j in range(4):
        columns[f"count{j}"] = rng.integers(0, 10 ** (j + 1), rows)
    for j in range(3):
        columns[f"label{j}"] = rng.choice([f"kind {k}" for k in range(5 * 10**j)], rows)
    columns["paid"] = rng.choice(["yes", "no"], rows)
    return pd.DataFrame(columns)


def read_and_type(path: Path) -> tuple[pd.DataFrame, Schema]:
    """Typing reads every cell of each column of numbers, booleans or dates."""
    table = read_table(path)
    return table, Schema.infer(table)


def read_type_and_convert(path: Path) -> pd.DataFrame:
    table, schema = read_and_type(path)
    return schema.parse(table)


READERS = {"pandas": pd.read_csv, "typed": read_and_type, "converted": read_type_and_convert}


def measure_here(reader: str, path: Path) -> dict[str, float]:
    """Seconds, and the peak growth of resident memory in MiB, with imports left out."""
    with tempfile.TemporaryDirectory() as folder:  # both libraries import some parts lazily
        write_table([make_table(100)], Path(folder, "warm-up.csv"))
        READERS[reader](Path(folder, "warm-up.csv"))
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    READERS[reader](path)
    seconds = time.perf_counter() - start
    done.set()
    return {"seconds": seconds, "mib": (max(sizes) - sizes[0]) / 2**20}


def measure(reader: str, path: Path) -> dict[str, float]:
    """The median over fresh processes."""
    command = [sys.executable, __file__, "--child", reader, str(path)]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(REPEATS)]
    return {key: float(np.median([run[key] for run in runs])) for key in runs[0]}


def one_row_milliseconds() -> float:
    table = make_table(5000)
    encoder, row = TableEncoder.fit(table, Schema.infer(table)), table.iloc[:1]
    times = []
    for _ in range(500):
        start = time.perf_counter()
        encoder.encode(row)
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps(measure_here(args.child[0], Path(args.child[1]))))
        return 0
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.csv"), Path(folder, "large.csv")
        write_table([make_table(args.rows // 10)], small)
        write_table([make_table(args.rows)], large)
        tenth, ours = measure("typed", small), measure("typed", large)
        bare, converted = measure("pandas", large), measure("converted", large)
    results = {
        "pandas.read_csv": bare,
        "read and type": ours,
        "read and type, a tenth": tenth,
        "read, type and convert": converted,
    }
    for name, result in results.items():
        print(f"{name:32} {result['seconds']:6.2f} s {result['mib']:6.0f} MiB")
    checks = [
        ("time against pandas.read_csv", ours["seconds"] / bare["seconds"], 2),
        ("time for ten times the rows", ours["seconds"] / tenth["seconds"], 12),
        ("memory for ten times the rows", ours["mib"] / tenth["mib"], 12),
        ("milliseconds to encode one row", one_row_milliseconds(), 1),
    ]
    for name, value, limit in checks:
        print(f"{name:32} {value:5.2f}  (at most {limit}: {'met' if value <= limit else 'MISSED'})")
    return int(any(value > limit for _, value, limit in checks))


if __name__ == "__main__":
    sys.exit(main())
