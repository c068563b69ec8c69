"""Tells the user how a search is going, on standard error."""

import sys
from types import TracebackType
from typing import Any, Self

from automl.errors import count, printable
from automl.leaderboard.ranking import TrialRecord
from automl.metrics import Metric
from automl.runtime import Clock

_QUIET_SECONDS = 15.0


class Progress:
    """A live status line in a terminal; in a log, a plain line for each piece of news."""

    def __init__(self, clock: Clock, metric: Metric, quiet: bool) -> None:
        self.clock, self.metric, self.quiet = clock, metric, quiet
        self.trials = 0
        self.best: TrialRecord | None = None
        self.spoke_at = 0.0
        self.live: Any = None

    def __enter__(self) -> Self:
        if not self.quiet and sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live
            from rich.text import Text

            self.live = Live(
                console=Console(stderr=True),
                get_renderable=lambda: Text(self.status(), style="bold"),
                transient=True,
                redirect_stdout=False,
            )
            self.live.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self.live:
            self.live.stop()

    def status(self) -> str:
        parts = [count(self.trials, "trial")]
        if self.clock.budget is not None:
            parts.insert(0, f"{max(self.clock.left(), 0):.0f} s left")
        if self.best:
            parts.append(f"best {self.metric.name} {self.best.score:.5g} ({self.best.model})")
        return ", ".join(parts)

    def say(self, line: str) -> None:
        if not self.quiet:
            self.warn(line)

    def warn(self, line: str) -> None:
        """Print a line even when quiet."""
        self.spoke_at = self.clock.elapsed()
        print(printable(line), file=sys.stderr, flush=True)

    def tick(self) -> None:
        if not self.live and self.clock.elapsed() - self.spoke_at > _QUIET_SECONDS:
            self._say_timed(self.status())

    def count(self, record: TrialRecord) -> None:
        self.trials += record.number > 0
        loss = self.metric.loss
        if record.status == "ok" and (not self.best or loss(record.score) < loss(self.best.score)):
            self.best = record

    def recorded(self, record: TrialRecord) -> None:
        self.count(record)
        if record.status == "failed":
            self._say_timed(f"{record.model} failed: {record.note}")
        elif record is self.best and not self.live:
            self._say_timed(self.status())

    def _say_timed(self, line: str) -> None:
        self.say(f"[{self.clock.elapsed():5.1f} s] {line}")
