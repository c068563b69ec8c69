"""Feeds the sweep's trials to Ray Tune, and its results back.

Each of the sweep's trials is one of Tune's. A worker with nothing to do keeps its last one going,
since Tune would discard a worker without a trial.
"""

import importlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray import tune
from ray.tune.execution import class_cache
from ray.tune.execution.tune_controller import TuneController
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler

from automl.search.messages import Fault, Order
from automl.search.parcel import Parcel
from automl.search.tune.link import Link
from automl.search.tune.worker import Report, Ticket, Worker

_RECOUNT_SECONDS = 1.0
_MOST_FAILED_STARTS = 3


@dataclass
class _Seat:
    """One of Tune's live trials."""

    order: Order | None
    has_worker: bool
    trial: TuneTrial | None = None  # once it has begun
    fits_begun: int = 0
    progressed_at: float = 0.0
    killed: bool = False


class Feed:
    """Keeps as many workers as the cluster has room for, and a trial on each."""

    def __init__(self, link: Link, parcel: Parcel, most: int | None, threads: int) -> None:
        self.link, self.most, self.threads = link, most, threads
        arrays = [np.frombuffer(array, np.uint8) for array in parcel.arrays]
        self.parcel = ray.put(replace(parcel, arrays=arrays))
        self.seats: dict[str, _Seat] = {}
        self.next_order: Order | None = None  # for the worker that has just been freed
        self.failed_starts, self.paused_until = 0, 0.0
        self.said: set[str] = set()
        self._recount()

    def _recount(self) -> None:
        cpus = int(ray.cluster_resources().get("CPU", 0)) // self.threads
        self.capacity = max(1, min(cpus, self.most or cpus))
        self.counted_at = self.link.clock()

    def next_ticket(self, trial_id: str) -> Ticket | None:
        # Asking for more workers than there is room for makes an autoscaler add nodes.
        room = (self.most or self.capacity) - len(self.seats) - bool(self.next_order)
        if room > 0 and self.link.clock() >= self.paused_until:
            # A new worker starts without an order, so no trial waits on one that never comes.
            self.seats[trial_id] = _Seat(None, has_worker=False)
        elif self.next_order:
            self.seats[trial_id], self.next_order = _Seat(self.next_order, has_worker=True), None
        else:
            return None
        return Ticket(self.parcel, bool(self.link.launch.address), self.seats[trial_id].order)

    def began(self, trial: TuneTrial) -> None:
        seat = self.seats[trial.trial_id]
        seat.trial, seat.progressed_at = trial, self.link.clock()

    def reported(self, trial_id: str, report: Report) -> bool:
        """Whether the worker moves on to another trial."""
        seat = self.seats[trial_id]
        if report.unfit:
            self._say_once(f"The node {report.node} gets no trials: it {report.unfit}.")
        if report.unfit or seat.killed:
            return False
        if not seat.has_worker:
            seat.has_worker, self.failed_starts = True, 0
            self._tell_size()
        if seat.order and report.outcome is None:
            self._watch(seat, seat.order, report)
            return False
        if seat.order:
            self.link.call("finish", seat.order.name, report.outcome, report.peak_bytes)
            seat.order = report.outcome = None
        self.next_order = self.link.call("take", report.node, report.allowance)
        if self.next_order:
            del self.seats[trial_id]
        return self.next_order is not None

    def _watch(self, seat: _Seat, order: Order, report: Report) -> None:
        if report.peak_bytes > report.allowance:
            self._kill(seat, "memory", f" (over {report.allowance / 2**30:.3g} GB)")
        elif order.each_fit and report.fits_begun > max(seat.fits_begun, 1):
            seat.fits_begun, seat.progressed_at = report.fits_begun, self.link.clock()

    def failed(self, trial_id: str, error: Exception) -> None:
        if (seat := self.seats.pop(trial_id, None)) is None:
            return
        if seat.order:
            fault = fault_of(error) if seat.trial else ("lost", "")
            self.link.call("fail", seat.order.name, *fault)
        elif not seat.has_worker and fault_of(error)[0] != "lost":
            self.failed_starts += 1
            self.paused_until = self.link.clock() + min(self.failed_starts - 1, 30)
            cause = f"A worker could not start: {_last_line(error)}"
            if self.failed_starts >= _MOST_FAILED_STARTS and not self._workers():
                raise RuntimeError(cause)
            self._say_once(cause)

    def patrol(self) -> None:
        now = self.link.clock()
        for seat in self.seats.values():
            if seat.order and seat.trial and now - seat.progressed_at > seat.order.seconds:
                self._kill(seat, "hung")
        if now - self.counted_at > _RECOUNT_SECONDS:
            self._recount()
            self._tell_size()

    def _kill(self, seat: _Seat, fault: Fault, detail: str = "") -> None:
        assert seat.order and seat.trial and seat.trial.temporary_state.ray_actor
        ray.kill(seat.trial.temporary_state.ray_actor)
        self.link.call("fail", seat.order.name, fault, detail)
        seat.order, seat.killed = None, True

    def _workers(self) -> int:
        return sum(seat.has_worker for seat in self.seats.values()) + bool(self.next_order)

    def _tell_size(self) -> None:
        self.link.call("resize", self._workers(), self.capacity)

    def _say_once(self, line: str) -> None:
        if line not in self.said:
            self.said.add(line)
            self.link.call("say", line)


