"""Chooses where trials run, and starts and stops that machinery."""

import socket
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import joblib

from automl.errors import SearchError, SettingsError
from automl.phrases import count
from automl.search.dispatch import Dispatch
from automl.search.host import Host
from automl.search.memory import allowance
from automl.search.messages import Launch
from automl.search.parcel import Parcel
from automl.search.relay import Relay
from automl.search.space import Space, names_estimators
from automl.search.threads import start_threads
from automl.settings.sweep import Settings
from automl.tasks.base import Task

# Starting Ray takes some core-seconds, which a shorter budget cannot win back.
RAY_FROM_SECONDS = 20
# From this many cells, one trial on several threads beats several trials that each copy the rows.
THREADED_FROM_CELLS = 30_000_000
MAX_THREADS = 8
CONNECT_SECONDS = 3
# For a cluster to let the sweep in and answer for its nodes, if the budget allows no more.
JOIN_SECONDS = 30


@dataclass(frozen=True)
class Layout:
    workers: int  # trials at once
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
        threads = f" of {self.threads} threads" * (self.threads > 1)
        where = "Ray Tune" + " on the running cluster" * self.attached
        return f"{where if self.on_ray else 'in this process'}, {workers}{threads}"


class Engine:
    """Ray starts as soon as the settings are known. Whenever it has no worker up, trials run on
    threads of this process, so neither a slow start nor a dead cluster stops the search.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.address, self.runtime_env = _cluster_to_join(settings)
        self.foreign = names_estimators(settings)
        self.layout = self._lay_out(threaded=False)
        self.host: Host | None = None
        self.ending = threading.Lock()
        self.trouble: object = None  # why Ray is not used after all
        allowance()  # refuses a mistyped limit before any work

    def _lay_out(self, threaded: bool) -> Layout:
        cores = self.settings.workers or joblib.cpu_count()
        if self.address:
            return Layout(cores, 1, on_ray=True, attached=True)
        threads = min(cores, MAX_THREADS) if threaded else 1
        workers = cores // threads
        pays = workers > 1 and (self.settings.budget or RAY_FROM_SECONDS) >= RAY_FROM_SECONDS
        # Only a worker can be killed, and a user's estimator may not stop by itself.
        must_kill = self.foreign and self.settings.budget is not None
        return Layout(workers, threads, on_ray=pays or must_kill, attached=False)

    def __enter__(self) -> Self:
        if self.layout.on_ray:
            preload = ("skops.io",) * self.foreign
            try:
                self.host = Host(
                    Launch(self.layout.workers, self.address, self.runtime_env, preload)
                )
            except OSError as error:
                if self.address:
                    raise SearchError(f"Ray cannot be started: {error}.") from error
                self.trouble = str(error)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def prepare(self, task: Task, space: Space) -> None:
        """Settle the layout. A cluster that cannot serve the task is refused here."""
        self.task = task
        self.layout = self._lay_out(task.shape.rows * task.shape.columns >= THREADED_FROM_CELLS)
        if not self.layout.on_ray:
            self.stop()
        elif self.host:
            self._pack(task, space)
            if self.address:
                self._join(self.host)

    def _pack(self, task: Task, space: Space) -> None:
        try:
            self.parcel = Parcel.pack(task, [each.family for each in space.families.values()])
        except Exception as error:
            cause = f"your metric or estimator cannot be pickled: {error}"
            if self.address:
                raise SearchError(f"Nothing can be sent to the cluster, since {cause}.") from error
            self.trouble = cause
            self.stop()

    def _hand_over(self, host: Host) -> int:
        """Returns the number of workers that Ray has room for."""
        most = self.settings.workers if self.address else self.layout.workers
        host.channel.send((self.parcel, most, self.layout.threads))
        if isinstance(answer := host.channel.receive(), str):
            raise SearchError(answer)
        return answer

    def _join(self, host: Host) -> None:
        patience = max(self.settings.budget or 20 * JOIN_SECONDS, JOIN_SECONDS)
        timer = threading.Timer(patience, host.process.kill)
        timer.start()
        try:
            self.layout = replace(self.layout, workers=self._hand_over(host))
        except (EOFError, OSError) as error:
            cause = host.last_words() if timer.is_alive() else f"no answer in {patience:.0f} s"
            raise SearchError(f"Cannot use the Ray cluster at {self.address}: {cause}.") from error
        finally:
            timer.cancel()

    def start(self, dispatch: Dispatch) -> None:
        if not self.address:
            # A Ray worker then waits for the trial that a thread began while Ray was starting.
            dispatch.here = replace(dispatch.here, slots=self.layout.workers)
        if self.host is None:
            self._run_without_ray(dispatch)
            return
        relay = Relay(dispatch, self.layout.attached)
        # A core is left for Ray's start, unless that drags on.
        most = self.layout.local_workers
        at_once = 1 if self.address else max(1, most - 1)
        self._stand_by(dispatch, at_once, lambda: relay.silent or not relay.workers)
        self._stand_by(dispatch, most - at_once, lambda: relay.silent)
        threading.Thread(
            target=self._serve, args=(self.host, relay), name="automl-ray", daemon=True
        ).start()

    def _stand_by(self, dispatch: Dispatch, threads: int, needed: Callable[[], bool]) -> None:
        start_threads(
            self.task,
            dispatch,
            threads,
            lambda: bool(self.host) and needed(),
            foreign_allowed=False,
        )

    def _serve(self, host: Host, relay: Relay) -> None:
        try:
            if not self.address:
                self._hand_over(host)
            relay.serve(host.channel)
        except Exception as error:
            if not relay.dispatch.closed.is_set():
                self.trouble = host.last_words() if isinstance(error, EOFError | OSError) else error
                self.stop()
                relay.give_back()
                self._run_without_ray(relay.dispatch)

    def _run_without_ray(self, dispatch: Dispatch) -> None:
        workers = self.layout.workers
        if self.trouble:
            dispatch.inbox.put(f"Trials go on in this process, without Ray: {self.trouble}")
            workers = dispatch.planner.workers = self.layout.local_workers
            dispatch.here = replace(dispatch.here, slots=workers)
        start_threads(self.task, dispatch, workers)

    def stop(self) -> None:
        """Ray's processes and files are gone when this returns."""
        with self.ending:
            if host := self.host:
                self.host = None
                host.end()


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


def check_reachable(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not (host and port.isdecimal() and int(port) < 2**16):
        raise SettingsError(
            "--address takes host:port or auto. From outside the cluster, use `ray job submit`."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SearchError(f"No Ray cluster answers at {address}: {cause}.") from error
