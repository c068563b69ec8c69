"""Metrics, the ground truth that they score against, and their smooth surrogate losses."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Literal, Self

import numpy as np

Surrogate = Literal["log", "squared", "absolute"]
_MIN_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Truth:
    """The ground truth of some predictions. Every array field has one value for each."""

    values: np.ndarray
    weights: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: np.ndarray | slice) -> Self:
        content = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: item for name, item in content.items() if isinstance(item, np.ndarray)}
        return replace(self, **{name: item[rows] for name, item in arrays.items()})


@dataclass(frozen=True)
class Metric:
    """A score in its natural sign and units.

    `function(truth, predictions)` gets a column for each class, or a single column. It
    returns NaN where the score is undefined. `surrogate` names the smooth loss that stands in for
    it in early stopping and when ensembles are weighted.
    """

    name: str
    function: Callable[..., float]
    greater_is_better: bool
    surrogate: Surrogate
    uses_threshold: bool = False
    is_custom: bool = False  # a user's function

    def loss(self, score: float) -> float:
        """The score turned so that lower is better and an undefined one is worst."""
        if np.isnan(score):
            return np.inf
        return -score if self.greater_is_better else score


@dataclass(frozen=True)
class SurrogateLoss:
    """A smooth loss, computed in two steps. `reduce` is linear, so its results can be averaged."""

    kind: Surrogate
    values: np.ndarray
    weights: np.ndarray | None

    def reduce(self, predictions: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """One number a row: the true class's probability, or the error."""
        if self.kind == "log":
            given = predictions[np.arange(len(predictions)), self.values[rows]]
            return given + _MIN_PROBABILITY
        return predictions[:, 0] - self.values[rows]

    def pointwise(self, reduced: np.ndarray) -> np.ndarray:
        if self.kind == "log":
            losses = np.log(reduced)
            return np.negative(losses, out=losses)
        return np.square(reduced) if self.kind == "squared" else np.abs(reduced)

    def total(self, predictions: np.ndarray, rows: slice = slice(None)) -> float:
        """The weighted sum over `rows`, for which `predictions` are given."""
        return self.summed(self.reduce(predictions, rows), rows)

    def summed(self, reduced: np.ndarray, rows: slice) -> float:
        losses = self.pointwise(reduced)
        return float(losses.sum() if self.weights is None else losses @ self.weights[rows])
