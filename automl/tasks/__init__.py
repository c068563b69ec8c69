"""A task: the encoded data, its folds and its metrics, as the rest of a sweep needs them."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from automl.errors import Finding
from automl.families import Family, Params, Shape, Stage
from automl.metrics import Metric, SurrogateLoss, Truth
from automl.storage.archive import Component

# The name of `TrialConfig.finer_folds` among flat parameters, and how much longer it takes.
FINER_FOLDS, FINER_FOLDS_COST = "finer_folds", 2.2


@dataclass(frozen=True)
class Plan(Component):
    """What a run stores to build its task again: the encoding, the folds, and a hash of both."""

    encoding: Any  # a table's `Preparation`, or the `Layout` of series
    folds: list[Any]
    digest: str


class Task(ABC):
    """An encoded table with its cross-validation folds. One copy goes to each node.

    All validation rows stand in one sequence, fold after fold: `truth` describes them, and a
    trial's predictions are an array with one row for each. A stored run builds its task again from
    its table, its settings and its `Plan`.
    """

    name: ClassVar[str]  # also names its file in search_spaces/
    family_package: ClassVar[str]  # where in `families` its families are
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

    @property
    def may_refit(self) -> bool:
        """Whether some validation rows are in no model, unless it is fitted again."""
        return self.refits

    @abstractmethod
    def describe(self) -> list[str]:
        """Lines that tell the user what was inferred."""

    @abstractmethod
    def train(
        self, family: Family, params: Params, fit: int | None, threads: int
    ) -> Iterator[Stage]:
        """Train the fit numbered `fit` in `fits`, or on all rows when it is None."""

    @abstractmethod
    def validation_table(self, predictions: np.ndarray) -> pd.DataFrame:
        """Predictions for the validation rows, beside what identifies each and its truth."""

    @abstractmethod
    def to_plan(self) -> Plan:
        """What was decided about the table, as a run stores it."""

    def fits(self, family: Family) -> list[slice]:
        """The rows that each of a trial's fits predicts: one or more whole folds, in order."""
        return self.folds

    def validated_as(self, finer_folds: bool) -> tuple[Task, np.ndarray | slice]:
        """The task that a trial trains on, and where each of this one's rows stands in it."""
        return self, slice(None)

    def without_test_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """The history from which an older forecaster should forecast the test rows."""
        return table

    def normalise(self, params: Params) -> Params:
        """The parameters without those that change nothing on this data, so repeats are seen."""
        return params

    def params_for(self, family: Family, params: Params) -> dict[str, Any]:
        """Normalised, unless they are a user's estimator's, whose names mean nothing here."""
        return dict(params if family.custom else self.normalise(params))

    def by_fold(self, predictions: np.ndarray) -> list[tuple[Any, ...]]:
        """The arguments of a metric's function, for each fold."""
        return [(self.truth.take(fold), predictions[fold]) for fold in self.folds]

    def scores(self, predictions: np.ndarray) -> dict[str, list[float]]:
        """Each fold's score, for the ranking metric and the further ones."""
        metrics, folds = self.metrics | {self.metric.name: self.metric}, self.by_fold(predictions)
        return {name: [float(m.function(*fold)) for fold in folds] for name, m in metrics.items()}

    def surrogate(self) -> SurrogateLoss:
        return SurrogateLoss(self.metric.surrogate, self.truth.values, self.loss_weights())

    def one_input(self) -> Any:
        """What a predictor takes for one row, to time it on; None if there is no such thing."""
        return None

    def loss_weights(self) -> np.ndarray | None:
        """How much each row's surrogate loss counts, so that the sum follows the metric."""
        return self.truth.weights

    def adjust(self, predictions: np.ndarray) -> np.ndarray:
        """An ensemble's predictions after any calibration, cross-fitted over the folds."""
        return predictions


def digest(*arrays: np.ndarray) -> str:
    """A hash of the arrays' shapes, and of up to a million numbers spread over each."""
    hasher = hashlib.sha256(repr([array.shape for array in arrays]).encode())
    for array in arrays:
        rows = slice(None, None, array.size // 10**6 + 1)
        # As float32, since another processor may round the last digits differently.
        hasher.update(np.nan_to_num(array[rows].astype("<f4"), nan=-0.125).tobytes())
    return hasher.hexdigest()
