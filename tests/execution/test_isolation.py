"""What a sweep does to the machine and the process that it runs in."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.harness import AUTOML, trials, write_space

WATCHED_SWEEP = f"""
import json, subprocess, time
from pathlib import Path
import psutil

command = "sweep penguins --target species --folds 2 --workers 2 --space space.toml --out run"
command += " --max-trials 99"
sweep = subprocess.Popen([{AUTOML!r}, *command.split()], stdout=subprocess.DEVNULL)
listening = set()
while sweep.poll() is None:
    listening |= {{each.laddr.ip for each in psutil.net_connections() if not each.raddr}}
    time.sleep(0.1)
names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
ipv6 = dict(line.split() for line in Path("/proc/net/snmp6").read_text().splitlines())
print(json.dumps(dict(
    status=sweep.returncode,
    listening=list(listening),
    unroutable=int(counts[names.index("OutNoRoutes")]) + int(ipv6["Ip6OutNoRoutes"]),
    left=[each.name() for each in psutil.process_iter() if each.status() != "zombie"],
    shared=[str(each) for each in Path("/dev/shm").iterdir()],
)))
"""


# An estimator that notes what a worker sees, and a Tune callback that notes what Tune sees.
OBSERVERS = """
import json, os, sys, time
from pathlib import Path
from sklearn.dummy import DummyClassifier

HERE = Path(__file__).parent

class Observer(DummyClassifier):
    def fit(self, x, y):
        ray_folder = next(Path(os.environ["TMPDIR"]).glob("*/ray"))
        mode = ray_folder.parent.stat().st_mode & 0o777
        seen = dict(path=sys.path, home=str(Path.home()), mode=mode)
        (HERE / f"worker{os.getpid()}.json").write_text(json.dumps(seen))
        time.sleep(0.2)
        return super().fit(x, y)
"""
CALLBACK = """
import json
from pathlib import Path
from ray import tune

class Recorder(tune.Callback):
    def on_trial_result(self, iteration, trials, trial, result, **info):
        if "score" in result:
            with Path("tune.jsonl").open("a") as file:
                print(json.dumps([str(trial), trial.config, result], default=repr), file=file)
"""
SPACE = f"""
[families.own]
estimator = "observers:Observer"
strategy = ["prior", "uniform"]
random_state = {list(range(8))}
"""


@pytest.mark.ray
def test_a_local_sweep_runs_on_tune_in_private_and_leaves_nothing(isolated, tmp_path, temporary):
    for name, text in {
        "observers.py": OBSERVERS,
        "noting.py": CALLBACK,
        "space.toml": SPACE,
    }.items():
        (tmp_path / name).write_text(text)
    # With an empty home, only the sweep itself can keep Ray from asking where it runs.
    setup = (
        "rm home/ray_bootstrap_config.yaml; mount -t tmpfs -o size=1m none /dev/shm; "
        "export RAY_TUNE_CALLBACKS=noting.Recorder PYTHONPATH=$PYTHONPATH:$PWD"
    )
    result = isolated(WATCHED_SWEEP, setup)
    seen = json.loads(result.stdout)
    assert seen["status"] == 0, result.stderr
    assert seen["listening"]
    assert set(seen["listening"]) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert seen["unroutable"] == 0

    assert len(seen["left"]) == 2  # the shell and the watcher
    assert not seen["shared"]
    assert not [*temporary.iterdir(), *(tmp_path / "home").iterdir()]
    assert "without Ray" not in result.stderr

    workers = [json.loads(file.read_text()) for file in tmp_path.glob("worker*.json")]
    assert len(workers) == 2
    for worker in workers:
        assert (worker["mode"], worker["home"]) == (0o700, str(tmp_path / "home"))
        assert not [each for each in worker["path"] if not each or str(temporary) in each]

    noted = [json.loads(line) for line in (tmp_path / "tune.jsonl").read_text().splitlines()]
    on_tune = {name: (config, result) for name, config, result in noted if name != "baseline"}
    assert len(on_tune) == len(trials(tmp_path / "run")) == 16
    for trial in trials(tmp_path / "run"):
        config, result = on_tune[trial["model"]]
        assert result["config"] == {"family": "own"} | trial["params"]
        assert config.items() >= result["config"].items()
        assert result["score"] == result["log_loss"] == trial["metrics"]["log_loss"]


@pytest.mark.slow
def test_two_sweeps_at_once_one_with_a_long_tmpdir(start, tmp_path):
    (long := tmp_path / ("long" * 30)).mkdir()
    space = write_space(tmp_path, tag=[1, 2, 3])
    command = ["sweep", "penguins", "--target", "species", "--space", space, "--workers", 2]
    sweeps = [start(*command), start(*command, TMPDIR=str(long))]
    for sweep in sweeps:
        assert "without Ray" not in sweep.communicate(timeout=300)[1]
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
        folds=2, workers=2, max_trials=2, out=out,
    )
    assert state() == before
    assert all(not e.worker.endswith(f":{os.getpid()}") for e in run.records if e.number)

sweep("first")
assert "ray" not in sys.modules

import ray
ray.init(num_cpus=2, include_dashboard=False, object_store_memory=10**8)
sweep("second")
assert ray.get(ray.remote(num_cpus=2)(lambda: 7).remote(), timeout=60) == 7
"""


@pytest.mark.slow
def test_repeated_sweeps_leave_the_caller_and_its_ray_as_they_were(isolated, tmp_path):
    result = isolated(REPEATED_SWEEPS, "export RAY_USAGE_STATS_ENABLED=0")
    assert "2 workers, on Ray Tune once it is up" in result.stderr
    assert "the running Ray cluster has room for 2 workers" in result.stderr
    for run in ("first", "second"):
        assert [trial["status"] for trial in trials(tmp_path / run)] == ["ok", "ok"]


@pytest.mark.slow
@pytest.mark.ray
def test_a_real_cluster_loses_a_node_and_gains_one(namespaces):
    command = [sys.executable, "-m", "scripts.cluster", "nodes"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "finished once" in result.stdout
