"""The meeting point of the planner and whatever runs its trials."""

import math
import queue
import threading
import time
from collections import deque
from dataclasses import dataclass, replace

from automl.leaderboard.entry import Entry, Status
from automl.search.memory import Appetite, free_now
from automl.search.planner import Planner
from automl.search.trial import Outcome, Trial

# How long past its deadline a sweep without a model waits for a worker to try a user's estimator.
_GRACE_SECONDS = 20.0


@dataclass(frozen=True)
class Machine:
    name: str
    memory: float  # bytes for trials
    slots: float = math.inf  # trials at once


@dataclass(frozen=True)
class _Flight:
    trial: Trial
    machine: Machine
    memory: float
    since: float


class Dispatch:
    """Engines `take` and `deliver` from their own threads; the search loop reads `inbox`.

    The inbox also carries an exception that should end the sweep, or a line for the user.
    """

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.lock = threading.Lock()
        self.inbox: queue.Queue[Outcome | Exception | str] = queue.Queue()
        self.closed = threading.Event()
        self.running = 0  # planned, and not yet recorded
        self.drained = False
        self.appetite = Appetite(planner.task)
        self.here = Machine("", free_now())
        self.flights: dict[str, _Flight] = {}  # by the name of the trial's entry
        self.waiting: deque[Trial] = deque()  # for memory, or for a second try
        self.retried: set[str] = set()
        self.has_hung = False

    def take(self, foreign_allowed: bool = True, machine: Machine | None = None) -> Trial | None:
        """The next trial, if `machine` (by default, this one) has room for it."""
        machine = machine or self.here
        with self.lock:
            beside = [each for each in self.flights.values() if each.machine.name == machine.name]
            if self.closed.is_set() or len(beside) >= machine.slots:
                return None
            if (trial := self._next(foreign_allowed)) is None:
                return None
            memory = self.appetite.of(trial)
            # Alone, a trial always runs: an estimate is too rough to refuse it by.
            if beside and memory + sum(each.memory for each in beside) > machine.memory:
                self.waiting.appendleft(trial)
                return None
            self.flights[trial.entry().model] = _Flight(trial, machine, memory, time.monotonic())
            return trial

    def _next(self, foreign_allowed: bool) -> Trial | None:
        left = self.planner.clock.search_left()
        for index, each in enumerate(self.waiting):
            if foreign_allowed or not each.family.foreign:
                del self.waiting[index]
                return replace(each, seconds=min(each.seconds, max(left, 0.01)))
        # A sweep waits for its first model, but not through one hanging trial after another.
        given_up = left < (0 if self.has_hung else -_GRACE_SECONDS)
        trial = self.planner.next_trial(foreign_allowed and not given_up)
        self.running += trial is not None
        more_elsewhere = self._has_foreign() and not (foreign_allowed or given_up)
        busy = self.running - len(self.waiting) * given_up
        self.drained = not (busy or more_elsewhere)
        return trial

    def _has_foreign(self) -> bool:
        return any(line.space.family.foreign for line in self.planner.lines.values())

    def deliver(self, outcome: Outcome, peak_bytes: float = 0) -> None:
        with self.lock:
            if not self.closed.is_set():
                del self.flights[outcome.entry.model]
                self.appetite.saw(outcome.entry.family, peak_bytes)
                self.inbox.put(outcome)

    def fail(self, name: str, status: Status, note: str) -> None:
        """Record a trial that brought no outcome."""
        self.deliver(Outcome(_unfinished(self.flights[name], status, note)))

    def retry(self, name: str) -> None:
        """A trial that was lost through no fault of its own gets one more try."""
        if name in self.retried:
            self.fail(name, "failed", "it lost its worker twice")
            return
        self.retried.add(name)
        with self.lock:
            self.waiting.append(self.flights.pop(name).trial)

    def abandoned(self) -> list[Entry]:
        """Entries for the trials that were under way when the dispatch closed."""
        note = "still running when the search ended"
        with self.lock:
            return [_unfinished(each, "timed out", note) for each in self.flights.values()]

    def wait_until_recorded(self) -> None:
        with self.inbox.all_tasks_done:
            while self.inbox.unfinished_tasks and not self.closed.is_set():
                self.inbox.all_tasks_done.wait(0.1)


def _unfinished(flight: _Flight, status: Status, note: str) -> Entry:
    entry = flight.trial.entry(status, note)
    entry.fit_seconds = time.monotonic() - flight.since
    return entry
