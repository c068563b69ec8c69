"""Prediction intervals for regression, from the errors of out-of-fold predictions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from automl.parts import Part

_ROWS_PER_KNOT = 150
_MAX_KNOTS = 12
_MAX_QUANTILES = 1000


@dataclass
class Conformal(Part):
    """Errors, divided by the usual error at their prediction's size, give each level's bounds."""

    knots: np.ndarray
    usual_errors: np.ndarray
    shares: np.ndarray
    quantiles: np.ndarray
    has_negatives: bool

    @classmethod
    def fit(cls, actual: np.ndarray, predicted: np.ndarray, has_negatives: bool) -> Self:
        errors = actual - predicted
        count = int(np.clip(len(errors) // _ROWS_PER_KNOT, 1, _MAX_KNOTS))
        bands = np.array_split(np.argsort(predicted), count)
        knots = np.array([np.median(predicted[band]) for band in bands])
        usual = np.array([np.abs(errors[band]).mean() for band in bands])
        usual = np.maximum(usual, 0.01 * usual.mean() or 1e-12)
        ordered = np.sort(errors / np.interp(predicted, knots, usual))
        # A new error falls below the k-th of n with probability k / (n + 1).
        ranks = np.unique(np.linspace(0, len(ordered) - 1, _MAX_QUANTILES).astype(int))
        return cls(knots, usual, (ranks + 1) / (len(ordered) + 1), ordered[ranks], has_negatives)

    def around(self, predicted: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Bounds that hold `level` percent of true values, and always the prediction."""
        tail = (1 - level / 100) / 2
        low, high = np.interp([tail, 1 - tail], self.shares, self.quantiles)
        usual = np.interp(predicted, self.knots, self.usual_errors)
        lower = predicted + min(low, 0) * usual
        if not self.has_negatives:
            lower = np.minimum(np.maximum(lower, 0), predicted)
        return lower, predicted + max(high, 0) * usual