def fault_of(error: Exception) -> tuple[Fault, str]:
    """Ray tells these cases apart only in its messages."""
    text = str(error)
    if isinstance(error, ray.exceptions.OutOfMemoryError) or "low on memory" in text:
        return "memory", " (its machine ran short)"
    if isinstance(error, ray.exceptions.RayTaskError):
        return "crashed", f": {_last_line(error)}"
    if "worker process has died" in text:
        return "crashed", ", or the system killed it"
    return "lost", ""


def _last_line(error: Exception) -> str:
    return (str(error).strip() or repr(error)).splitlines()[-1][:300]


class _Searcher(tune.search.Searcher):
    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self.feed = feed

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        ticket = self.feed.next_ticket(trial_id)
        return {"ticket": ticket} if ticket else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Results go through the scheduler, which sees each step's."""


class _Scheduler(FIFOScheduler):
    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self.feed = feed

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: Any) -> str:
        return self.STOP if self.feed.reported(trial.trial_id, result["report"]) else self.CONTINUE

    def choose_trial_to_run(self, tune_controller: Any) -> TuneTrial | None:
        """A freed worker gets the trial just made for it. In first-in order it would go to one
        whose own worker is still starting, and Tune would discard that one, again and again.
        """
        trials = tune_controller.get_trials()
        return trials[-1] if trials and trials[-1].status == TuneTrial.PENDING else None


class Controller(TuneController):
    """Forgets finished trials and writes no snapshots, so its cost does not grow with the sweep."""

    def checkpoint(self, force: bool = False, wait: bool = False) -> None:
        """The journal is the record."""

    def cleanup(self) -> None:
        """The end of this process frees everything, without a wait."""

    def _actor_started(self, tracked_actor: Any, log: str = "STARTED") -> None:
        self.scheduler_alg.feed.began(self._actor_to_trial[tracked_actor])
        super()._actor_started(tracked_actor, log)

    def _process_trial_failure(self, trial: TuneTrial, exception: Any) -> None:
        super()._process_trial_failure(trial, exception)
        self.scheduler_alg.feed.failed(trial.trial_id, exception)

    def on_step_end(self) -> None:
        super().on_step_end()
        self.scheduler_alg.feed.patrol()
        self._trials[:] = [trial for trial in self._trials if not trial.is_finished()]
        self._live_trials.intersection_update(self._trials)
        for finished in (self._stopped_trials, self._failed_trials, self._trials_to_cache):
            finished.clear()


def run(feed: Feed, folder: Path) -> None:
    """Run trials until this process is ended."""
    runner, actor_class = importlib.import_module("ray.tune.tune"), ray.remote(Worker)
    changes = [
        (runner, "TuneController", Controller),
        # Tune's loggers would write, and keep in memory, what the journal already has.
        (runner, "_create_default_callbacks", lambda *_, **__: []),
        # Without Tune's runtime environment, a worker needs no agent and can be an idle one.
        (class_cache._ActorClassCache, "get", lambda *_: actor_class),
        # One empty folder for all trials, instead of one each on every node.
        (tune.experiment.trial, "_create_unique_logdir_name", lambda _, name: name),
    ]
    for owner, name, value in changes:
        getattr(owner, name)  # fail aloud if Ray has moved it
        setattr(owner, name, value)
    tune.run(
        Worker,
        name=folder.name,
        search_alg=_Searcher(feed),
        scheduler=_Scheduler(feed),
        num_samples=-1,
        resources_per_trial={"cpu": feed.threads},
        reuse_actors=True,
        storage_path=str(folder),
        trial_dirname_creator=lambda trial: "trial",
        verbose=0,
    )
