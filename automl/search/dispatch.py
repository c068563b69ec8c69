"""The meeting point of the planner and whatever runs its trials."""

import queue
import threading

from automl.search.planner import Planner
from automl.search.trial import Outcome, Trial


class Dispatch:
    """Engines `take` and `deliver` from their own threads; the search loop reads `inbox`.

    The inbox also carries an exception that should end the sweep, or a line for the user.
    """

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.lock = threading.Lock()
        self.inbox: queue.Queue[Outcome | Exception | str] = queue.Queue()
        self.closed = threading.Event()
        self.running = 0  # taken, and not yet recorded
        self.drained = False

    def take(self, foreign_allowed: bool = True) -> Trial | None:
        with self.lock:
            if self.closed.is_set():
                return None
            trial = self.planner.next_trial(foreign_allowed)
            self.running += trial is not None
            self.drained = not self.running and (foreign_allowed or not self._has_foreign())
            return trial

    def _has_foreign(self) -> bool:
        return any(line.space.family.foreign for line in self.planner.lines.values())

    def deliver(self, outcome: Outcome) -> None:
        self.inbox.put(outcome)

    def wait_until_recorded(self) -> None:
        with self.inbox.all_tasks_done:
            while self.inbox.unfinished_tasks and not self.closed.is_set():
                self.inbox.all_tasks_done.wait(0.1)
