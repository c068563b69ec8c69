"""Kills sweeps with SIGKILL at random moments, and checks that each one resumes with nothing lost.

python -m scripts.faults [--kills 20] [--seed 0]
"""

import argparse
import contextlib
import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from scripts.harness import AUTOML, adopt_orphans, descendants, trials, wait_for

# Kills fall within the time that a short sweep takes. The victims are longer, so that none has
# ended by then, but short enough to keep every trial's models.
SHORT, LONG, MORE_TRIALS = 20, 95, 2


def sweep(run: Path, count: int) -> list[str]:
    options = ["--target", "species", "--workers", "2", "--quiet", "--out", str(run)]
    return [AUTOML, "sweep", "penguins", *options, "--max-trials", str(count)]


def kill_and_resume(run: Path, seconds: float) -> str:
    """Returns what happened; fails if anything was lost or left behind."""
    with tempfile.TemporaryDirectory(prefix="f", dir="/tmp") as temporary:
        environment = os.environ | {"TMPDIR": temporary}
        command = sweep(run, LONG)
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as driver:
            time.sleep(seconds)
            seen = trials(run)
            driver.kill()
        with contextlib.suppress(TimeoutError):
            wait_for(lambda: not descendants(), "the sweep's processes to end", seconds=20)
        assert not descendants(), f"processes were left: {descendants()}"
        assert not any(Path(temporary).iterdir()), "temporary files were left"
    before, began = trials(run), (run / "run.json").exists()
    assert before[: len(seen)] == seen
    again = [AUTOML, "resume", str(run), "--quiet", "--max-trials", str(MORE_TRIALS)]
    subprocess.run(again if began else sweep(run, MORE_TRIALS), check=True, capture_output=True)
    after = trials(run)
    assert after[: len(before)] == before and len(after) == len(before) + MORE_TRIALS
    tried = [json.dumps([each["family"], each["planned"]], sort_keys=True) for each in after]
    assert len(set(tried)) == len(tried), "a finished trial was repeated"
    kept = [run / "trials" / f"{each['model']}.zip" for each in after if each["status"] == "ok"]
    assert all(map(Path.exists, kept)), "a finished trial lost its models"
    assert (run / "model.automl").exists() and not list(run.rglob(".partial-*"))
    assert not descendants()
    if driver.returncode == 0:
        return "had already finished"
    return f"resumed with {len(before)} trials" if began else "had not begun, and ran again"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    adopt_orphans()
    moments = random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        subprocess.run(sweep(Path(folder, "whole"), SHORT), check=True, capture_output=True)
        whole = time.monotonic() - started
        for index in range(arguments.kills):
            seconds = moments.uniform(0, whole)
            story = kill_and_resume(Path(folder, str(index)), seconds)
            print(f"killed at {seconds:.2f} s of {whole:.1f}: {story}", flush=True)


if __name__ == "__main__":
    main()
