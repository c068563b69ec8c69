"""Predictions beside their known answers: what every chart and interval is made from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from automl.data.cells import spread
from automl.metrics.base import Truth
from automl.model.base import Model
from automl.phrases import count

Score = Callable[[Any, np.ndarray], float]


@dataclass
class Sample:
    truth: Truth
    outputs: np.ndarray  # one row a point; a task's view says what its columns are
    origin: str  # follows "1,000 rows": "of test.csv"
    noun: str = "row"
    threshold: float | None = None  # if another than the model's own was asked for
    # The rest is for `automl evaluate`.
    subject: str = ""  # what is predicted; only models with the same one can be compared
    metrics: dict[str, Score] = field(default_factory=dict)
    units: np.ndarray | None = None  # a code for each point; those that share one are drawn as one
    fewest_points: int = 0  # that a resample needs to hold enough of a rare class

    def __len__(self) -> int:
        return len(self.truth)

    def drawn_from(self, points: int | None = None) -> str:
        """The sentence that ends a chart's caption."""
        whole = f"{count(len(self), self.noun)} {self.origin}"
        if self.truth.weights is not None:
            whole += ", weighted"
        if points is None or points >= len(self):
            return f"From {whole}."
        return f"From a sample of {points:,} of the {whole}."

    def some(self, most: int) -> np.ndarray:
        return spread(len(self), most)

    def resampled(self, points: np.ndarray, draws: np.ndarray) -> Truth:
        """The truth of `points`; `draws` tells apart the copies of a unit that was drawn twice."""
        return self.truth.take(points)


def validated(task_validation: str) -> str:
    return f"predicted by models that did not train on them ({task_validation})"


def group_codes(model: Model, table: pd.DataFrame, known: np.ndarray) -> np.ndarray | None:
    """The groups that the model's sweep kept together, if the table has enough to resample."""
    if (name := model.card.settings.get("group_column")) not in table.columns:
        return None
    codes = pd.factorize(table[name][known], use_na_sentinel=False)[0]
    return codes if codes.max() > 0 else None
