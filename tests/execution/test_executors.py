"""One contract for both executors: each trial of a queue is run, and delivered once."""

import os
import queue
import time

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from automl.execution import ThreadExecutor
from automl.execution.tune import TuneExecutor
from automl.io.read import read_table
from automl.runtime import Clock
from automl.search.scheduler import Scheduler
from automl.search.space import load_space
from automl.search.trial_queue import TrialQueue
from automl.settings import Settings
from automl.tasks.planning import plan_task
from scripts.harness import descendants

DEPTHS = [1, 2, 3, -1]  # scikit-learn refuses the last


def on_threads(task, families):
    return ThreadExecutor(task, workers=1)


def on_tune(task, families):
    executor = TuneExecutor(cpus=1)
    executor.prepare(task, families, most_workers=1, threads=1)
    return executor


@pytest.mark.parametrize("new_executor", [on_threads, pytest.param(on_tune, marks=pytest.mark.ray)])
def test_every_trial_is_delivered_once_and_nothing_is_left(new_executor, monkeypatch, temporary):
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    tree = DecisionTreeClassifier(random_state=0)
    space = {"tree": {"estimator": tree, "max_depth": DEPTHS}}
    settings = Settings.of({"target": "species", "folds": 2, "max_trials": 9, "space": space})
    task = plan_task(read_table("penguins", settings), settings)
    space, before = load_space(task, settings), descendants()
    trials = TrialQueue(Scheduler(space, task, settings, Clock(time.monotonic(), None), 1, 1))
    executor = new_executor(task, [each.family for each in space.families.values()])

    results = []
    executor.start(trials)
    try:
        while len(results) < len(DEPTHS) + 1:
            if not isinstance(message := trials.inbox.get(timeout=180), str):
                results.append(message)
            assert "without Ray" not in str(message)
            trials.inbox.task_done()
    finally:
        trials.closed.set()
        executor.stop()

    baseline, stump, _, deep, refused = results
    assert [each.record.params["max_depth"] for each in results[1:]] == DEPTHS
    assert executor.finished == len(DEPTHS)
    # A stump tells one of three species from the others; three levels tell nearly all apart.
    truth = task.truth.values
    hits = [np.mean(each.predictions.argmax(1) == truth) for each in (baseline, stump, deep)]
    assert hits == pytest.approx([152 / 344, 0.78, 0.95], abs=0.04)
    assert deep.models
    assert refused.record.status == "failed" and "max_depth" in refused.record.note
    assert deep.record.worker.endswith(f":{os.getpid()}") == (new_executor is on_threads)

    with pytest.raises(queue.Empty):
        trials.inbox.get_nowait()
    assert not trials.abandoned()
    assert descendants().keys() <= before.keys()
    assert not list(temporary.iterdir())
