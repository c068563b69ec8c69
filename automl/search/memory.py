"""How much memory a machine has for trials, and how much a trial is likely to take."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from automl.errors import SettingsError
from automl.search.trial import Trial
from automl.tasks.base import FINER_FOLDS, Task

LIMIT_VARIABLE = "AUTOML_MEMORY_GB"
_SHARE_FOR_TRIALS = 0.85
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# A fold's copy of its rows, the same after its recipe, and the learner's own form of them.
_BYTES_PER_CELL, _BYTES_PER_TERM = 3 * 4, 2 * 8


def allowance() -> float:
    """The bytes that this machine's trials may take together."""
    if written := os.environ.get(LIMIT_VARIABLE):
        with suppress(ValueError):
            if float(written) > 0:
                return float(written) * 2**30
        raise SettingsError(f"{LIMIT_VARIABLE} must be a number of gigabytes, not {written!r}.")
    total = psutil.virtual_memory().total
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            total = min(total, int(Path(path).read_text()))
    return total * _SHARE_FOR_TRIALS


def free_now() -> float:
    """The allowance, or less if the table and other programs leave less."""
    return min(allowance(), psutil.virtual_memory().available)


class Appetite:
    """Estimates from the table's size, raised to the most that a family has been seen to take."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.seen: dict[str, float] = {}

    def of(self, trial: Trial) -> float:
        shape = self.task.shape
        # A user's estimator may give these names another meaning.
        params = {} if trial.family.foreign else trial.params
        rows = min(shape.rows, params.get("max_rows", shape.rows))
        columns = shape.columns + shape.outputs + params.get("crosses", 0)
        fold = rows * columns * _BYTES_PER_CELL + shape.text_terms * _BYTES_PER_TERM
        # Folds train side by side.
        fits = len(self.task.fits(trial.family)) * (2 if params.get(FINER_FOLDS) else 1)
        return max(fold * fits, self.seen.get(trial.family_name, 0))

    def saw(self, family: str, peak_bytes: float) -> None:
        self.seen[family] = max(self.seen.get(family, 0), peak_bytes)
