"""Runs sweeps on a real Ray cluster whose nodes share no network stack and no temporary folder.

python -m scripts.cluster [refusals] [nodes] [misfit] [job] [head]     (default: all; Linux)

Each node is a set of namespaces on a bridge that leads nowhere else.
"""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from scripts.harness import (
    AUTOML,
    ISOLATED,
    check,
    namespaces_work,
    path_with,
    scratch_environment,
    trials,
    wait_for,
    write_space,
)

RAY = str(Path(sys.executable).with_name("ray"))
HEAD = "10.77.0.1:6379"
SWEEP = [AUTOML, "sweep", "penguins", "--target", "species", "--folds", "2"]
TRIALS = 200


def shell(line: str) -> None:
    subprocess.run(["sh", "-ec", line], check=True)


class Node:
    def __init__(self, scratch: Path, number: int, *options: str, **variables: str) -> None:
        self.name, self.ip, self.private = f"node{number}", f"10.77.0.{number}", scratch / "p"
        own = ["--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self.holder = subprocess.Popen(["unshare", *own, "sleep", "infinity"])
        self.pid = wait_for(psutil.Process(self.holder.pid).children, "a namespace")[0].pid
        wait_for(lambda: psutil.Process(self.pid).name() == "sleep", "its mounts")
        shell(
            f"ip link add {self.name} type veth peer name eth0 netns {self.pid}; "
            f"ip link set {self.name} master lan up"
        )
        self.start(
            "sh",
            "-ec",
            f"ip link set lo up; ip address add {self.ip}/24 dev eth0; ip link set eth0 up; "
            f"echo {self.name} > /proc/sys/kernel/hostname; "
            f"mount -t tmpfs none {self.private}; mount -t tmpfs none /dev/shm",
        ).wait()
        self.folder = Path(f"/proc/{self.pid}/root{self.private}")  # as seen from outside
        role = ["--head"] if number == 1 else ["--address", HEAD]
        sizes = ["--num-cpus", "1", "--object-store-memory", str(10**8)]
        self.starting = self.start(
            *[RAY, "start", *role, "--node-ip-address", self.ip, *sizes, *options],
            env=os.environ | variables,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def start(self, *command: str | Path, **options: Any) -> subprocess.Popen[str]:
        enter = ["nsenter", "--target", str(self.pid), "--net", "--uts", "--pid", "--mount"]
        there = ["env", "-C", str(self.private)]
        return subprocess.Popen([*enter, *there, *command], text=True, **options)

    def fails(self, *command: str | Path, **variables: str) -> tuple[str, float]:
        """The message of a command that has to be refused, and the seconds until then."""
        started = time.monotonic()
        process = self.start(*command, env=os.environ | variables, stderr=subprocess.PIPE)
        message = process.communicate()[1].strip()
        print(f"       {message}")
        return message if process.returncode == 2 else "", time.monotonic() - started

    def up(self) -> Node:
        check(self.starting.wait() == 0, f"{self.name} is up")
        return self

    def pull_the_plug(self) -> None:
        self.holder.kill()
        self.holder.wait()


def hosts(run: Path) -> set[str]:
    return {trial["worker"].partition(":")[0] for trial in trials(run) if trial["worker"]}


def nodes(scratch: Path, head: Node) -> None:
    """A sweep uses every node, loses one, gains one and finishes."""
    second, third = Node(scratch, 2), Node(scratch, 3)
    second.up(), third.up()
    run, slow = scratch / "run", scratch / "slow"
    slow.touch()
    # The estimator's module and the metric's are on the head alone.
    grid = {"trouble": ["sleep"], "amount": [1], "only_while": [str(slow)]}
    write_space(head.folder, **grid, tag=list(range(TRIALS)))
    (head.folder / "scoring.py").write_text(
        "def hit_score(true, predicted):\n    return (true == predicted).mean()\n"
    )
    own = ["--space", "space.toml", "--metric", "scoring:hit_score", "--max-trials", str(TRIALS)]
    sweep = head.start(*SWEEP, *own, "--address", HEAD, "--out", run, stdout=subprocess.DEVNULL)

    def wait_for_trials_on(*names: str) -> None:
        wait_for(lambda: {*names} <= hosts(run) or sweep.poll() is not None, f"trials on {names}")
        check({*names} <= hosts(run), f"trials ran on {', '.join(names)}")

    wait_for_trials_on("node1", "node2", "node3")
    time.sleep(0.5)
    second.pull_the_plug()
    print("       node2 is gone")
    fourth = Node(scratch, 4).up()
    wait_for_trials_on("node4")
    slow.unlink()
    check(sweep.wait(120) == 0 and (run / "model.automl").exists(), "the sweep saved a model")
    tags = sorted(trial["params"]["tag"] for trial in trials(run) if trial["status"] == "ok")
    check(tags == list(range(TRIALS)), f"each of {TRIALS} trials finished once, the lost one too")
    third.pull_the_plug(), fourth.pull_the_plug()


def with_old_scipy(folder: Path) -> Path:
    (folder / "scipy-0.1.dist-info").mkdir(parents=True)
    (folder / "scipy-0.1.dist-info" / "METADATA").write_text("Name: scipy\nVersion: 0.1\n")
    return folder


def misfit(scratch: Path, head: Node) -> None:
    """A node with other packages joins in mid-search."""
    run, log = scratch / "misfit", scratch / "misfit.log"
    write_space(head.folder, trouble=["sleep"], amount=[0.5], tag=list(range(1000)))
    options = ["--space", "space.toml", "--max-trials", "1000", "--address", HEAD, "--out", run]
    with log.open("w") as progress:
        sweep = head.start(*SWEEP, *options, stdout=subprocess.DEVNULL, stderr=progress)
    wait_for(lambda: trials(run), "a trial")
    odd = Node(scratch, 5, PYTHONPATH=path_with(with_old_scipy(scratch / "old"))).up()
    wait_for(lambda: "gets no trials: it has scipy 0.1" in log.read_text(), "the node's name")
    count = len(trials(run))
    wait_for(lambda: len(trials(run)) > count + 1, "more trials")
    psutil.Process(sweep.pid).children()[0].terminate()
    check(sweep.wait(60) == 0 and hosts(run) == {head.name}, "an unfit node is named and left out")
    odd.pull_the_plug()


def refusals(scratch: Path, head: Node) -> None:
    """What cannot work is named before the search."""
    sweep = [*SWEEP, "--out", scratch / "refused", "--address"]
    message, seconds = head.fails(*sweep, "10.77.0.1:1")
    check("No Ray cluster answers" in message, f"a closed port is refused in {seconds:.1f} s")
    message, seconds = head.fails(*sweep, HEAD, RAY_AUTH_TOKEN="0" * 64)
    check("RAY_AUTH_TOKEN" in message, f"a wrong token is refused in {seconds:.1f} s")
    # These count as installed for the sweep alone.
    installed = with_old_scipy(head.folder / "installed")
    (installed / "rare.py").write_text("def hit_score(true, predicted):\n    return 1\n")
    message, _ = head.fails(
        *sweep, HEAD, "--metric", "rare:hit_score", PYTHONPATH=path_with(head.private / "installed")
    )
    check(head.ip in message and "lacks rare" in message, "a missing package is named")
    check("instead of 0.1" in message, "so is a version mismatch")
    check(not (scratch / "refused").exists(), "no run folder was made")


def job(scratch: Path, head: Node) -> None:
    (head.folder / "job").mkdir()
    write_space(head.folder / "job", tag=[1, 2, 3])
    run = scratch / "job"
    sweep = [*SWEEP, "--space", "space.toml", "--address", "auto", "--out", run]
    submit = [RAY, "job", "submit", "--address", "http://127.0.0.1:8265", "--working-dir", "job"]
    status = head.start(*submit, "--", *sweep, stdout=subprocess.DEVNULL).wait()
    finished = [trial for trial in trials(run) if trial["status"] == "ok"]
    check(status == 0 and len(finished) == 3, "a sweep ran under `ray job submit`")


def head_lost(scratch: Path, head: Node) -> None:
    run = scratch / "headless"
    write_space(head.folder, trouble=["sleep"], amount=[0.5], tag=list(range(6)))
    options = ["--space", "space.toml", "--max-trials", "6", "--address", HEAD, "--out", run]
    sweep = head.start(*SWEEP, *options, stdout=subprocess.DEVNULL)
    wait_for(lambda: trials(run), "a trial")
    # `ray start` has ended, so the node's first process has adopted the servers.
    for process in psutil.Process(head.pid).children():
        if process.name() in ("gcs_server", "raylet"):
            process.kill()
    killed_at = time.monotonic()
    status = sweep.wait(180)
    finished = [trial for trial in trials(run) if trial["status"] == "ok"]
    check(status == 0 and len(finished) == 6, "a sweep outlived its cluster")
    print(f"       and ended {time.monotonic() - killed_at:.0f} s later")


SCENES = {"refusals": refusals, "nodes": nodes, "misfit": misfit, "job": job, "head": head_lost}


def inside(scratch: Path, names: list[str]) -> None:
    shell("ip link set lo up; ip link add lan type bridge; ip link set lan up")
    head = Node(scratch, 1, f"--include-dashboard={'job' in names}").up()
    for name, scene in SCENES.items():
        if name in names:
            scene(scratch, head)


def main() -> None:
    if sys.argv[1:2] == ["--inside"]:
        inside(Path(sys.argv[2]), sys.argv[3:])
        return
    if not {*sys.argv[1:]} <= SCENES.keys():
        sys.exit(__doc__)
    if not namespaces_work():
        sys.exit("This needs `unshare`, `nsenter`, `ip` and the right to make namespaces.")
    # Short, since Ray's sockets go there.
    with tempfile.TemporaryDirectory(prefix="c", dir="/tmp") as scratch:
        Path(scratch, "p").mkdir()
        variables = scratch_environment(Path(scratch, "home")) | {
            "TMPDIR": f"{scratch}/p",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "off",
        }
        again = [sys.executable, "-m", "scripts.cluster", "--inside", scratch]
        status = subprocess.call([*ISOLATED, *again, *(sys.argv[1:] or SCENES)], env=variables)
    sys.exit(status)


if __name__ == "__main__":
    main()
