"""A time budget, and the only source of time for scheduling and early stopping."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Clock:
    """`reserve` is the time kept back for what follows the search."""

    started: float
    budget: float | None
    reserve: float = 0.0
    now: Callable[[], float] = time.monotonic
    # For timing work that will later run alone, while trials still compete with it.
    cpu_time: Callable[[], float] = time.thread_time

    def elapsed(self) -> float:
        return self.now() - self.started

    def left(self) -> float:
        """Seconds until the budget ends."""
        return math.inf if self.budget is None else self.budget - self.elapsed()

    def search_left(self) -> float:
        return self.left() - self.reserve
