"""The time budget."""

import math
import time
from dataclasses import dataclass


@dataclass
class Clock:
    """`reserve` is the time kept back for what follows the search."""

    started: float
    budget: float | None
    reserve: float = 0.0

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def left(self) -> float:
        """Seconds until the command has to end."""
        return math.inf if self.budget is None else self.budget - self.elapsed()

    def search_left(self) -> float:
        return self.left() - self.reserve
