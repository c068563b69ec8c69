"""The regression task: predicting a number."""

from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from automl.errors import SettingsError
from automl.families import Params
from automl.metrics import Truth
from automl.metrics.custom import choose_metric
from automl.metrics.regression import METRICS
from automl.settings import Settings
from automl.tasks.dataset import Dataset
from automl.tasks.tabular import Tabular

_SHOWN = ("rmse", "mae", "r2", "normalized_rmse")
_NEED_NO_NEGATIVES = ("poisson", "tweedie")


class Regression(Tabular):
    name: ClassVar[str] = "regression"

    @classmethod
    def of(cls, dataset: Dataset, settings: Settings, stored: list[Any] | None = None) -> Self:
        if settings.threshold is not None:
            raise SettingsError("--threshold needs two classes; the target is a number.")
        task = cls(dataset, settings, 0, stored)
        task.metric = choose_metric(settings, METRICS, "rmse")
        task.metrics = {name: METRICS[name] for name in _SHOWN}
        task.truth = Truth(task.scored(dataset.y), task.scored(dataset.weights))
        return task

    def describe(self) -> list[str]:
        return ["Task: regression", *super().describe()]

    @cached_property
    def has_negatives(self) -> bool:
        return bool(self.dataset.y.min() < 0)

    def normalise(self, params: Params) -> Params:
        params = dict(params)
        if self.has_negatives:
            params.pop("log_target", None)
        objective = params.get("objective")
        unsuited = objective in _NEED_NO_NEGATIVES and (
            self.has_negatives or params.get("log_target")
        )
        if objective == "auto" or unsuited:
            params["objective"] = self.metric.surrogate
        # LightGBM cannot keep constraints while it fits medians.
        if params.get("objective") == "absolute" and self.monotone is not None:
            params["objective"] = "squared"
        return super().normalise(params)

    def loss_weights(self) -> np.ndarray | None:
        if self.metric.name != "mape":
            return self.truth.weights
        size = np.abs(self.truth.values)
        weights = 1 if self.truth.weights is None else self.truth.weights
        return weights / np.where(size > 0, size, np.inf)

    def validation_table(self, predictions: np.ndarray) -> pd.DataFrame:
        return self._identified(self.truth.values, {"prediction": predictions[:, 0]})
