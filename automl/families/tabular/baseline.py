"""The constant prediction that every other model has to beat."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from automl.families import Family, Params, Predictor, Stage
from automl.families.tabular import Fold
from automl.features.matrix import Features
from automl.metrics import Metric, Truth
from automl.schema.cells import subsample

_SAMPLE_ROWS = 20_000
_QUANTILES = np.arange(1, 20) / 20


@dataclass
class Constant(Predictor):
    value: np.ndarray

    def predict(self, inputs: Features) -> np.ndarray:
        return np.tile(self.value, (len(inputs), 1))


def _likes_the_mean(metric: Metric) -> bool:
    return metric.surrogate == "squared" and not metric.is_custom


def fit(fold: Fold, params: Params) -> Iterator[Stage]:
    """Class shares, or the number that the sweep's `metric` likes best."""
    candidates, metric = [fold.mean_target()], params.get("metric")
    if metric is not None and not fold.classes and not _likes_the_mean(metric):
        some = subsample(len(fold.y), _SAMPLE_ROWS)
        truth = Truth(fold.y, fold.weights).take(some)
        # The median suits absolute errors, a lower value percentage errors, and so on.
        values = np.quantile(truth.values, _QUANTILES, method="inverted_cdf", weights=truth.weights)
        candidates += list(np.unique(values)[:, None])
        losses = [
            metric.loss(metric.function(truth, np.tile(c, (len(truth), 1)))) for c in candidates
        ]
        candidates = [candidates[int(np.argmin(losses))]]
    yield fold.stage(Constant(candidates[0]))


BASELINE_FAMILY = Family(
    fit, lambda shape, config: shape.rows * 1e-7, monotone=True, reads_columns=False
)
