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

from scripts.harness import AUTOML, adopt_orphans, descendants, on_ray, trials, wait_for

# Every other kill comes after Ray's first trial, the rest between the launch and then.
SECONDS_ON_RAY, MORE_TRIALS = 3, 2


def sweep(run: Path, *limit: str) -> list[str]:
    options = ["--target", "species", "--workers", "2", "--quiet", "--out", str(run)]
    return [AUTOML, "sweep", "penguins", *options, *limit]


def kill_and_resume(run: Path, after_ray: bool, seconds: float) -> tuple[float, str]:
    """Returns when it killed, and what followed; fails if anything was lost or left behind."""
    with tempfile.TemporaryDirectory(prefix="f", dir="/tmp") as temporary:
        environment = os.environ | {"TMPDIR": temporary}
        command, started = sweep(run, "--max-trials", "100000"), time.monotonic()
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as driver:
            if after_ray:
                wait_for(lambda: on_ray(trials(run), driver.pid), "a trial on Ray")
            time.sleep(seconds)
            seen, killed_at = trials(run), time.monotonic() - started
            driver.kill()
        with contextlib.suppress(TimeoutError):
            wait_for(lambda: not (any(Path(temporary).iterdir()) or descendants()), "the end", 20)
        assert not descendants(), f"processes were left: {descendants()}"
        assert not any(Path(temporary).iterdir()), "temporary files were left"
    before, began = trials(run), (run / "run.json").exists()
    assert before[: len(seen)] == seen
    more = ["--max-trials", str(MORE_TRIALS)]
    again = [AUTOML, "resume", str(run), "--quiet", *more]
    subprocess.run(again if began else sweep(run, *more), check=True, capture_output=True)
    after = trials(run)
    assert after[: len(before)] == before and len(after) == len(before) + MORE_TRIALS
    tried = [json.dumps([each["family"], each["planned"]], sort_keys=True) for each in after]
    assert len(set(tried)) == len(tried), "a finished trial was repeated"
    # A long run keeps the models of its best trials only.
    best = sorted((each for each in after if each["status"] == "ok"), key=lambda each: each["loss"])
    best = best if len(best) < 100 else best[:10]
    kept = [run / "trials" / f"{each['model']}.zip" for each in best]
    assert all(map(Path.exists, kept)), "a finished trial lost its models"
    assert (run / "model.automl").exists() and not list(run.rglob(".partial-*"))
    assert not descendants()
    if not began:
        return killed_at, "had not begun, and ran again"
    remote = len(on_ray(before, driver.pid))
    return killed_at, f"resumed with {len(before)} trials, {remote} of them from Ray"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    adopt_orphans()
    moments = random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as folder:
        until_ray = 0.0
        for index in range(arguments.kills):
            after_ray = index % 2 == 0
            seconds = moments.uniform(0, SECONDS_ON_RAY if after_ray else until_ray)
            killed_at, story = kill_and_resume(Path(folder, str(index)), after_ray, seconds)
            until_ray = killed_at - seconds if after_ray else until_ray
            print(f"killed at {killed_at:.2f} s: {story}", flush=True)


if __name__ == "__main__":
    main()
