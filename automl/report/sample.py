"""Predictions beside their ground truth, and bootstrap intervals of their scores."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from automl.errors import DataError, count
from automl.metrics import Truth
from automl.model.base import Model
from automl.schema.cells import subsample
from automl.timeseries.panel import spans

if TYPE_CHECKING:
    from automl.leaderboard.selection import CandidateModel
    from automl.storage.run import Run
    from automl.storage.snapshot import Job

Score = Callable[[Any, np.ndarray], float]

LEVEL = 95
_MAX_CELLS = 20_000  # predictions in one resample; a larger sample gets smaller resamples
_MIN_ROWS = 2000
_SCALED_UNITS = 50


@dataclass(frozen=True)
class Request:
    """What a run's page is written from."""

    run: Run
    job: Job
    candidate: CandidateModel  # the saved model, with its validation predictions
    deadline: float  # for explanations, by time.monotonic()
    series: Sequence[str] = ()  # that a forecast's page has to offer


@dataclass
class Sample:
    """A model's predictions beside the ground truth."""

    truth: Truth
    outputs: np.ndarray  # a row for each prediction; a task's view says what its columns are
    origin: str  # follows "1,000 rows": "of test.csv"
    noun: str = "row"
    threshold: float | None = None  # if another than the model's own was asked for
    # The rest is for `automl evaluate`.
    subject: str = ""  # what is predicted; only models with the same one can be compared
    metrics: dict[str, Score] = field(default_factory=dict)
    units: np.ndarray | None = None  # a code for each row; those that share one are drawn as one
    min_rows: int = 0  # that a resample needs to hold enough of a rare class

    def __len__(self) -> int:
        return len(self.truth)

    def drawn_from(self, rows: int | None = None) -> str:
        """The sentence that ends a chart's caption."""
        whole = f"{count(len(self), self.noun)} {self.origin}"
        if self.truth.weights is not None:
            whole += ", weighted"
        if rows is None or rows >= len(self):
            return f"From {whole}."
        return f"From a sample of {rows:,} of the {whole}."

    def some(self, limit: int) -> np.ndarray:
        return subsample(len(self), limit)

    def resampled(self, rows: np.ndarray, draws: np.ndarray) -> Truth:
        """The truth of `rows`; `draws` tells apart the copies of a unit that was drawn twice."""
        return self.truth.take(rows)


def validated(task_validation: str) -> str:
    return f"predicted by models that did not train on them ({task_validation})"


def group_codes(model: Model, table: pd.DataFrame, known: np.ndarray) -> np.ndarray | None:
    """The groups that the model's sweep kept together, if the table has enough to resample."""
    if (name := model.metadata.settings.get("group_column")) not in table.columns:
        return None
    codes = pd.factorize(table[name][known], use_na_sentinel=False)[0]
    return codes if codes.max() > 0 else None


def point_scores(sample: Sample) -> np.ndarray:
    return np.array([metric(sample.truth, sample.outputs) for metric in sample.metrics.values()])


def resampled_scores(sample: Sample, resamples: int, units_of: Sample) -> np.ndarray:
    """(resamples, metrics). Samples of the same rows get the same draws from one `units_of`."""
    units = np.arange(len(sample)) if units_of.units is None else units_of.units
    order = np.argsort(units, kind="stable")
    _, starts, sizes = np.unique(units[order], return_index=True, return_counts=True)
    size = max(_MAX_CELLS // units_of.outputs.shape[1], _MIN_ROWS, units_of.min_rows)
    drawn = min(max(len(sizes) * size // len(sample), _SCALED_UNITS), len(sizes))
    random, rows = np.random.default_rng(0), np.full((resamples, len(sample.metrics)), np.nan)
    for row in rows:
        picks = random.integers(len(sizes), size=drawn)
        chosen = order[spans(starts[picks], sizes[picks])]
        truth = sample.resampled(chosen, np.repeat(np.arange(drawn), sizes[picks]))
        if truth.weights is None or truth.weights.any():
            outputs = sample.outputs[chosen]
            for index, metric in enumerate(sample.metrics.values()):
                with suppress(DataError):  # a user's metric may refuse a draw of one class
                    row[index] = metric(truth, outputs)
    if drawn == len(sizes) or not resamples:
        return rows
    # The m-out-of-n bootstrap: a score's spread shrinks with the root of the sample's size.
    middles = np.array([_quantiles(column, [0.5])[0] for column in rows.T])
    return point_scores(sample) + (rows - middles) * np.sqrt(drawn / len(sizes))


def bootstrap_intervals(resampled: np.ndarray) -> np.ndarray:
    """(2, metrics): each metric's lower and upper bound."""
    tail = (1 - LEVEL / 100) / 2
    return np.array([_quantiles(column, [tail, 1 - tail]) for column in resampled.T]).T


def _quantiles(values: np.ndarray, shares: list[float]) -> np.ndarray:
    defined = values[np.isfinite(values)]
    return np.quantile(defined, shares) if len(defined) else np.full(len(shares), np.nan)
