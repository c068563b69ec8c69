"""What a metric is, and what it is measured against."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Literal, Self

import numpy as np

Surrogate = Literal["log", "squared", "absolute"]


@dataclass(frozen=True)
class Truth:
    """The known answers of some scored points. Every array field has one entry a point."""

    values: np.ndarray
    weights: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values)

    def take(self, points: np.ndarray | slice) -> Self:
        content = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: item for name, item in content.items() if isinstance(item, np.ndarray)}
        return replace(self, **{name: item[points] for name, item in arrays.items()})


@dataclass(frozen=True)
class Metric:
    """A score in its natural sign and units.

    `function(truth, predictions)` gets one row a point: a column a class, or a single value. It
    returns NaN where the score is undefined. `surrogate` names the smooth loss that stands in for
    it when training is stopped and ensembles are weighted.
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
