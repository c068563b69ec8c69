"""Runs the real scheduler on a fake clock, with recorded costs in place of fitting.

record_costs.py writes costs.json.
"""

import functools
import itertools
import json
import queue
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from automl.execution.cross_validate import TrialResult
from automl.runtime import Clock
from automl.search.candidates import Candidates
from automl.search.events import Progress
from automl.search.loop import SearchLoop
from automl.search.scheduler import Scheduler
from automl.search.space import load_space
from automl.settings import Settings
from tests.tables import mixed_table, task_of

COSTS = Path(__file__).with_name("costs.json")


def hourly(series, steps):
    random, hours = np.random.default_rng(0), np.arange(steps)
    shape = 1 + 0.2 * np.sin(hours * np.pi / 12) + 0.1 * random.normal(size=(series, steps))
    times = pd.date_range("2024-01-01", periods=steps, freq="h")
    table = pd.MultiIndex.from_product([range(series), times], names=["id", "time"])
    return table.to_frame(index=False).assign(
        y=(random.uniform(10, 100, (series, 1)) * shape).ravel()
    )


def clouds(rows, classes):
    random = np.random.default_rng(0)
    labels = random.integers(classes, size=rows)
    points = random.normal(size=(classes, 8))[labels] + random.normal(size=(rows, 8))
    return pd.DataFrame(points).add_prefix("x").assign(y=[f"class {n}" for n in labels])


SERIES = {"time_column": "time", "id_columns": ["id"]}
TABLES = {
    "ordinary": (lambda: mixed_table(rows=10_000), {}),
    "long horizon": (lambda: hourly(20, 10_000), SERIES | {"horizon": 1000}),
    "many classes": (lambda: clouds(10_000, 100), {}),
}


@functools.cache
def planned(name):
    table, options = TABLES[name]
    return task_of(table(), **options)


class RecordedCandidates(Candidates):
    """The recorded ensemble's weights go to each family's best trials so far."""

    def __init__(self, replay):
        self.replay, self.task = replay, replay.task
        self.folder = SimpleNamespace(trial_bytes=replay.model_bytes.get)
        self.records, self.kept, self.weights = [], [], {}

    def add(self, result):
        self.records.append(result.record)
        self.kept = [record for record in self.records if record.status == "ok"]

    def write_journal(self, event):
        pass

    def reweigh(self):
        costs, best = self.replay.costs, sorted(self.kept, key=lambda record: record.loss)
        self.replay.cpu_time += costs["weighing_seconds"]
        weights = {}
        for family, shares in costs["weights"].items():
            weights |= zip((e.model for e in best if e.family == family), shares, strict=False)
        weights = weights or {best[0].model: 1}
        self.weights = {name: share / sum(weights.values()) for name, share in weights.items()}
        return 1 + costs.get("gain", 1) / len(self.records)


class Replay(queue.Queue):
    """Stands in for the loop's inbox: time passes, and trials run, while the loop waits on it."""

    def __init__(self, name, budget, workers=2, slowdown=1, costs=None, **options):
        super().__init__()
        self.task, self.workers, self.slowdown = planned(name), workers, slowdown
        self.costs = json.loads(COSTS.read_text())[name] | (costs or {})
        self.records = {f: itertools.cycle(rows) for f, rows in self.costs["trials"].items()}
        self.time, self.cpu_time = self.costs["start_seconds"], 0.0
        self.running, self.model_bytes = [], {}
        settings = Settings.of({"target": "y", "time_budget": budget, **options})
        self.clock = Clock(0, budget, now=lambda: self.time, cpu_time=lambda: self.cpu_time)
        space = load_space(self.task, settings)
        # The same families, whichever extras are installed.
        families = {name: each for name, each in space.families.items() if not each.family.needs}
        space = replace(space, families=families)
        self.scheduler = Scheduler(space, self.task, settings, self.clock, workers, 1)
        self.candidates = RecordedCandidates(self)
        self.loop = SearchLoop(self.scheduler, self.candidates, settings, self.clock)
        self.loop.trial_queue.inbox = self
        self.reason = self.loop.run(Progress(self.clock, self.task.metric, True), lambda: None)
        self.trials = [record for record in self.candidates.records if record.number]

    @property
    def finishing_seconds(self):
        refits = [
            member.refit_seconds * self.costs["refit_ratio"] for member in self.candidates.members()
        ]
        return self.costs["saving_seconds"] + max(*refits, sum(refits) / self.workers)

    def get(self, block=True, timeout=0):
        while len(self.running) < self.workers and (trial := self.loop.trial_queue.take()):
            record = self._result(trial)
            self.running.append((self.time + record.fit_seconds, record))
        if self.empty():
            self.running.sort(key=lambda each: each[0])
            if self.running and self.running[0][0] <= self.time + timeout:
                self.time, record = self.running.pop(0)
                self.loop.trial_queue.deliver(TrialResult(record))
            else:
                self.time += timeout
        return super().get(block=False)

    def _result(self, trial):
        """A trial misses its estimate by as much as a recorded trial of its family did."""
        state, record = self.scheduler.states[trial.family_name], trial.record()
        unrecorded = itertools.repeat([1, 0, 0, 0, 1e12])
        slowness, refit_share, record.predict_ms, self.model_bytes[record.model], record.loss = (
            next(self.records.get(record.family, unrecorded))
        )
        seconds = state.seconds(trial.params, measured=False) * slowness * self.slowdown
        if seconds > trial.seconds and trial.family.stoppable:
            seconds, record.cut_short = trial.seconds, True
        elif seconds > trial.seconds and state.fits > 1 and not trial.must_finish:
            seconds, record.status = seconds / state.fits, "timed out"
        record.fit_seconds, record.refit_seconds = seconds, seconds * refit_share
        record.first_loss = record.loss
        return record
