"""What a sweep does to the machine and the process that it runs in."""

import json
import subprocess
import sys
from pathlib import Path

from scripts.harness import AUTOML, trials, write_space

WATCHED_SWEEP = f"""
import json, subprocess, time
from pathlib import Path
import psutil
from scripts.harness import descendants

command = "sweep penguins --target species --folds 2 --workers 2 --space space.toml --out run"
sweep = subprocess.Popen([{AUTOML!r}, *command.split()], stdout=subprocess.DEVNULL)
listening, programs = set(), set()
while sweep.poll() is None:
    listening |= {{each.laddr.ip for each in psutil.net_connections() if not each.raddr}}
    programs |= set(descendants().values())
    time.sleep(0.1)
names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
ipv6 = dict(line.split() for line in Path("/proc/net/snmp6").read_text().splitlines())
print(json.dumps(dict(
    status=sweep.returncode,
    listening=list(listening),
    programs=list(programs),
    unroutable=int(counts[names.index("OutNoRoutes")]) + int(ipv6["Ip6OutNoRoutes"]),
    left=[each.name() for each in psutil.process_iter() if each.status() != "zombie"],
    shared=[str(each) for each in Path("/dev/shm").iterdir()],
)))
"""


def test_a_local_sweep_stays_on_loopback_and_leaves_nothing(isolated, tmp_path, temporary):
    write_space(tmp_path, trouble=["sleep"], amount=[0.1], tag=list(range(16)))
    result = isolated(WATCHED_SWEEP, "mount -t tmpfs -o size=1m none /dev/shm")
    seen = json.loads(result.stdout)
    assert seen["status"] == 0
    assert seen["listening"]
    assert set(seen["listening"]) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert seen["unroutable"] == 0

    programs = {" ".join(words.split()[:4]) for words in seen["programs"]}
    assert any("raylet" in each for each in programs)
    for unwanted in ("dashboard", "runtime_env/agent", "monitor", "setup_worker"):
        assert not [each for each in programs if unwanted in each.replace(str(sys.prefix), "")]
    assert len(seen["left"]) == 2  # the shell and the watcher
    assert not seen["shared"]
    assert not list(temporary.iterdir())
    assert [file.name for file in (tmp_path / "home").iterdir()] == ["ray_bootstrap_config.yaml"]

    assert "ray" not in result.stderr.replace("Ray Tune, 2 workers", "").lower()
    assert len({trial["worker"] for trial in trials(tmp_path / "run")}) == 2


def test_two_sweeps_at_once_one_with_a_long_tmpdir(start, tmp_path):
    (long := tmp_path / ("long" * 30)).mkdir()
    space = write_space(tmp_path, tag=[1, 2, 3])
    command = ["sweep", "penguins", "--target", "species", "--space", space, "--workers", 2]
    sweeps = [start(*command), start(*command, TMPDIR=str(long))]
    for sweep in sweeps:
        assert "without Ray" not in sweep.communicate(timeout=120)[1]
        assert sweep.returncode == 0
    runs = list((tmp_path / "automl-runs").iterdir())
    assert [[trial["status"] for trial in trials(run)] for run in runs] == [["ok"] * 3] * 2


REPEATED_SWEEPS = """
import os, signal, sys, time
import automl
from sklearn.dummy import DummyClassifier

class Own(DummyClassifier):
    pass

def sweep(out):
    state = lambda: (dict(os.environ), [signal.getsignal(s) for s in (2, 15)], os.getcwd())
    before = state()
    space = {"own": {"estimator": Own, "strategy": ["prior", "uniform"]}}
    metric = lambda true, predicted: (true == predicted).mean()
    run = automl.sweep(
        "penguins", "species", space=space, metric=metric, greater_is_better=True,
        folds=2, workers=2, out=out,
    )
    assert state() == before
    assert all(not e.worker.endswith(f":{os.getpid()}") for e in run.entries if e.number)

sweep("first")
assert "ray" not in sys.modules

import ray
ray.init(num_cpus=2, include_dashboard=False, object_store_memory=10**8)
sweep("second")
assert ray.get(ray.remote(num_cpus=2)(lambda: 7).remote(), timeout=60) == 7
"""


def test_repeated_sweeps_leave_the_caller_and_its_ray_as_they_were(isolated, tmp_path):
    result = isolated(REPEATED_SWEEPS, "export RAY_USAGE_STATS_ENABLED=0")
    assert "Ray Tune, 2 workers" in result.stderr
    assert "Ray Tune on the running cluster, 2 workers" in result.stderr
    for run in ("first", "second"):
        assert [trial["status"] for trial in trials(tmp_path / run)] == ["ok", "ok"]


def test_a_real_cluster_loses_a_node_and_gains_one(namespaces):
    command = [sys.executable, "-m", "scripts.cluster", "nodes"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "finished once" in result.stdout
