"""The classification task: predicting one of two or more classes."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from automl.errors import SettingsError
from automl.families import Params
from automl.metrics.classification import (
    METRICS,
    ClassTruth,
    decide,
    fit_temperature,
    temperature_scale,
    tune_threshold,
)
from automl.metrics.custom import choose_metric
from automl.schema.target import Target
from automl.settings import Settings
from automl.tasks.dataset import Dataset
from automl.tasks.tabular import Tabular

_SHOWN = ("accuracy", "balanced_accuracy", "f1", "log_loss")
_SHOWN_FOR_TWO = ("precision", "recall", "roc_auc", "average_precision")
# The best threshold for one of these alone calls every row, or next to none, positive.
_ONE_SIDED = ("precision", "recall", "specificity")
# One half is already right for accuracy if probabilities are, so moving it takes much evidence.
_ROWS_TO_TUNE_ACCURACY = 10_000
_TREAT_CLASSES_ALIKE = ("balanced_accuracy", "norm_macro_recall", "recall", "recall_macro")


def class_columns(
    target: Target, probabilities: np.ndarray, threshold: float
) -> dict[str, np.ndarray]:
    """The columns that stand for a classifier's predictions in any table."""
    assert target.classes is not None
    columns = {"prediction": target.labels(decide(probabilities, target.positive or 0, threshold))}
    names = (f"probability_{label}" for label in target.classes)
    return columns | dict(zip(names, probabilities.T, strict=True))


class Classification(Tabular):
    name: ClassVar[str] = "classification"
    truth: ClassTruth
    fixed_threshold: float | None

    @classmethod
    def of(cls, dataset: Dataset, settings: Settings, stored: list[Any] | None = None) -> Self:
        assert dataset.target is not None and dataset.target.classes is not None
        task = cls(dataset, settings, len(dataset.target.classes), stored)
        binary = task.classes == 2
        if settings.threshold is not None and not binary:
            raise SettingsError(f"--threshold needs two classes; the target has {task.classes}.")
        labels = task.target.labels(np.arange(task.classes))
        task.metric = choose_metric(settings, METRICS, "roc_auc" if binary else "log_loss", labels)
        task.metrics = {name: METRICS[name] for name in _SHOWN + _SHOWN_FOR_TWO * binary}
        task.truth = ClassTruth(
            task.scored(dataset.y), task.scored(dataset.weights), task.target.positive or 0
        )
        task.fixed_threshold = settings.threshold
        if settings.threshold is None and not task._tunes_threshold():
            task.fixed_threshold = 0.5
        return task

    def _tunes_threshold(self) -> bool:
        if self.metric.name == "accuracy" and len(self.truth) < _ROWS_TO_TUNE_ACCURACY:
            return False
        return (
            self.classes == 2 and self.metric.uses_threshold and self.metric.name not in _ONE_SIDED
        )

    def describe(self) -> list[str]:
        kind = "binary" if self.classes == 2 else f"multiclass, {self.classes} classes"
        return [f"Task: classification ({kind})", *super().describe()]

    def normalise(self, params: Params) -> Params:
        counts = np.bincount(self.truth.values, minlength=self.classes)
        # Weighted classes distort probabilities, which log loss can only punish.
        if counts.min() > 0.3 * counts.max() or self.metric.name == "log_loss":
            params = {name: value for name, value in params.items() if name != "balance_classes"}
        return super().normalise(params)

    def thresholds(self, predictions: np.ndarray) -> tuple[float, list[float]]:
        """The threshold to save, and for each fold one that was chosen without that fold."""
        if self.fixed_threshold is not None:
            return self.fixed_threshold, [self.fixed_threshold] * len(self.folds)
        return tune_threshold(self.metric, self.truth, predictions, self.folds)

    def by_fold(self, predictions: np.ndarray) -> list[tuple[Any, ...]]:
        folds = zip(super().by_fold(predictions), self.thresholds(predictions)[1], strict=True)
        return [(*fold, threshold) for fold, threshold in folds]

    def loss_weights(self) -> np.ndarray | None:
        if self.classes == 2 or self.metric.name not in _TREAT_CLASSES_ALIKE:
            return self.truth.weights
        y, weights = self.truth.values, self.truth.weights
        return (1 if weights is None else weights) / (np.bincount(y, weights)[y] + 1e-12)

    def adjust(self, predictions: np.ndarray) -> np.ndarray:
        adjusted = np.empty(predictions.shape)
        inverse_temperatures = fit_temperature(self.truth, predictions, self.folds)[1]
        for fold, inverse_temperature in zip(self.folds, inverse_temperatures, strict=True):
            adjusted[fold] = temperature_scale(predictions[fold], inverse_temperature)
        return adjusted

    def validation_table(self, predictions: np.ndarray) -> pd.DataFrame:
        predictions = predictions / predictions.sum(axis=1, keepdims=True)  # stored as float32
        parts = [class_columns(self.target, *fold) for _, *fold in self.by_fold(predictions)]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return self._identified(self.target.labels(self.truth.values), columns)
