"""What it costs to use a model: python -m benchmarks.serving CHECK MODEL DATA

latency   one row over HTTP against the same row in this process
start-up  `automl predict` on one row against `import pandas, lightgbm`
batch     `automl predict` on DATA's rows repeated to --rows, against pandas' reading and writing
memory    the peak of `automl predict` on DATA's rows repeated to --rows
load      --connections callers for --seconds, with the model replaced by --other halfway
"""

import argparse
import collections
import contextlib
import http.client
import itertools
import json
import os
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

import automl
from automl.model.file import model_file
from benchmarks.measure import usage, wall_seconds

AUTOML = Path(sys.executable).with_name("automl")
LATENCY_REQUESTS = 1000
START_UP_REPEATS = 7

Ask = Callable[[bytes], tuple[int, bytes]]


@contextlib.contextmanager
def server(model: Path) -> Iterator[Callable[[], Ask]]:
    """Runs `automl serve` on loopback, and yields a function that opens a connection to it."""
    key = secrets.token_hex(16)
    command: list[str | Path] = [AUTOML, "serve", model, "--port", "0"]
    environment = os.environ | {"AUTOML_API_KEY": key}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr is not None

        def connect() -> Ask:
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)

            def ask(body: bytes) -> tuple[int, bytes]:
                connection.request("POST", "/predict", body, {"Authorization": f"Bearer {key}"})
                response = connection.getresponse()
                return response.status, response.read()

            return ask

        try:
            port = int(process.stderr.readline().rpartition(":")[2])
            yield connect
        finally:
            process.terminate()


def first_rows(data: Path, count: int) -> list[dict[str, Any]]:
    return json.loads(pd.read_csv(data, nrows=count).to_json(orient="records"))


def latency(args: argparse.Namespace, scratch: Path) -> str:
    model: Any = automl.load(args.model)
    here, there = [], []
    with server(args.model) as connect:
        ask = connect()
        for row in itertools.islice(itertools.cycle(first_rows(args.data, 200)), LATENCY_REQUESTS):
            started = time.perf_counter()
            model.predict([row])
            between = time.perf_counter()
            status, reply = ask(json.dumps({"rows": [row]}).encode())
            json.loads(reply)
            here.append(between - started)
            there.append(time.perf_counter() - between)
            assert status == 200, reply
    own, served = (1000 * statistics.median(times) for times in (here, there))
    return f"Median of one row: {own:.2f} ms here, {served:.2f} ms over HTTP (+{served - own:.2f})"


def start_up(args: argparse.Namespace, scratch: Path) -> str:
    pd.read_csv(args.data, nrows=1).to_csv(row := scratch / "row.csv", index=False)
    commands: tuple[list[str | Path], ...] = (
        [sys.executable, "-c", "import pandas, lightgbm"],
        [AUTOML, "predict", args.model, row, "--out", scratch / "out.csv"],
    )
    pairs = [[wall_seconds(command) for command in commands] for _ in range(START_UP_REPEATS)]
    bare, ours = map(statistics.median, zip(*pairs, strict=True))
    return f"Median: {bare:.2f} s to import, {ours:.2f} s to predict ({ours / bare:.2f} times)"


def repeated(args: argparse.Namespace, scratch: Path) -> Path:
    header, *lines = args.data.read_bytes().splitlines()
    with (big := scratch / "big.csv").open("wb") as file:
        file.write(header + b"\n")
        for start in range(0, args.rows, len(lines)):
            file.write(b"\n".join([*lines[: args.rows - start], b""]))
    return big


def batch(args: argparse.Namespace, scratch: Path) -> str:
    big, out = repeated(args, scratch), scratch / "out.csv"
    copy = "import pandas, sys; pandas.read_csv(sys.argv[1]).to_csv(sys.argv[2], index=False)"
    bare = wall_seconds([sys.executable, "-c", copy, big, out])
    ours = wall_seconds([AUTOML, "predict", args.model, big, "--out", out, "--quiet"])
    return f"{bare:.1f} s for pandas, {ours:.1f} s to predict ({ours / bare:.2f} times)"


def memory(args: argparse.Namespace, scratch: Path) -> str:
    big = repeated(args, scratch)
    used = usage([AUTOML, "predict", args.model, big, "--out", scratch / "out.csv", "--quiet"])
    with (scratch / "out.csv").open("rb") as file:
        scored = sum(1 for _ in file) - 1
    return (
        f"{scored:,} rows from {big.stat().st_size / 1e9:.2f} GB in {used.seconds:.0f} s, "
        f"with a peak of {used.peak_bytes / 1e9:.2f} GB"
    )


def load(args: argparse.Namespace, scratch: Path) -> str:
    shutil.copy(model_file(args.model), live := scratch / "live.automl")
    shutil.copy(model_file(args.other or args.model), other := scratch / "other.automl")
    body = json.dumps({"rows": first_rows(args.data, 1)}).encode()
    with server(live) as connect, ThreadPoolExecutor(args.connections) as pool:
        connect()(body)
        end = time.monotonic() + args.seconds

        def call(ask: Ask) -> list[tuple[tuple[int, bytes], float]]:
            calls = []
            while (started := time.monotonic()) < end:
                calls.append((ask(body), time.monotonic() - started))
            return calls

        callers = [pool.submit(call, connect()) for _ in range(args.connections)]
        time.sleep(args.seconds / 2)
        other.replace(live)
        calls = [each for caller in callers for each in caller.result()]  # a dropped one raises
    replies = collections.Counter(reply for reply, _ in calls)
    errors = sum(count for (status, _), count in replies.items() if status != 200)
    slow = statistics.quantiles([seconds for _, seconds in calls], n=100)[-1]
    return (
        f"{len(calls):,} requests, {errors} errors, 99% within {1000 * slow:.0f} ms; "
        f"requests by distinct answer: {list(replies.values())}"
    )


CHECKS = {"latency": latency, "start-up": start_up, "batch": batch, "memory": memory, "load": load}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path, help="a CSV file with a header, one row a line")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--connections", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--other", type=Path, help="another model of the same columns")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(CHECKS[arguments.check](arguments, Path(folder)))
