"""Wall time and peak memory of a command.

`python -m benchmarks.measure RESULT.json COMMAND...` writes the wall time to a file. Started under
a prefix that waits for its turn, it times the command and not the wait.
"""

import contextlib
import dataclasses
import json
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

SAMPLE_SECONDS = 0.1


@dataclasses.dataclass(frozen=True)
class Usage:
    seconds: float
    peak_bytes: int


def wall_seconds(command: Sequence[str | Path], **options: Any) -> float:
    """Time a command from start to exit. Options go to `subprocess.run`; a failure raises."""
    start = time.perf_counter()
    subprocess.run(command, check=True, **options)
    return time.perf_counter() - start


def tree_bytes(pid: int) -> int:
    """Memory of a process and its descendants, as PSS: a shared page counts once (Linux)."""
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                total += process.memory_full_info().pss
    return total


def usage(command: Sequence[str | Path], **options: Any) -> Usage:
    """Run a command and sample its tree's memory. Options go to `subprocess.Popen`.

    Sampling takes some CPU from the command: use `wall_seconds` where only time matters.
    """
    start = time.perf_counter()
    peak = 0
    with subprocess.Popen(command, **options) as process:
        while process.returncode is None:
            peak = max(peak, tree_bytes(process.pid))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=SAMPLE_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Usage(time.perf_counter() - start, peak)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps({"seconds": wall_seconds(sys.argv[2:])}))
