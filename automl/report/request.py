"""What a task's view is given to report on a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass

from automl.leaderboard.ensembles import Choice
from automl.run.results import Run
from automl.run.snapshot import Job


@dataclass(frozen=True)
class Request:
    run: Run
    job: Job
    choice: Choice  # the saved model, with its validation predictions
    deadline: float  # for explanations, by time.monotonic()
    series: Sequence[str] = ()  # that a forecast's page has to offer
