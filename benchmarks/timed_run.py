"""One system on one case: the command that `--wrap` prefixes.

The clock runs in here, so time that the wrapper spends waiting is not counted.
"""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.systems.job import Job

# Far beyond any overrun seen; it only keeps a hung system from stalling the suite.
GRACE_SECONDS = 300
GRACE_FACTOR = 3


def run_step(job: Job, step: str) -> float:
    """Run one step in a new process of the system's Python and return its wall time."""
    command = [job.python, "-m", "systems.worker", step, str(job.folder)]
    start = time.perf_counter()
    process = psutil.Popen(command, cwd=job.folder)
    try:
        status = process.wait(GRACE_SECONDS + GRACE_FACTOR * (job.budget or 0))
    except psutil.TimeoutExpired:
        for member in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        raise
    if status:
        raise subprocess.CalledProcessError(status, command)
    return time.perf_counter() - start


def main(folder: str) -> None:
    job = Job.read(Path(folder))
    fit_seconds = run_step(job, "fit")
    run_step(job, "predict")
    figures = json.loads(job.figures.read_text())
    job.figures.write_text(json.dumps(figures | {"fit_seconds": fit_seconds}))


if __name__ == "__main__":
    main(sys.argv[1])
