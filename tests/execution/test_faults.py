"""Real sweeps, through the command, meet what long jobs meet."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import automl
from scripts.harness import AUTOML, descendants, on_ray, path_with, trials, wait_for, write_space

# With a trial count, a search does not stop for lack of gain.
ENDLESS = ("--time-budget", "10m", "--max-trials", 100_000)


def alive(pids):
    everyone = psutil.process_iter(["status"])
    return [p for p in everyone if p.pid in pids and p.info["status"] != psutil.STATUS_ZOMBIE]


@pytest.mark.ray
def test_troubled_trials_are_recorded_with_their_cause_and_never_repeated(sweep, start, tmp_path):
    causes = {
        "hang": "hung",
        "crash": "crashed its worker",
        "hog": "out of memory",
        "exit": "sys.exit(3)",
        "raise": "ZeroDivisionError",
    }
    space = write_space(tmp_path, trouble=[*causes, "none"], amount=[400])
    options = ["--space", space, "--workers", 2, "--time-budget", 600, "--folds", 50]
    process = sweep(*options, AUTOML_MEMORY_GB="0.2")
    assert process.wait(400) == 0, process.stderr.read()
    done = {trial["params"]["trouble"]: trial for trial in trials(tmp_path / "run")}
    assert done.pop("none")["status"] == "ok"
    for trouble, cause in causes.items():
        assert done[trouble]["status"] == "failed"
        assert cause in done[trouble]["note"]

    assert start("resume", "run", "--trust", "--time-budget", 45).wait(90) == 0
    assert len(trials(tmp_path / "run")) == 6


@pytest.mark.slow
def test_a_grid_that_only_hangs_is_given_up_even_with_one_worker(sweep, tmp_path):
    space = write_space(tmp_path, trouble=["hang"], tag=list(range(500)))
    process = sweep("--space", space, "--workers", 1, "--time-budget", 3)
    assert process.wait(200) == 2
    assert "hung" in process.stderr.read().splitlines()[-1]
    assert len(trials(tmp_path / "run")) <= 2


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
def test_a_signal_to_the_process_group_saves_the_best_model(number, sweep, tmp_path, temporary):
    process = sweep("--workers", 2, *ENDLESS)
    wait_for(lambda: on_ray(trials(tmp_path / "run"), process.pid), "a trial on Ray")
    family = descendants(process.pid)
    os.killpg(process.pid, number)
    output, progress = process.communicate(timeout=60)
    assert process.returncode == 0
    assert "interrupted" in output
    assert "Traceback" not in progress
    assert automl.load(tmp_path / "run").metadata.score < 0.3
    assert not alive(family)
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    "victim",
    [
        pytest.param("gcs_server", marks=pytest.mark.ray),
        pytest.param("raylet", marks=pytest.mark.slow),
        pytest.param("tune_process", marks=pytest.mark.slow),
    ],
)
def test_the_search_says_so_and_goes_on_when_ray_dies(victim, sweep, tmp_path, temporary):
    space = write_space(tmp_path, trouble=["sleep"], amount=[0.4], tag=list(range(8)))
    process = sweep("--space", space, "--workers", 2, "--max-trials", 8)
    wait_for(lambda: trials(tmp_path / "run"), "a trial")
    family = descendants(process.pid)
    pid = next(pid for pid, line in family.items() if victim in " ".join(line.split()[:4]))
    os.kill(pid, signal.SIGKILL)
    assert process.wait(60) == 0
    assert "without Ray" in process.stderr.read()
    done = trials(tmp_path / "run")
    here = sum(t["worker"].endswith(f":{process.pid}") for t in done)
    assert f"ran on Ray Tune, and {here} on threads" in process.stdout.read()
    assert sorted(t["params"]["tag"] for t in done if t["status"] == "ok") == list(range(8))
    assert not alive(family)
    assert not list(temporary.iterdir())


# Raises, once, what Tune raises when Ray's memory monitor has killed a worker.
MEMORY_MONITOR = """
from pathlib import Path
from ray import exceptions, tune

