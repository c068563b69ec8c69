"""The events of a search, and the progress messages that follow from them."""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from automl.errors import count, printable
from automl.leaderboard.ranking import TrialRecord
from automl.metrics import Metric
from automl.runtime import Clock

_QUIET_SECONDS = 15.0


@dataclass(frozen=True)
class TrialStarted:
    """A worker has taken a trial: its leaderboard name, its family and its hyperparameters."""

    model: str
    family: str
    params: dict[str, Any]


@dataclass(frozen=True)
class TrialFinished:
    """A trial has ended. Its `record` has `model`, `family`, `status`, `score` and `params`."""

    record: TrialRecord


@dataclass(frozen=True)
class EnsembleUpdated:
    """The ensemble's `weights` by trial, and the validation `loss` that they minimise."""

    weights: dict[str, float]
    loss: float


Event = TrialStarted | TrialFinished | EnsembleUpdated
Callback = Callable[[Event], object]


class _DefaultHandler(logging.Handler):
    """Prints on standard error, unless the program has set up logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if logger.handlers == [self] and not (logger.propagate and logging.root.handlers):
            print(record.getMessage(), file=sys.stderr, flush=True)


logger = logging.getLogger("automl")
logger.addHandler(_DefaultHandler())
logger.setLevel(logger.level or logging.INFO)


class Progress:
    """A live status line in a terminal; elsewhere, a message for each new best trial."""

    def __init__(self, clock: Clock, metric: Metric, quiet: bool) -> None:
        self.clock, self.metric, self.quiet = clock, metric, quiet
        self.trials = 0
        self.best: TrialRecord | None = None
        self.spoke_at = 0.0
        self.live: Any = None

    def __enter__(self) -> Self:
        if not self.quiet and logger.isEnabledFor(logging.INFO) and sys.stderr.isatty():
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

    def __exit__(self, *_: object) -> None:
        if self.live:
            self.live.stop()

    def __call__(self, event: Event) -> None:
        if isinstance(event, TrialFinished):
            self.count(record := event.record)
            if record.status == "failed":
                self.warn(self._timed(f"{record.model} failed: {record.note}"))
            elif record is self.best and not self.live:
                self.say(self._timed(self.status()))

    def count(self, record: TrialRecord) -> None:
        self.trials += record.number > 0
        loss = self.metric.loss
        if record.status == "ok" and (not self.best or loss(record.score) < loss(self.best.score)):
            self.best = record

    def status(self) -> str:
        parts = [count(self.trials, "trial")]
        if self.clock.budget is not None:
            parts.insert(0, f"{max(self.clock.left(), 0):.0f} s left")
        if self.best:
            parts.append(f"best {self.metric.name} {self.best.score:.5g} ({self.best.model})")
        return ", ".join(parts)

    def say(self, line: str, level: int = logging.INFO) -> None:
        self.spoke_at = self.clock.elapsed()
        if level > logging.INFO or not self.quiet:
            logger.log(level, printable(line))

    def warn(self, line: str) -> None:
        """Log a line even when quiet."""
        self.say(line, logging.WARNING)

    def tick(self) -> None:
        if not self.live and self.clock.elapsed() - self.spoke_at > _QUIET_SECONDS:
            self.say(self._timed(self.status()))

    def _timed(self, line: str) -> str:
        return f"[{self.clock.elapsed():5.1f} s] {line}"
