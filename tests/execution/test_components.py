"""The trial queue, the choice of executor, payloads and the run folder, without Ray."""

import pickle
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automl
from automl.execution.cross_validate import TrialResult
from automl.execution.engine import Engine
from automl.execution.payload import Payload
from automl.families.tabular.estimator import family_of
from automl.files import atomic_path
from automl.io import limits
from automl.io.read import read_table
from automl.runtime import Clock
from automl.search.scheduler import Scheduler
from automl.search.space import load_space
from automl.search.trial_queue import TrialQueue
from automl.settings import Settings, import_named
from automl.storage.folder import RunFolder
from automl.tasks.planning import plan_task

SETTINGS = Settings.of({"target": "species", "max_trials": 100})
TASK = plan_task(read_table("penguins", SETTINGS), SETTINGS)


def new_trial_queue():
    clock = Clock(time.monotonic(), None)
    return TrialQueue(Scheduler(load_space(TASK, SETTINGS), TASK, SETTINGS, clock, 4, 1))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.integers(0, 100), min_size=11, max_size=11), st.lists(st.booleans(), max_size=9))
def test_trials_share_a_machine_only_while_they_fit_and_none_is_dropped(megabytes, takes):
    trial_queue = new_trial_queue()
    needs = dict(zip(trial_queue.scheduler.states, megabytes * 3, strict=False))
    for family, need in needs.items():
        trial_queue.peak_bytes[family] = need * 1e6
    running, numbers = [], []
    for take in takes:
        if not take and running:
            trial_queue.deliver(TrialResult(running.pop(0).record()))
        elif trial := trial_queue.take(node="small", memory=100e6):
            running.append(trial)
            numbers.append(trial.number)
        assert sum(needs[trial.family_name] for trial in running) <= 100
        assert running or not take
    assert numbers == list(range(len(numbers)))


def test_a_trial_too_big_to_share_goes_to_another_machine():
    trial_queue = new_trial_queue()
    assert trial_queue.take(node="one", memory=1).number == 0
    assert trial_queue.take(node="one", memory=1) is None
    assert trial_queue.take(node="other", memory=1).number == 1


def test_a_lost_trial_is_tried_once_more():
    trial_queue = new_trial_queue()
    name = trial_queue.take().record().model
    for began in (False, True, False):
        trial_queue.retry(name, began)
        assert trial_queue.take().record().model == name
    trial_queue.retry(name)
    assert trial_queue.inbox.get_nowait().record.status == "failed"
    assert trial_queue.take().record().model != name


def test_a_mistyped_memory_limit_is_refused(monkeypatch):
    monkeypatch.setenv("AUTOML_MEMORY_GB", "lots")
    with pytest.raises(automl.AutoMLError, match="AUTOML_MEMORY_GB"):
        Engine(SETTINGS, custom=False)


@pytest.mark.parametrize("version", [0, 1])
def test_reading_and_trials_keep_to_the_same_container_limit(version, tmp_path, monkeypatch):
    files = [tmp_path / "memory.max", tmp_path / "memory.limit_in_bytes"]
    files[0].write_text("max\n")
    files[version].write_text(f"{2**30}\n")
    monkeypatch.setattr(limits, "_CONTAINER_LIMITS", files)
    assert limits.trial_memory() == 0.85 * 2**30
    assert limits.available_memory() < 2**30


@pytest.mark.parametrize(
    ("cores", "options", "custom", "on_ray"),
    [
        (2, {}, False, True),
        (2, {"time_budget": 30}, False, False),
        (8, {"time_budget": 30}, False, True),
        (64, {"time_budget": 10}, False, False),
        (2, {"time_budget": 20, "workers": 2}, False, True),
        (2, {"time_budget": 600, "workers": 1}, False, False),
        (1, {"time_budget": 600}, False, False),
        (1, {"time_budget": 5}, True, True),
        (2, {"max_trials": 5}, False, True),
    ],
)
def test_tune_is_chosen_where_its_start_pays(cores, options, custom, on_ray, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: cores)
    assert Engine(Settings.of({"target": "y"} | options), custom).layout.on_ray == on_ray


def test_a_sweep_that_ends_before_ray_is_up_says_so(tmp_path, capsys):
    run = automl.sweep("penguins", "species", max_trials=1, folds=2, workers=2, out=tmp_path)
    assert "0 trials ran on Ray Tune, and 1 on threads of this process." in run.summary.notes
    assert "Ray Tune is up," not in capsys.readouterr().err


def test_a_payload_carries_the_users_modules_and_only_those_it_needs(tmp_path, monkeypatch):
    files = {
        "my_metric.py": "def score():\n    from my_tools.deep import answer\n    return answer\n",
        "my_tools/__init__.py": "",
        "my_tools/deep.py": "from . import other\nanswer = other.half * 2\n",
        "my_tools/other.py": "half = 21\n",
        "my_secrets.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    table = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    payload = Payload.pack((import_named("my_metric:score"), table), [family_of(None)])
    assert set(payload.sources) == {"my_metric", "my_tools", "my_tools.deep", "my_tools.other"}
    assert {"numpy", "skops"} <= payload.packages.keys()
    assert len(payload.arrays) == 1

    for name in files:
        (tmp_path / name).unlink()
    program = "import pickle, sys; f, x = pickle.load(sys.stdin.buffer).open(); print(f(), x[0, 2])"
    opened = subprocess.check_output(
        [sys.executable, "-c", program], input=pickle.dumps(payload, 5)
    )
    assert opened.split() == [b"42", b"2.0"]


def test_a_sweep_killed_before_it_began_blocks_nothing(tmp_path):
    run = tmp_path / "run"
    with RunFolder.claimed(run) as folder:
        for file in (folder.data_file, folder.test_file, run / ".partial-0-run.json"):
            file.write_text("torn")
        with pytest.raises(automl.AutoMLError, match="Another process"), RunFolder.claimed(run):
            pass
    with pytest.raises(automl.AutoMLError, match="same `automl sweep` command"):
        automl.resume(run)
    automl.sweep("penguins", "species", max_trials=1, workers=1, out=run, quiet=True)
    assert not [*run.glob(".partial-*"), *run.glob("test.*")]
    with pytest.raises(automl.AutoMLError, match="never overwritten"):
        automl.sweep("penguins", "species", out=run)


def test_a_folder_of_the_users_own_is_never_taken_for_a_stillborn_run(tmp_path):
    (tmp_path / "trials").mkdir()
    (tmp_path / "data.parquet").write_text("mine")
    with pytest.raises(automl.AutoMLError, match="never overwritten"):
        automl.sweep("penguins", "species", out=tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {"trials", "data.parquet"}


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (file := tmp_path / "file").write_text("old")
    with pytest.raises(automl.AutoMLError, match="No space"), atomic_path(file) as partial:
        partial.write_text("ne")
        raise OSError(28, "No space left on device")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_failing_report_costs_only_the_report(tmp_path, monkeypatch):
    monkeypatch.setattr("automl.report.sweep.write_sweep_report", lambda *_: 1 / 0)
    run = automl.sweep("penguins", "species", max_trials=1, workers=1, out=tmp_path, quiet=True)
    assert "ZeroDivisionError" in run.summary.notes[-1]
    assert len(automl.load(tmp_path).classes_) == 3
