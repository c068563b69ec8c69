"""Runs trials: the executor interface, and the executor for threads."""

import math
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from automl.execution.cross_validate import TrialResult, TrialSpec, run_trial
from automl.leaderboard.ranking import Status
from automl.tasks import Task

_IDLE_SECONDS = 0.02


class Notice(str):
    """A line of progress for the user. A plain `str` in an inbox tells of a fault."""


class TrialSource(Protocol):
    """What an executor needs of a search. Its methods are called from any thread."""

    closed: threading.Event
    inbox: queue.Queue[Any]  # takes a line for the user, or an exception that ends the sweep
    has_hung: bool

    def take(
        self, custom_allowed: bool, node: str, memory: float, slots: float
    ) -> TrialSpec | None:
        """The next trial, if it fits beside those that `node` is running."""

    def deliver(self, result: TrialResult, peak_bytes: float = 0) -> None: ...

    def fail(self, name: str, status: Status, note: str) -> None: ...

    def retry(self, name: str, began: bool = True) -> None: ...

    def resize(self, workers: int) -> None: ...

    def wait_until_recorded(self) -> None: ...


class Executor(Protocol):
    """Takes trials from a queue until that closes, and delivers each one's result once."""

    finished: int  # trials that it has run, references aside

    def start(self, trials: TrialSource) -> None:
        """Returns at once."""

    def stop(self) -> None:
        """Call after the queue has closed. No process or file is left when this returns."""


@dataclass
class ThreadExecutor:
    """Runs trials on threads of this process. The learners release the GIL for their heavy work.

    `active` says how many of the threads should work now, and `custom_allowed` whether they may
    run a user's estimator, so that they can fill in for another executor.
    """

    task: Task
    workers: int
    memory: float = math.inf
    slots: float = math.inf  # trials at once on this machine, other executors' included
    active: Callable[[], float] = lambda: math.inf
    custom_allowed: Callable[[], bool] = lambda: True
    finished: int = 0

    def start(self, trials: TrialSource) -> None:
        for index in range(self.workers):
            # Daemons, so that a fit stuck in native code cannot hold the sweep past its time.
            threading.Thread(
                target=self._work, args=(trials, index), name="automl-trial", daemon=True
            ).start()

    def stop(self) -> None:
        """A thread cannot be killed. It drops its trial at the learner's next stage."""

    def _work(self, trials: TrialSource, index: int) -> None:
        try:
            while not trials.closed.is_set():
                if index >= self.active():
                    trials.closed.wait(5 * _IDLE_SECONDS)
                elif trial := trials.take(self.custom_allowed(), "", self.memory, self.slots):
                    result = run_trial(self.task, trial, trials.closed)
                    self.finished += trial.number > 0 and not trials.closed.is_set()
                    trials.deliver(result)
                    # The next choice sees this result, which makes a single worker repeatable.
                    trials.wait_until_recorded()
                else:
                    trials.closed.wait(_IDLE_SECONDS)
        except Exception as error:
            trials.inbox.put(error)
