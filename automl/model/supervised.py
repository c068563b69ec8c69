"""The classifier, and the regressor with its conformal prediction intervals."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from automl.errors import DataError, SettingsError
from automl.families.tabular.baseline import BASELINE_FAMILY, Constant
from automl.metrics import Truth, classification, regression
from automl.metrics.classification import fit_temperature, temperature_scale
from automl.model.base import Graph, Metadata, Node, compute
from automl.model.ensemble import Ensemble
from automl.model.tabular import TabularModel, read_rows
from automl.schema.target import Target
from automl.settings import PredictOptions
from automl.storage.archive import Component
from automl.tasks.classification import Classification, class_columns
from automl.tasks.regression import Regression
from automl.tasks.roles import read_weights
from automl.tasks.tabular import Tabular

DEFAULT_LEVEL = 80.0
_ROWS_PER_KNOT = 150
_MAX_KNOTS = 12
_MAX_QUANTILES = 1000


@dataclass
class Conformal(Component):
    """Split conformal intervals, from residuals scaled by the usual error at their prediction."""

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


@dataclass
class SupervisedModel(TabularModel):
    target: Target
    constant: Constant | None = field(default=None, kw_only=True)  # the baseline

    @abstractmethod
    def metrics(self, options: PredictOptions) -> dict[str, Callable[..., float]]:
        """Each metric as a function of what `labelled` returns."""

    def evaluate(self, rows: Any, **options: Any) -> dict[str, float]:
        table, given = read_rows(rows, options)
        truth, outputs = self.labelled(table, given)
        return {name: score(truth, outputs) for name, score in self.metrics(given).items()}

    def baseline(self) -> Self | None:
        return self._with_only("baseline", self.constant) if self.constant else None

    def labelled(self, table: pd.DataFrame, options: PredictOptions) -> tuple[Truth, np.ndarray]:
        """The truth, with any weights, and the outputs of the rows that have a target."""
        values = self.target.encode(table, options)
        known = ~np.isnan(values)
        if not known.any():
            raise DataError(f"No row has a value for {self.target.name!r}, so none can be scored.")
        weights = None
        if (name := self.metadata.settings.get("weight_column", "")) in table.columns:
            weights = read_weights(table, name, options)
            if not weights[known].any():
                raise DataError(f"Every row to score has a weight of zero in {name!r}.")
        return Truth(values, weights).take(known), self.outputs(table, options)[known]


@dataclass
class Classifier(SupervisedModel):
    threshold: float
    inverse_temperature: float
    constant_threshold: float = 0.5

    output_node = "calibrator"

    @classmethod
    def build(
        cls, metadata: Metadata, ensemble: Ensemble, task: Classification, predictions: np.ndarray
    ) -> Self:
        inverse = 1.0
        if metadata.adjusted:
            inverse = fit_temperature(task.truth, predictions, task.folds)[0]
        threshold = task.thresholds(temperature_scale(predictions, inverse))[0]
        model = cls(metadata, ensemble, task.dataset.encoder, task.target, threshold, inverse)
        model.constant = constant = _constant(task)
        priors = np.broadcast_to(constant.value, predictions.shape)
        model.constant_threshold = task.thresholds(priors)[0]
        return model

    def _nodes(self) -> Graph:
        calibrate = partial(temperature_scale, inverse_temperature=self.inverse_temperature)
        return super()._nodes() | {"calibrator": Node(calibrate, ("combiner",))}

    def baseline(self) -> Self | None:
        if model := super().baseline():
            model.threshold, model.inverse_temperature = self.constant_threshold, 1.0
        return model

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of `predict_proba`'s columns."""
        return self.target.labels(np.arange(len(self.target.classes or ())))

    def predict_proba(self, rows: Any, **options: Any) -> np.ndarray:
        """Predict each row's class probabilities.

        Parameters
        ----------
        rows : DataFrame, path or URL
            A table with the columns that the model was trained on, in any order.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The columns are in the order of `classes_`.

        Examples
        --------
        >>> model.predict_proba("new.csv")[:, 1]
        """
        return self.outputs(*read_rows(rows, options), warn=True)

    def cut(self, options: PredictOptions) -> float:
        """The decision threshold: the caller's, or else the model's."""
        if options.threshold is None:
            return self.threshold
        if len(self.classes_) > 2:
            raise SettingsError(
                f"--threshold needs two classes; this model has {len(self.classes_)}."
            )
        return options.threshold

    def columns(self, outputs: np.ndarray, options: PredictOptions) -> dict[str, np.ndarray]:
        return class_columns(self.target, outputs, self.cut(options))

    def labelled(self, table: pd.DataFrame, options: PredictOptions) -> tuple[Truth, np.ndarray]:
        truth, outputs = super().labelled(table, options)
        codes = truth.values.astype(int)
        return classification.ClassTruth(codes, truth.weights, self.target.positive or 0), outputs

    def metrics(self, options: PredictOptions) -> dict[str, Callable[..., float]]:
        scores = {name: metric.function for name, metric in classification.METRICS.items()}
        scores |= self._custom_scores(self.classes_)
        return {name: partial(score, threshold=self.cut(options)) for name, score in scores.items()}


@dataclass
class Regressor(SupervisedModel):
    intervals: Conformal

    @classmethod
    def build(
        cls, metadata: Metadata, ensemble: Ensemble, task: Regression, predictions: np.ndarray
    ) -> Self:
        intervals = Conformal.fit(task.truth.values, predictions[:, 0], task.has_negatives)
        encoder, constant = task.dataset.encoder, _constant(task)
        return cls(metadata, ensemble, encoder, task.target, intervals, constant=constant)

    def _nodes(self) -> Graph:
        return super()._nodes() | {"intervals": Node(self.intervals.around, ("combiner", "level"))}

    def predict(self, rows: Any, **options: Any) -> np.ndarray:
        return self.outputs(*read_rows(rows, options), warn=True)[:, 0]

    def columns(self, outputs: np.ndarray, options: PredictOptions) -> dict[str, np.ndarray]:
        if options.threshold is not None:
            raise SettingsError("--threshold needs two classes; this model predicts a number.")
        values = {"combiner": outputs, "level": options.level or DEFAULT_LEVEL}
        lower, upper = compute(self._nodes(), "intervals", values)
        return {"prediction": outputs[:, 0], "lower": lower[:, 0], "upper": upper[:, 0]}

    def labelled(self, table: pd.DataFrame, options: PredictOptions) -> tuple[Truth, np.ndarray]:
        """The outputs are the prediction and its two bounds."""
        truth, outputs = super().labelled(table, options)
        return truth, np.column_stack(list(self.columns(outputs, options).values()))

    def metrics(self, options: PredictOptions) -> dict[str, Callable[..., float]]:
        return regression.WITH_INTERVALS | self._custom_scores()


def _constant(task: Tabular) -> Any:
    return next(task.train(BASELINE_FAMILY, {}, None, 1)).freeze()
