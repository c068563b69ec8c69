"""The trial queue between the scheduler and the executors."""

import math
import queue
import threading
from collections import deque
from dataclasses import dataclass, replace

from automl.execution.cross_validate import TrialResult, TrialSpec
from automl.leaderboard.ranking import Status, TrialRecord
from automl.search.events import TrialStarted
from automl.search.scheduler import Scheduler

# How long past its deadline a sweep without a model goes on trying a user's estimators, and how
# long it waits for the first worker that may try one.
_GRACE_SECONDS, _STARTING_SECONDS = 20.0, 120.0
# A fold's copy of its rows, the same with its added features, and the learner's own form of them.
_BYTES_PER_CELL, _BYTES_PER_TERM = 3 * 4, 2 * 8


@dataclass(frozen=True)
class _RunningTrial:
    trial: TrialSpec
    node: str
    memory: float
    since: float


class TrialQueue:
    """The trial queue. Executors `take` and `deliver` from their own threads.

    The search loop reads `inbox`: results, lines for the user, or an error that ends the sweep.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.lock = threading.Lock()
        self.inbox: queue.Queue[TrialResult | Exception | str] = queue.Queue()
        self.closed = threading.Event()
        self.running = 0  # planned, and not yet recorded
        self.drained = False
        self.peak_bytes: dict[str, float] = {}  # the most that each family has been seen to take
        self.taken: dict[str, _RunningTrial] = {}  # by name
        self.waiting: deque[TrialSpec] = deque()  # for memory, or for a second try
        self.started: deque[TrialStarted] = deque()  # for the loop to publish
        self.retried: set[str] = set()
        self.has_hung = False
        self.grace = _STARTING_SECONDS

    def take(
        self,
        custom_allowed: bool = True,
        node: str = "",
        memory: float = math.inf,
        slots: float = math.inf,
    ) -> TrialSpec | None:
        """The next trial, if it fits on `node`: `slots` trials in `memory` bytes at most."""
        with self.lock:
            beside = [each.memory for each in self.taken.values() if each.node == node]
            if self.closed.is_set() or len(beside) >= slots:
                return None
            if (trial := self._next(custom_allowed)) is None:
                return None
            needed = self._memory_estimate(trial)
            # Alone, a trial always runs: an estimate is too rough to refuse it by.
            if beside and needed + sum(beside) > memory:
                self.waiting.appendleft(trial)
                return None
            name, now = trial.record().model, self.scheduler.clock.now()
            self.taken[name] = _RunningTrial(trial, node, needed, now)
            if name not in self.retried:
                self.started.append(TrialStarted(name, trial.family_name, dict(trial.params)))
            return trial

    def _memory_estimate(self, trial: TrialSpec) -> float:
        task, shape, config = self.scheduler.task, self.scheduler.task.shape, trial.config
        columns = (
            shape.columns + (1 if shape.series else shape.outputs) + config.features.all_crosses
        )
        fold = config.rows(shape) * columns * _BYTES_PER_CELL + shape.text_terms * _BYTES_PER_TERM
        # Folds train side by side.
        fits = len(task.fits(trial.family)) * (2 if config.finer_folds else 1)
        return max(fold * fits, self.peak_bytes.get(trial.family_name, 0))

    def _next(self, custom_allowed: bool) -> TrialSpec | None:
        left = self.scheduler.clock.search_left()
        for index, each in enumerate(self.waiting):
            if custom_allowed or not each.family.custom:
                del self.waiting[index]
                return replace(each, seconds=min(each.seconds, max(left, 0.01)))
        # A sweep waits for its first model, but not through one hanging trial after another.
        given_up = left < (0 if self.has_hung else -self.grace)
        if custom_allowed:
            self.grace = _GRACE_SECONDS
        trial = self.scheduler.ask(custom_allowed and not given_up)
        self.running += trial is not None
        more_elsewhere = self._has_custom() and not (custom_allowed or given_up)
        busy = self.running - len(self.waiting) * given_up
        self.drained = not (busy or more_elsewhere)
        return trial

    def _has_custom(self) -> bool:
        return any(state.space.family.custom for state in self.scheduler.states.values())

    def deliver(self, result: TrialResult, peak_bytes: float = 0) -> None:
        with self.lock:
            if not self.closed.is_set():
                del self.taken[result.record.model]
                family = result.record.family
                self.peak_bytes[family] = max(self.peak_bytes.get(family, 0), peak_bytes)
                self.inbox.put(result)

    def fail(self, name: str, status: Status, note: str) -> None:
        """Record a trial that brought no result."""
        self.deliver(TrialResult(self._unfinished(self.taken[name], status, note)))

    def retry(self, name: str, began: bool = True) -> None:
        """A trial that was lost through no fault of its own gets one more try."""
        if began and name in self.retried:
            self.fail(name, "failed", "it lost its worker twice")
            return
        if began:
            self.retried.add(name)
        with self.lock:
            self.waiting.append(self.taken.pop(name).trial)

    def resize(self, workers: int) -> None:
        """Tell the scheduler how many trials can run at once."""
        self.scheduler.workers = workers

    def abandoned(self) -> list[TrialRecord]:
        """Records of the trials that were under way when the queue closed."""
        note = "still running when the search ended"
        with self.lock:
            return [self._unfinished(each, "timed out", note) for each in self.taken.values()]

    def wait_until_recorded(self) -> None:
        with self.inbox.all_tasks_done:
            while self.inbox.unfinished_tasks and not self.closed.is_set():
                self.inbox.all_tasks_done.wait(0.1)

    def _unfinished(self, taken: _RunningTrial, status: Status, note: str) -> TrialRecord:
        record = taken.trial.record(status, note)
        record.fit_seconds = self.scheduler.clock.now() - taken.since
        return record
