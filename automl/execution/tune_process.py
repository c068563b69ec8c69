"""The program that runs Ray Tune for one sweep, until that sweep kills it or dies.

Each of the sweep's configurations is one Tune trial. A worker takes seconds to start, and Tune
discards one that has no trial. So a worker starts under a trial without a configuration, and its
latest trial stays open until the sweep has the next one for it.
"""

import logging
import math
import os
import queue
import re
import sys
import threading
import time
from contextlib import chdir, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import psutil
import ray
from ray import tune
from ray.exceptions import ObjectLostError, OutOfMemoryError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from automl.errors import AutoMLError
from automl.execution.cluster import check_nodes, connect, last_line
from automl.execution.process import Channel, Fault, PickledTrial, restore_home
from automl.execution.worker import REPORT, SPEC, Report, Worker

_RECOUNT_SECONDS, _IDLE_SECONDS, _LATENCY_SECONDS = 1.0, 0.02, 0.3
_MAX_FAILED_STARTS = 3


class Sweep(Channel):
    """The connection to the sweep. When that closes, this process cleans up after itself."""

    def __init__(self, folder: Path) -> None:
        super().__init__(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
        for stream in (0, 1):  # so that Ray and its children neither use the pipes nor hold them
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        self.folder, self.messages = folder, queue.SimpleQueue[Any]()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self.messages.put(self.receive())
        # Becoming another program also ends the main thread, which may be starting more of Ray.
        command = [sys.executable, "-P", "-m", "automl.execution.process", str(self.folder)]
        os.execv(sys.executable, command)

    def send(self, *message: Any) -> None:
        with suppress(BrokenPipeError):
            super().send(*message)

    def call(self, event: str, *arguments: Any) -> Any:
        """Call the `TuneExecutor` method for `event`."""
        self.send(event, *arguments)
        return self.messages.get()[0]


@dataclass
class _LiveTrial:
    spec: PickledTrial | None  # until its result is in
    pid: int | None = None  # of its worker, once that is up
    ends_at: float | None = None  # when its worker will end itself; None until it has begun


class Coordinator(tune.Callback):
    """Keeps as many workers as Ray has room for, gives each a trial, and passes on the results."""

    def __init__(self, sweep: Sweep, most_workers: int | None, threads: int) -> None:
        self.sweep, self.most_workers, self.threads = sweep, most_workers, threads
        self.scheduler = _Scheduler()
        self.live: dict[str, _LiveTrial] = {}
        self.idle: dict[tuple[str, float], list[Trial]] = {}  # by node and its memory
        self.next_trial: _LiveTrial | None = None  # for the worker that has just been freed
        self.failed_starts, self.paused_until = 0, 0.0
        self.said: set[str] = set()
        self._recount()

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its settings for a restore, which is the journal's job here."""
        return {}

    def _recount(self) -> None:
        cpus = int(ray.cluster_resources().get("CPU", 0)) // self.threads
        self.capacity = max(1, min(cpus, self.most_workers or cpus))
        self.counted_at = time.monotonic()

    def _workers(self) -> int:
        return sum(each.pid is not None for each in self.live.values())

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if time.monotonic() - self.counted_at > _RECOUNT_SECONDS:
            self._recount()
            self.sweep.call("size", self._workers(), self.capacity)
        for node, waiting in self.idle.items():
            if waiting and (spec := self.sweep.call("idle", *node)):
                done = waiting.pop()
                self.next_trial = _LiveTrial(spec, self.live.pop(done.trial_id).pid)
                self.scheduler.controller.stop_trial(done)
                with suppress(OSError):
                    Path(str(done.local_path)).rmdir()  # unless a logger has written there
                return
        if all(each.ends_at and not each.spec for each in self.live.values()):
            time.sleep(_IDLE_SECONDS)  # with nothing to wait for, Tune's loop would spin

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        # Asking for more workers than there is room for makes an autoscaler add nodes.
        room = (self.most_workers or self.capacity) - len(self.live) - bool(self.next_trial)
        if room > 0 and time.monotonic() >= self.paused_until:
            self.live[trial_id] = _LiveTrial(None)
            return {SPEC: None}
        live, self.next_trial = self.next_trial, None
        if not (live and live.spec):
            return None
        self.live[trial_id] = live
        return live.spec.config | {SPEC: live.spec}

    def on_trial_start(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        if (live := self.live[trial.trial_id]).spec:
            live.ends_at = time.monotonic() + live.spec.timeout

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict, **info: Any
    ) -> None:
        # Taken out, so that Tune neither keeps nor logs predictions and models.
        report: Report = result.pop(REPORT)
        live = self.live[trial.trial_id]
        live.ends_at = time.monotonic() + report.seconds_left
        if report.unfit:
            self._say_once(f"The node {report.node} gets no trials: it {report.unfit}.")
        elif not report.running:
            if live.spec:
                self.sweep.call("result", live.spec.name, report.result, report.peak_bytes)
                live.spec.trial, live.spec = b"", None
            else:
                live.pid, self.failed_starts, self.counted_at = result["pid"], 0, -math.inf
            self.idle.setdefault((report.node, report.memory), []).append(trial)

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        live, error = self.live.pop(trial.trial_id), Path(trial.error_file).read_text()
        fault, detail = fault_of(error)
        self.counted_at = -math.inf
        if live.spec:
            if live.ends_at is None:
                fault = "unstarted"
            elif fault == "crashed" and time.monotonic() > live.ends_at - _LATENCY_SECONDS:
                fault = "hung"
            self.sweep.call("error", live.spec.name, fault, detail)
        elif fault != "lost":
            self.failed_starts += 1
            self.paused_until = time.monotonic() + min(self.failed_starts - 1, 30)
            cause = f"A worker could not start: {last_line(error)}"
            if self.failed_starts >= _MAX_FAILED_STARTS and not self._workers():
                _exit(cause)
            self._say_once(cause)

    def give_back(self, error: Exception) -> None:
        """Hand back the running trials, of which `error` may name one that Ray has killed."""
        for live in self.live.values():
            if live.spec and re.search(rf"\bpid={live.pid}\b", str(error)):
                self.sweep.call("error", live.spec.name, *fault_of(str(error)))
            elif live.spec:
                self.sweep.call("error", live.spec.name, "lost")
        self.sweep.call("size", 0, self.capacity)

    def _say_once(self, line: str) -> None:
        if line not in self.said:
            self.said.add(line)
            self.sweep.call("message", line)


def fault_of(error: str) -> tuple[Fault, str]:
    """What an error's text says of its cause. Ray tells these cases apart only there."""
    if "low on memory" in error:
        return "memory", " (its machine ran short)"
    if (last := last_line(error)).startswith("MemoryError: "):
        return "memory", f" ({last.partition(': ')[2]})"
    if "Traceback" in error or 'File "' in error:
        return "crashed", f": {last}"
    if "worker process has died" in error:
        return "crashed", ", or the system killed it"
    return "lost", ""


class _Searcher(Searcher):
    def __init__(self, coordinator: Coordinator) -> None:
        super().__init__()
        self.coordinator = coordinator

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        return self.coordinator.suggest(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The sweep has had the result already."""


class _Scheduler(FIFOScheduler):
    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self.controller, self.newest = tune_controller, trial

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict) -> str:
        return self.CONTINUE if result[REPORT].running else self.NOOP

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """A freed worker gets the trial just made for it. In first-in order it would go to one
        whose own worker is still starting, and Tune would discard that one, again and again.
        """
        return self.newest if self.newest.status == Trial.PENDING else None


def _start_private_ray(cpus: int) -> None:
    ray.init(
        address="local",
        num_cpus=cpus,
        num_gpus=0,
        include_dashboard=False,
        log_to_driver=False,
        logging_level=logging.CRITICAL,
    )
    servers = {each.name(): each for each in psutil.Process().children()}

    def watch() -> None:
        # Ray itself would wait a minute for them to come back.
        while True:
            for name in servers.keys() & {"gcs_server", "raylet"}:
                with suppress(psutil.Error):
                    if servers[name].status() != psutil.STATUS_ZOMBIE:
                        continue
                _exit(f"Ray's {name} process died.")
            time.sleep(0.2)

    threading.Thread(target=watch, daemon=True).start()


def main(folder: Path) -> None:
    sweep = Sweep(folder)
    cpus, address, runtime_env, home = sweep.messages.get()
    try:
        # Ray puts its working folder first on the import path of every worker, on every node.
        with chdir(folder.anchor):
            if address:
                connect(address, runtime_env)
            else:
                _start_private_ray(cpus)
        restore_home(home)
        payload, most_workers, threads, mode = sweep.messages.get()
        if address:
            check_nodes(payload.package_check())
    except AutoMLError as error:
        sweep.send(0, str(error))
        threading.Event().wait()
    # As NumPy arrays, they are shared by a node's workers without a copy.
    payload = replace(payload, arrays=[np.frombuffer(each, np.uint8) for each in payload.arrays])
    trainable = tune.with_parameters(Worker, payload=payload, home=None if address else home)
    del payload
    coordinator = Coordinator(sweep, most_workers, threads)
    sweep.send(coordinator.capacity, "")
    while True:
        try:
            _tuner(trainable, coordinator, mode, folder).fit()
        except RuntimeError as error:
            # Tune ends the experiment when Ray kills a worker for memory, or loses a result.
            if not isinstance(error.__cause__, OutOfMemoryError | ObjectLostError):
                raise
            coordinator.give_back(error)
        coordinator = Coordinator(sweep, most_workers, threads)


def _tuner(trainable: Any, coordinator: Coordinator, mode: str, folder: Path) -> tune.Tuner:
    return tune.Tuner(
        tune.with_resources(trainable, {"cpu": coordinator.threads}),
        tune_config=tune.TuneConfig(
            metric="score",
            mode=mode,
            search_alg=_Searcher(coordinator),
            scheduler=coordinator.scheduler,
            num_samples=-1,
            reuse_actors=True,
            trial_name_creator=lambda trial: str(trial.config[SPEC] or "start_worker"),
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=folder.name, storage_path=str(folder), callbacks=[coordinator], verbose=0
        ),
    )


def _exit(cause: str) -> NoReturn:
    """The sweep shows the log's last line. Ray's handlers would hold up a normal exit."""
    print(f"\n{' '.join(cause.split())}", file=sys.stderr, flush=True)
    os._exit(1)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except Exception as error:
        _exit(f"{type(error).__name__}: {last_line(error)}")
