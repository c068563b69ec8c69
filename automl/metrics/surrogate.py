"""The smooth losses on which training is stopped and ensembles are weighted."""

from dataclasses import dataclass

import numpy as np

from automl.metrics.base import Surrogate

_LEAST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class SurrogateLoss:
    """A loss in two steps. `reduce` is linear, so reduced predictions can be averaged."""

    kind: Surrogate
    values: np.ndarray
    weights: np.ndarray | None

    def reduce(self, predictions: np.ndarray, points: slice = slice(None)) -> np.ndarray:
        """One number a point: the true class's probability, or the error."""
        if self.kind == "log":
            given = predictions[np.arange(len(predictions)), self.values[points]]
            return given + _LEAST_PROBABILITY
        return predictions[:, 0] - self.values[points]

    def pointwise(self, reduced: np.ndarray) -> np.ndarray:
        if self.kind == "log":
            losses = np.log(reduced)
            return np.negative(losses, out=losses)
        return np.square(reduced) if self.kind == "squared" else np.abs(reduced)

    def total(self, predictions: np.ndarray, points: slice = slice(None)) -> float:
        """The weighted sum over `points`, for which `predictions` are given."""
        losses = self.pointwise(self.reduce(predictions, points))
        return float(losses.sum() if self.weights is None else losses @ self.weights[points])
