"""What the search, the leaderboard and the run folder need from any task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from automl.data.findings import Finding
from automl.families.base import Family, Params, Shape, Stage
from automl.metrics.base import Metric, Truth
from automl.metrics.surrogate import SurrogateLoss

# A trial with this parameter is validated on each fold's two halves, so its models see more rows.
FINER_FOLDS, FINER_FOLDS_COST = "finer_folds", 2.2


class Task(ABC):
    """An encoded table with its validation plan. One copy goes to each node.

    All validation points stand in one sequence, fold after fold: `truth` describes them, and a
    trial's predictions are an array with one row for each. A task is a pure function of its table
    and settings, so a stored run can build it again.
    """

    name: ClassVar[str]  # also names its file in search_spaces/
    family_package: ClassVar[str]  # a family named x is FAMILY in module x of this package
    blends: ClassVar[bool] = True  # whether predictions can be averaged into ensembles

    metric: Metric
    metrics: dict[str, Metric]  # the further ones that the leaderboard shows
    truth: Truth
    folds: list[slice]  # at least two
    validation: str  # how scores were measured, as a phrase: "5 stratified folds"
    refits: bool  # whether the saved model's members are fitted again on all rows
    shape: Shape
    findings: list[Finding]
    # The share of the greedy ensemble that is a plain average of the best trials, for a task
    # whose validation is too small to fit weights on.
    shrinkage: float = 0.0
    held_out: pd.DataFrame | None = None  # rows to score once, after the model is chosen

    @abstractmethod
    def describe(self) -> list[str]:
        """Lines that tell the user what was inferred."""

    @abstractmethod
    def train(
        self, family: Family, params: Params, fit: int | None, threads: int
    ) -> Iterator[Stage]:
        """Train for entry `fit` of `fits`, or on all rows when it is None."""

    @abstractmethod
    def validation_table(self, predictions: np.ndarray) -> pd.DataFrame:
        """Predictions for the validation points, beside what identifies each and its truth."""

    def fits(self, family: Family) -> list[slice]:
        """The points that each of a trial's fits predicts: one or more whole folds, in order."""
        return self.folds

    def validated_as(self, params: Params) -> tuple["Task", np.ndarray | slice]:
        """The task that a trial trains on, and where each of this one's points stands in it."""
        return self, slice(None)

    def normalise(self, params: Params) -> Params:
        """The parameters without those that change nothing on this data, so repeats are seen."""
        return params

    def fold_scores(self, predictions: np.ndarray, metric: Metric) -> list[float]:
        return [
            float(metric.function(self.truth.take(fold), predictions[fold])) for fold in self.folds
        ]

    def scores(self, predictions: np.ndarray) -> dict[str, list[float]]:
        """Each fold's score, for the ranking metric and the further ones."""
        metrics = self.metrics | {self.metric.name: self.metric}
        return {name: self.fold_scores(predictions, metric) for name, metric in metrics.items()}

    def surrogate(self) -> SurrogateLoss:
        return SurrogateLoss(self.metric.surrogate, self.truth.values, self.loss_weights())

    def one_input(self) -> Any:
        """What a predictor takes for one row, to time it on; None if there is no such thing."""
        return None

    def loss_weights(self) -> np.ndarray | None:
        """How much each point's surrogate loss counts, so that the sum follows the metric."""
        return self.truth.weights

    def adjust(self, predictions: np.ndarray) -> np.ndarray:
        """An ensemble's predictions after any calibration, cross-fitted over the folds."""
        return predictions
