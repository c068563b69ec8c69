"""Chooses where trials run, and starts and stops that machinery."""

import sys
import threading
from dataclasses import dataclass

import joblib

from automl.errors import SearchError, SettingsError
from automl.search.dispatch import Dispatch
from automl.search.environment import ray_environment
from automl.search.threads import start_threads
from automl.settings.sweep import Settings
from automl.tasks.base import Task

# Starting Ray takes about ten core-seconds, which a shorter budget cannot win back.
RAY_FROM_SECONDS = 20
# From this many cells, one trial on several threads beats several trials that each copy the rows.
THREADED_FROM_CELLS = 30_000_000
MAX_THREADS = 8


@dataclass(frozen=True)
class Layout:
    workers: int  # trials at once; on a cluster, until its size is known
    threads: int  # for each trial
    on_ray: bool
    attached: bool  # Ray belongs to a cluster or to the caller

    @classmethod
    def choose(cls, task: Task, settings: Settings) -> "Layout":
        if settings.address and "://" in settings.address:
            raise SettingsError(
                "--address takes host:port or auto. From outside the cluster, "
                "run the sweep with `ray job submit`."
            )
        ray = sys.modules.get("ray")
        running = ray is not None and ray.is_initialized() and settings.workers != 1
        cores = settings.workers or joblib.cpu_count()
        big = task.shape.rows * task.shape.columns >= THREADED_FROM_CELLS
        if settings.address or running:
            return cls(cores, 1, on_ray=True, attached=True)
        threads = min(cores, MAX_THREADS) if big else 1
        workers = cores // threads
        long_enough = (settings.budget or RAY_FROM_SECONDS) >= RAY_FROM_SECONDS
        return cls(workers, threads, on_ray=workers > 1 and long_enough, attached=False)

    @property
    def cores(self) -> int:
        """How many this process may use."""
        return min(self.workers * self.threads, joblib.cpu_count())

    def describe(self) -> str:
        if self.attached:
            return "Ray Tune, on the running cluster"
        workers = f"{self.workers} worker{'s' * (self.workers > 1)}"
        threads = f" of {self.threads} threads" * (self.threads > 1)
        return f"{'Ray Tune' if self.on_ray else 'in this process'}, {workers}{threads}"


class Engine:
    """Ray starts, runs and stops on a thread of its own. Until its first worker is up, trials run
    in this process, so no time is lost and the main thread stays free to end the sweep.
    """

    def __init__(self, task: Task, dispatch: Dispatch, layout: Layout, settings: Settings) -> None:
        self.task, self.dispatch, self.layout, self.settings = task, dispatch, layout, settings
        self.worker_ready = threading.Event()
        self.threads: list[threading.Thread] = []
        self.ray_thread = threading.Thread(target=self._run_ray, name="automl-ray", daemon=True)

    def start(self) -> None:
        if not self.layout.on_ray:
            self.threads = start_threads(self.task, self.dispatch, self.layout.workers)
            return
        count = 1 if self.layout.attached else self.layout.cores // self.layout.threads - 1
        self.threads = start_threads(
            self.task, self.dispatch, max(1, count), self.worker_ready.is_set, foreign_allowed=False
        )
        self.ray_thread.start()

    def _run_ray(self) -> None:
        try:
            with ray_environment(embedded=not self.layout.attached):
                from automl.search import tune

                if not self.dispatch.closed.is_set():
                    tune.run(
                        self.task, self.dispatch, self.layout, self.settings, self.worker_ready
                    )
        except Exception as error:
            self._carry_on_without_ray(error)

    def _carry_on_without_ray(self, error: Exception) -> None:
        if self.dispatch.closed.is_set():
            return
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        if self.layout.attached:
            failure = (
                error if isinstance(error, SearchError) else SearchError(f"Ray failed. {cause}")
            )
            self.dispatch.inbox.put(failure)
            return
        self.dispatch.inbox.put(f"Ray failed, so trials go on in this process. {cause}")
        self.worker_ready.set()
        self.threads += start_threads(self.task, self.dispatch, self.layout.workers)

    def stop(self) -> None:
        """Wait until Ray's processes and files are gone."""
        self.dispatch.closed.set()
        if self.ray_thread.is_alive():
            self.ray_thread.join()
