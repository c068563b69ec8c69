"""The constant prediction that every other model has to beat."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from automl.data.features import Features
from automl.families.base import Family, Params, Predictor, Stage
from automl.families.fold import Fold


@dataclass
class Constant(Predictor):
    value: np.ndarray

    def predict(self, inputs: Features) -> np.ndarray:
        return np.tile(self.value, (len(inputs), 1))


def fit(fold: Fold, params: Params) -> Iterator[Stage]:
    yield fold.stage(Constant(fold.mean_target()))


FAMILY = Family(fit, lambda shape, params: shape.rows * 1e-7, monotone=True, reads_columns=False)
