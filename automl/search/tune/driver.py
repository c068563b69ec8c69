"""Feeds the planner's trials to Ray Tune, and its results back."""

import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler

from automl.search.dispatch import Dispatch
from automl.search.trial import Outcome
from automl.search.tune import connection
from automl.search.tune.worker import Order, Worker
from automl.settings.sweep import Settings
from automl.tasks.base import Task

if TYPE_CHECKING:
    from automl.search.engine import Layout

# A trial that outlasts its time by this factor and these seconds is taken to hang.
HANG_FACTOR, HANG_SECONDS = 1.5, 2.0
_RECOUNT_SECONDS = 1.0


class _Closed(Exception):
    """Leaves Tune's loop without its final snapshot and analysis of every trial."""


class _Feed:
    """Knows which of Tune's trials are live, and how many workers there should be."""

    def __init__(self, task: Task, dispatch: Dispatch, most: int | None, threads: int) -> None:
        self.task, self.dispatch, self.most, self.threads = ray.put(task), dispatch, most, threads
        self.orders: dict[str, Order] = {}
        self.started: dict[str, tuple[TuneTrial, float]] = {}
        self.free_workers = 0
        self.capacity, self.counted_at = 0, -_RECOUNT_SECONDS

    def next_order(self, trial_id: str) -> Order | None:
        if time.monotonic() - self.counted_at > _RECOUNT_SECONDS:
            self.counted_at = time.monotonic()
            cpus = int(ray.cluster_resources().get("CPU", 0))
            self.capacity = max(1, min(cpus, self.most or cpus) // self.threads)
        if len(self.orders) >= self.capacity:
            return None
        # A new worker first gets an empty order, so no real trial waits on one that never comes.
        order = Order(self.task, None)
        if self.free_workers:
            self.free_workers -= 1
            order = Order(self.task, self.dispatch.take(), pause=True)
        self.orders[trial_id] = order
        return order

    def end(self, trial_id: str) -> Order | None:
        self.started.pop(trial_id, None)
        return self.orders.pop(trial_id, None)

    def kill(self, trial: TuneTrial) -> None:
        if actor := trial.temporary_state.ray_actor:
            ray.kill(actor)


class _Searcher(tune.search.Searcher):
    def __init__(self, feed: _Feed) -> None:
        super().__init__()
        self.feed = feed

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        order = self.feed.next_order(trial_id)
        return order and {"order": order}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Results go through the callback, which sees them before Tune keeps a copy."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _NewestFirst(FIFOScheduler):
    """Gives a freed worker to the trial just made for it. In first-in order it would go to a trial
    whose own worker is still starting, and Tune would discard that one, again and again.
    """

    def choose_trial_to_run(self, tune_controller: Any) -> TuneTrial | None:
        trials = tune_controller.get_trials()
        return trials[-1] if trials and trials[-1].status == TuneTrial.PENDING else None


class _Results(tune.Callback):
    def __init__(self, feed: _Feed, worker_ready: threading.Event) -> None:
        self.feed, self.worker_ready = feed, worker_ready

    def on_trial_start(self, iteration: int, trials: Any, trial: TuneTrial, **_: Any) -> None:
        self.feed.started[trial.trial_id] = trial, time.monotonic()

    def on_trial_result(
        self, iteration: int, trials: Any, trial: TuneTrial, result: dict[str, Any], **_: Any
    ) -> None:
        self.worker_ready.set()
        self.feed.end(trial.trial_id)
        self.feed.free_workers += 1
        if outcome := result.pop("outcome", None):
            self.feed.dispatch.deliver(outcome)

    def on_trial_error(self, iteration: int, trials: Any, trial: TuneTrial, **_: Any) -> None:
        order = self.feed.end(trial.trial_id)
        error = trial.get_pickled_error() or trial.get_error()
        cause = str(error).strip().splitlines()[-1][:300]
        if order and order.trial:
            entry = order.trial.entry("failed", f"its worker died: {cause}")
            self.feed.dispatch.deliver(Outcome(entry))
        elif order and not self.worker_ready.is_set():
            raise RuntimeError(f"a worker could not start: {cause}")

    def on_step_end(self, iteration: int, trials: Any, **_: Any) -> None:
        closed = self.feed.dispatch.closed.is_set()
        for trial, since in list(self.feed.started.values()):
            own = self.feed.orders[trial.trial_id].trial
            if closed:
                self.feed.kill(trial)
            elif own and time.monotonic() - since > own.seconds * HANG_FACTOR + HANG_SECONDS:
                if own.must_finish and not own.family.foreign:
                    continue
                self.feed.end(trial.trial_id)
                self.feed.kill(trial)
                entry = own.entry("failed", "it hung past its time, and was killed")
                entry.fit_seconds = time.monotonic() - since
                self.feed.dispatch.deliver(Outcome(entry))
        if closed:
            raise _Closed


def run(
    task: Task,
    dispatch: Dispatch,
    layout: "Layout",
    settings: Settings,
    worker_ready: threading.Event,
) -> None:
    """Run trials until the dispatch is closed."""
    # To count callbacks for usage statistics, which are off, Tune would import MLflow and others.
    uncounted = patch("ray.air._internal.usage.tag_callbacks")
    with connection.quiet_logs(), connection.scratch_folder() as folder, uncounted:
        cpus = layout.workers * layout.threads
        joined = connection.attached(settings.address)
        with joined if layout.attached else connection.embedded(cpus, folder), suppress(_Closed):
            if dispatch.closed.is_set():
                return
            feed = _Feed(task, dispatch, settings.workers, layout.threads)
            tune.run(
                Worker,
                name=folder.name,
                search_alg=_Searcher(feed),
                scheduler=_NewestFirst(),
                callbacks=[_Results(feed, worker_ready)],
                num_samples=-1,
                resources_per_trial={"cpu": layout.threads},
                reuse_actors=True,
                storage_path=str(folder),
                trial_dirname_creator=lambda trial: "trial",
                verbose=0,
            )
