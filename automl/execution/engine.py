"""Chooses the executors for a sweep, and starts and stops them."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import joblib

from automl.errors import count
from automl.execution import Executor, ThreadExecutor, TrialSource
from automl.execution.cluster import check_reachable
from automl.execution.tune import TuneExecutor
from automl.families import Family
from automl.io.limits import available_memory, trial_memory
from automl.settings import Settings
from automl.tasks import Task

# Starting Ray takes over ten core-seconds, which a smaller budget cannot win back.
TUNE_FROM_SECONDS, TUNE_FROM_CORE_SECONDS = 20, 120
# A search without a time budget starts Ray only once it has lasted this long.
TUNE_AFTER_SECONDS = 10
# From this many cells, one trial on several threads beats several trials that each copy the rows.
THREADED_FROM_CELLS = 30_000_000
MAX_THREADS = 8
# For a cluster to let the sweep in and answer for its nodes, if the budget allows no more.
JOIN_SECONDS = 30


@dataclass(frozen=True)
class Layout:
    """How many trials run at once, and where."""

    workers: int
    threads: int  # for each trial
    on_ray: bool
    attached: bool  # Ray belongs to a cluster or to the caller

    @property
    def cores(self) -> int:
        """How many this process may use."""
        return min(self.workers * self.threads, joblib.cpu_count())

    @property
    def local_workers(self) -> int:
        return max(1, self.cores // self.threads)

    def describe(self) -> str:
        workers = count(self.workers, "worker")
        workers += f" of {self.threads} threads" * (self.threads > 1)
        if self.attached:
            return f"the running Ray cluster has room for {workers}"
        return (
            f"{workers}, on Ray Tune once it is up"
            if self.on_ray
            else f"in this process, {workers}"
        )


class Engine:
    """The executors of one sweep. Threads use whichever cores Ray Tune has no worker on, so
    neither a slow start nor a dead cluster stops the search.

    `custom` says whether the search space has estimators of the user's own.
    """

    def __init__(self, settings: Settings, custom: bool) -> None:
        self.settings, self.custom = settings, custom
        self.address, runtime_env = _cluster_to_join(settings)
        self.layout = self._lay_out(threaded=False)
        self.tune = TuneExecutor(self.layout.workers, self.address, runtime_env)
        self.executors: list[Executor] = [self.tune]
        if not (settings.budget or settings.workers or self.address or custom):
            self.tune.delay = TUNE_AFTER_SECONDS
        trial_memory()  # refuses a mistyped limit before any work

    def _lay_out(self, threaded: bool) -> Layout:
        budget, cores = self.settings.budget or math.inf, self.settings.workers
        wanted = cores or self.custom or budget * joblib.cpu_count() >= TUNE_FROM_CORE_SECONDS
        cores = cores or joblib.cpu_count()
        if self.address:
            return Layout(cores, 1, on_ray=True, attached=True)
        threads = min(cores, MAX_THREADS) if threaded else 1
        workers = cores // threads
        pays = bool(wanted) and workers > 1 and budget >= TUNE_FROM_SECONDS
        # Only a worker can be killed, and a user's estimator may not stop by itself.
        must_kill = self.custom and budget < math.inf
        return Layout(workers, threads, on_ray=pays or must_kill, attached=False)

    def __enter__(self) -> Self:
        if self.layout.on_ray and not self.tune.delay:
            self.tune.launch()  # now, so that Ray comes up while the table is read
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def prepare(self, task: Task, families: Sequence[Family]) -> None:
        """Settle the layout. A cluster that cannot serve the task is refused here."""
        self.task = task
        self.layout = self._lay_out(task.shape.rows * task.shape.columns >= THREADED_FROM_CELLS)
        if not self.layout.on_ray:
            self.tune.stop()
            return
        most = self.settings.workers if self.address else self.layout.workers
        self.tune.prepare(task, families, most, self.layout.threads)
        if self.address:
            patience = max(self.settings.budget or 20 * JOIN_SECONDS, JOIN_SECONDS)
            self.layout = replace(self.layout, workers=self.tune.join(patience))

    def start(self, trials: TrialSource) -> None:
        layout, tune = self.layout, self.tune
        memory = min(trial_memory(), available_memory())
        self.threads = ThreadExecutor(self.task, layout.workers, memory)
        if layout.on_ray:
            self.threads.workers = layout.local_workers
            self.threads.active = self._spare_workers
            self.threads.custom_allowed = lambda: bool(tune.failure)
            tune.memory, tune.on_failure = memory, lambda: trials.resize(layout.local_workers)
            if not layout.attached:
                # A Ray worker then waits for the trial that a thread began while Ray was starting.
                self.threads.slots = layout.workers
            tune.start(trials)
        self.threads.start(trials)
        self.executors.append(self.threads)

    def _spare_workers(self) -> int:
        """How many threads should run trials now."""
        most = self.layout.local_workers
        if not self.tune.responding:
            return most
        if self.tune.workers:
            return 0 if self.address else most - self.tune.workers
        # One core is left for Ray's start.
        return 1 if self.address else max(1, most - (self.layout.threads == 1))

    def stop(self) -> None:
        """Ray's processes and files are gone when this returns."""
        for executor in self.executors:
            executor.stop()

    def summary(self) -> list[str]:
        """Where the trials ran, unless threads were the only executor."""
        if not self.layout.on_ray:
            return []
        tune, threads = count(self.tune.finished, "trial"), self.threads.finished
        return [f"{tune} ran on Ray Tune, and {threads:,} on threads of this process."]


def _cluster_to_join(settings: Settings) -> tuple[str | None, dict[str, Any] | None]:
    """The address that was given, or that of a Ray which the caller started, and its set-up."""
    ray = sys.modules.get("ray")
    running = ray and ray.is_initialized() and not ray.util.client.ray.is_connected()
    if ray and running and (settings.address == "auto" or not settings.address):
        if settings.address or settings.workers != 1:
            context = ray.get_runtime_context()
            return context.gcs_address, dict(context.runtime_env)
    elif settings.address:
        check_reachable(settings.address)
    return settings.address or None, None