class Monitor(tune.Callback):
    def on_trial_result(self, iteration, trials, trial, result, **info):
        self.pid = result["pid"]

    def on_step_end(self, iteration, trials, **info):
        if trials[-1].status == "RUNNING" and trials[-1].config.get("tag") == 1:
            error = exceptions.OutOfMemoryError(f"The node is low on memory: pid={self.pid}")
            raise RuntimeError(f"Caught unexpected exception: {error}") from error
"""


@pytest.mark.slow
def test_tune_goes_on_after_ray_kills_a_worker_for_memory(sweep, tmp_path):
    (tmp_path / "monitor.py").write_text(MEMORY_MONITOR)
    space = write_space(tmp_path, tag=[0, 1, 2])
    options = ["--space", space, "--workers", 1, "--time-budget", "10m"]
    process = sweep(*options, RAY_TUNE_CALLBACKS="monitor.Monitor", PYTHONPATH=path_with(tmp_path))
    assert "3 trials ran on Ray Tune, and 0" in process.communicate(timeout=400)[0]
    first, killed, last = trials(tmp_path / "run")
    assert first["status"] == last["status"] == "ok"
    assert "out of memory" in killed["note"]


def test_a_running_sweep_can_be_read_but_not_written_and_resumes_after_a_kill(
    sweep, start, tmp_path
):
    run = tmp_path / "run"
    process = sweep("--workers", 1, *ENDLESS)
    wait_for(lambda: len(trials(run)) >= 2, "two trials")
    process.send_signal(signal.SIGSTOP)
    rival, board = start("resume", "run"), start("leaderboard", "run", "--format", "json")
    assert "Another process is writing" in rival.communicate()[1]
    assert {t["model"] for t in trials(run)} <= {row["model"] for row in json.load(board.stdout)}
    process.kill()
    process.wait()

    before = trials(run)
    with (run / "journal.jsonl").open("a") as journal:
        journal.write('{"event": "trial", "model": "to')
    assert start("resume", "run", "--max-trials", 2).wait(60) == 0
    assert trials(run)[:-2] == before

    with (run / "data.parquet").open("ab") as data:
        data.write(b"\0")
    with pytest.raises(automl.AutoMLError, match="has changed"):
        automl.resume(run)


def test_a_killed_sweep_leaves_no_process_and_no_file(sweep, tmp_path, temporary):
    process = sweep("--workers", 2, *ENDLESS)
    wait_for(lambda: "raylet" in str(descendants(process.pid)), "Ray's start")
    family = descendants(process.pid)
    process.kill()
    wait_for(lambda: not (any(temporary.iterdir()) or alive(family)), "the clean-up", seconds=20)


@pytest.mark.slow
def test_the_fault_script_passes():
    command = [sys.executable, "-m", "scripts.faults", "--kills", "1"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "killed at" in result.stdout


def test_a_full_disk_is_named_and_leaves_the_run_resumable(isolated, tmp_path):
    program = f"""
import subprocess
from pathlib import Path
from scripts.harness import trials, wait_for

run = Path("small/run")
command = "sweep penguins --target species --workers 1 --time-budget 10m --quiet --out small/run"
sweep = subprocess.Popen([{AUTOML!r}, *command.split()])
wait_for(lambda: trials(run), "a trial")
subprocess.run("cat /dev/zero > small/filler", shell=True, capture_output=True)
assert sweep.wait() == 2
before = trials(run)
Path("small/filler").unlink()
subprocess.run([{AUTOML!r}, "resume", run, "--max-trials", "1", "--quiet"], check=True)
assert trials(run)[:-1] == before
"""
    result = isolated(program, "mkdir small; mount -t tmpfs -o size=40m none small")
    [line] = [line for line in result.stderr.splitlines() if not line.startswith("Guardrail")]
    assert "No space left on device" in line and "automl resume" in line


def test_an_address_where_nothing_listens_is_refused_before_any_work(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(automl.AutoMLError, match=f"No Ray cluster answers at {address}"):
            automl.sweep("penguins", "species", address=address, out=tmp_path / "run")
    with pytest.raises(automl.AutoMLError, match="ray job submit"):
        automl.sweep("penguins", "species", address=f"ray://{address}", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
