"""The Tune trainable that runs trials on a Ray worker."""

import faulthandler
import math
import os
import pickle
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle
import psutil
import ray
from ray import tune

from automl.execution.payload import Payload
from automl.execution.process import PickledTrial, restore_home
from automl.io.limits import trial_memory

# The keys of the sweep's own entries in a Tune trial's config, and in its results.
SPEC, REPORT = "trial_spec", "report"
_WATCH_SECONDS, _REPORT_SECONDS = 0.1, 0.5


@dataclass
class Report:
    """What a worker tells the sweep with each result."""

    node: str
    memory: float  # bytes that the node has for trials
    unfit: str = ""  # why the node can run no trial
    running: bool = False
    seconds_left: float = math.inf  # until the worker ends itself
    result: bytes = b""
    peak_bytes: float = 0  # beyond what the worker held before the trial


class Worker(tune.Trainable):
    """Runs one trial after another, on a task that it reads once.

    Tune cannot stop a trial in mid-step, so the worker ends itself if one hangs or grows too big.
    """

    def setup(self, config: dict[str, Any], payload: Payload, home: str | None) -> None:  # type: ignore[override]
        """`home` is given on a private Ray, whose one node needs no check."""
        warnings.simplefilter("ignore")
        node = f"{ray.util.get_node_ip_address()} ({ray.get_runtime_context().get_node_id()[:6]})"
        self.idle = Report(node, trial_memory(), "" if home else payload.package_check()())
        self.thread, self.folder = ThreadPoolExecutor(1), ""
        if home:
            restore_home(home)
        if not self.idle.unfit:
            # Not at the top: Tune's own process imports this module, and needs no learner.
            from automl.execution.cross_validate import run_trial, thread_pools

            thread_pools()
            self.run_trial, self.task = run_trial, payload.open()
            if "skops" in payload.packages:
                import skops.io  # noqa: F401  (now, since later it would count as a slow fit)
        self.reset_config(self.config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        # Without the spec, the config in each result is the family and its hyperparameters.
        self.spec: PickledTrial | None = new_config.pop(SPEC)
        self.running: Future[Any] | None = None
        if self.folder:
            with suppress(OSError):
                Path(self.folder).rmdir()  # Tune makes one for each trial
        self.folder = self.logdir
        return True

    def step(self) -> dict[str, Any]:
        if self.spec is None:
            return {REPORT: self.idle}
        if self.running is None:
            self.held_before, self.peak = _memory_held(), 0
            self._restart_timer(self.spec.timeout)
            self.running = self.thread.submit(self._run, self.spec)
        reported_end = self.ends_at
        while not wait([self.running], _WATCH_SECONDS).done:
            self.peak = max(self.peak, _memory_held() - self.held_before)
            if self.peak > self.idle.memory:
                raise MemoryError(f"over {self.idle.memory / 2**30:.3g} GB")
            if self.ends_at > reported_end + _REPORT_SECONDS:
                # Only the time of a worker's end tells a hang from a crash.
                left = self.ends_at - time.monotonic()
                return {REPORT: replace(self.idle, running=True, seconds_left=left)}
        faulthandler.cancel_dump_traceback_later()
        record = (result := self.running.result()).record
        report = replace(self.idle, result=cloudpickle.dumps(result), peak_bytes=self.peak)
        return record.metrics | {"score": record.score, "status": record.status, REPORT: report}

    def cleanup(self) -> None:
        if self.running and not self.running.done():
            os._exit(1)  # nothing else stops the trial's thread

    def _restart_timer(self, seconds: float) -> None:
        self.ends_at = time.monotonic() + seconds
        if seconds < math.inf:
            # This timer fires even while native code holds the GIL.
            faulthandler.dump_traceback_later(seconds, file=2, exit=True)

    def _run(self, spec: PickledTrial) -> Any:
        trial = pickle.loads(spec.trial)
        fit = trial.family.fit

        def timed_fit(*arguments: Any) -> Iterator[Any]:
            self._restart_timer(spec.timeout)
            return fit(*arguments)

        if spec.per_fit:
            trial = replace(trial, family=replace(trial.family, fit=timed_fit))
        try:
            return self.run_trial(self.task, trial, threading.Event())
        except SystemExit as error:  # Ray would take it for a planned exit
            raise RuntimeError(f"the estimator called sys.exit({error.code!r})") from None


def _memory_held() -> int:
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)
