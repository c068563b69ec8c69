"""What runs on a Ray worker."""

import pickle
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import psutil
import ray
from ray import tune

from automl.search.memory import allowance
from automl.search.messages import Order
from automl.search.trial import Trial, run_trial, thread_pools
from automl.search.tune.nodes import comparison

_REPORT_SECONDS, _WATCH_SECONDS = 1.0, 0.1
_IDLE_SECONDS = (0.02, 0.2)


class Ticket:
    """Tune copies, flattens and prints whatever it can see into, so it gets this closed box."""

    def __init__(self, parcel: "ray.ObjectRef", check: bool, order: Order | None) -> None:
        self.parcel, self.check, self.order = parcel, check, order

    def __deepcopy__(self, memo: object) -> "Ticket":
        return self

    def __repr__(self) -> str:
        return "ticket"


@dataclass
class Report:
    node: str
    allowance: float
    unfit: str = ""  # why this node can run no trial
    outcome: bytes | None = None
    fits_begun: int = 0
    peak_bytes: float = 0  # beyond what the worker held before the trial


class Worker(tune.Trainable):
    """Lives for the whole sweep, and reads the task from the object store once. A trial runs on a
    thread, so that each of Tune's steps can report on its progress and memory.
    """

    def setup(self, config: dict[str, Any]) -> None:
        warnings.simplefilter("ignore")
        self.process, self.thread = psutil.Process(), ThreadPoolExecutor(1)
        name = f"{ray.util.get_node_ip_address()} ({ray.get_runtime_context().get_node_id()[:6]})"
        self.report = Report(name, allowance())
        parcel = ray.get(config["ticket"].parcel)
        if config["ticket"].check:
            self.report.unfit = comparison(parcel.packages)()
        if not self.report.unfit:
            thread_pools()
            self.task = parcel.open()
            if "skops" in parcel.packages:
                import skops.io  # noqa: F401  (now, since later it would count as a slow fit)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.report = Report(self.report.node, self.report.allowance, self.report.unfit)
        self.order: Order | None = new_config["ticket"].order
        self.running: Future[bytes] | None = None
        self.pause = 0.0
        return True

    def step(self) -> dict[str, Any]:
        if self.order is None:
            time.sleep(self.pause)
            self.pause = min(max(2 * self.pause, _IDLE_SECONDS[0]), _IDLE_SECONDS[1])
            return {"report": self.report}
        if self.running is None:
            self.held_before = self._held()
            self.running = self.thread.submit(self._run, self.order)
        report, until = self.report, time.monotonic() + _REPORT_SECONDS
        while time.monotonic() < until and report.peak_bytes <= report.allowance:
            if wait([self.running], _WATCH_SECONDS).done:
                self.order = None
                return {"report": replace(report, outcome=self.running.result())}
            report.peak_bytes = max(report.peak_bytes, self._held() - self.held_before)
        return {"report": report}

    def _held(self) -> int:
        memory = self.process.memory_info()
        return memory.rss - getattr(memory, "shared", 0)

    def _run(self, order: Order) -> bytes:
        trial: Trial = pickle.loads(order.trial)
        fit = trial.family.fit

        def counted(*arguments: Any) -> Iterator[Any]:
            self.report.fits_begun += 1
            return fit(*arguments)

        if order.each_fit:
            trial = replace(trial, family=replace(trial.family, fit=counted))
        try:
            return cloudpickle.dumps(run_trial(self.task, trial, threading.Event()))
        except SystemExit as error:  # Ray would take it for a planned exit
            raise RuntimeError(f"the estimator called sys.exit({error.code!r})") from None
