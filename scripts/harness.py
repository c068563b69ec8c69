"""What the cluster and fault scripts, the engine's benchmarks and its tests share (Linux)."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

AUTOML = str(Path(sys.executable).with_name("automl"))
TROUBLES = Path(__file__).with_name("troubles.py")
_AS_ROOT = ["--map-root-user"] if os.geteuid() else []
# A network with no way out, and a process tree that ends with its first process.
ISOLATED = ["unshare", *_AS_ROOT, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
_PR_SET_CHILD_SUBREAPER = 36


def namespaces_work() -> bool:
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        return False
    trial = [*ISOLATED, "ip", "link", "add", "one", "type", "veth", "peer", "name", "two"]
    return subprocess.run(trial, capture_output=True).returncode == 0


def scratch_environment(home: Path) -> dict[str, str]:
    """None of Ray's variables, and a home whose marker file keeps Ray from asking cloud metadata
    addresses where it runs.
    """
    home.mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    kept = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    return kept | {"HOME": str(home)}


def path_with(folder: Path) -> str:
    """PYTHONPATH with `folder` in front. The rest may choose the release of Ray."""
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def write_space(folder: Path, **parameters: list[Any] | range) -> Path:
    """A space of `troubles.Guesser`, with that module beside it."""
    shutil.copy(TROUBLES, folder)
    lines = ["[families.guesser]", 'estimator = "troubles:Guesser"']
    for name, values in parameters.items():
        if isinstance(values, range):
            lines.append(f"{name} = {{ low = {values[0]}, high = {values[-1]} }}")
        else:
            lines.append(f"{name} = {json.dumps(values)}")
    (folder / "space.toml").write_text("\n".join(lines))
    return folder / "space.toml"


def trials(run: Path) -> list[dict[str, Any]]:
    """The journal's whole trial entries, read without the code under test."""
    journal = run / "journal.jsonl"
    records = []
    for line in journal.read_text().splitlines() if journal.exists() else []:
        try:
            records.append(json.loads(line))
        except ValueError:
            continue
    return [each for each in records if each["event"] == "trial" and each["number"]]


def on_ray(done: list[dict[str, Any]], driver: int) -> list[dict[str, Any]]:
    """Those of the trials that did not run in the process `driver`."""
    return [each for each in done if each["worker"] and not each["worker"].endswith(f":{driver}")]


def wait_for(condition: Callable[[], Any], what: str, seconds: float = 300) -> Any:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}.")
        time.sleep(0.05)
    return found


def adopt_orphans() -> None:
    """From now on, whatever a child leaves behind becomes a child of this process."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants(pid: int | None = None) -> dict[int, str]:
    """The command line of each one that is alive."""
    found = {}
    for process in psutil.Process(pid).children(recursive=True):
        try:
            if process.status() != psutil.STATUS_ZOMBIE:
                found[process.pid] = " ".join(process.cmdline())
        except psutil.Error:
            continue
    return found


def check(holds: Any, claim: str) -> None:
    print(f"{'ok    ' if holds else 'FAILED'} {claim}", flush=True)
    if not holds:
        sys.exit(1)
