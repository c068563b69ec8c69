"""How far a score would move on other rows from the same source."""

from contextlib import suppress

import numpy as np

from automl.errors import DataError
from automl.report.sample import Sample
from automl.series.panel import spans

LEVEL = 95
_MOST_CELLS = 20_000  # predictions in one resample; a larger sample gets smaller resamples
_FEWEST_POINTS = 2000
_SCALED_UNITS = 50


def scores(sample: Sample) -> np.ndarray:
    return np.array([metric(sample.truth, sample.outputs) for metric in sample.metrics.values()])


def resampled_scores(sample: Sample, resamples: int, units_of: Sample) -> np.ndarray:
    """(resamples, metrics). Samples of the same rows get the same draws from one `units_of`."""
    units = np.arange(len(sample)) if units_of.units is None else units_of.units
    order = np.argsort(units, kind="stable")
    _, starts, sizes = np.unique(units[order], return_index=True, return_counts=True)
    points = max(_MOST_CELLS // units_of.outputs.shape[1], _FEWEST_POINTS, units_of.fewest_points)
    drawn = min(max(len(sizes) * points // len(sample), _SCALED_UNITS), len(sizes))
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
    return scores(sample) + (rows - middles) * np.sqrt(drawn / len(sizes))


def intervals(resampled: np.ndarray) -> np.ndarray:
    """(2, metrics): each metric's lower and upper bound."""
    tail = (1 - LEVEL / 100) / 2
    return np.array([_quantiles(column, [tail, 1 - tail]) for column in resampled.T]).T


def _quantiles(values: np.ndarray, shares: list[float]) -> np.ndarray:
    defined = values[np.isfinite(values)]
    return np.quantile(defined, shares) if len(defined) else np.full(len(shares), np.nan)
