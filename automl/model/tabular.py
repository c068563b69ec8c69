"""What models that predict row by row share."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from automl.data.cells import spread
from automl.data.drift import DRIFT_ROWS, drift_warnings
from automl.data.encoder import Encoder
from automl.data.features import Features
from automl.data.read import read_table
from automl.errors import DataError
from automl.model.base import Model, warn_caller
from automl.model.blocks import in_parallel
from automl.settings.predicting import PredictOptions

_NO_OPTIONS = PredictOptions.model_construct()


@dataclass
class TabularModel(Model):
    encoder: Encoder

    @abstractmethod
    def columns(self, outputs: np.ndarray, options: PredictOptions) -> dict[str, np.ndarray]:
        """The columns that stand for `outputs` in a table; the first is `prediction`."""

    def outputs(self, table: pd.DataFrame, options: PredictOptions = _NO_OPTIONS) -> np.ndarray:
        """One row for each of the table's: class probabilities, or a single value."""
        return self.vote_on(self.encoder.encode(table, options))

    def vote_on(self, features: Features) -> np.ndarray:
        return in_parallel(self.vote_on_block, features)

    def vote_on_block(self, features: Features) -> np.ndarray:
        return self.finish(self.vote.predict(features))

    def finish(self, voted: np.ndarray) -> np.ndarray:
        return voted

    def _checked(self, table: pd.DataFrame, options: PredictOptions) -> np.ndarray:
        """`outputs`, with a warning of any drift."""
        features = self.encoder.encode(table, options)
        warn_caller(drift_warnings(self.encoder, table, features.values), stacklevel=4)
        return self.vote_on(features)

    def predict(self, rows: Any, **options: Any) -> np.ndarray:
        table, given = read_rows(rows, options)
        return self.columns(self._checked(table, given), given)["prediction"]

    def predict_table(self, rows: Any, **options: Any) -> pd.DataFrame:
        table, given = read_rows(rows, options)
        return beside(table, pd.DataFrame(self.columns(self._checked(table, given), given)))

    def predict_quietly(self, rows: Any, **options: Any) -> pd.DataFrame:
        table, given = read_rows(rows, options)
        return beside(table, pd.DataFrame(self.columns(self.outputs(table, given), given)))

    def explain(self, rows: Any, **options: Any) -> pd.DataFrame:
        """How much each of the user's columns adds to each row's prediction."""
        from automl.model.explain import contributions

        return contributions(self, *read_rows(rows, options))

    def probe(self) -> np.ndarray:
        return self.outputs(self.encoder.examples())

    def warnings(self, rows: Any, **options: Any) -> list[str]:
        table, given = read_rows(rows, options)
        table = table.iloc[spread(len(table), DRIFT_ROWS)]
        return drift_warnings(self.encoder, table, self.encoder.values(table, given))


def beside(table: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
    """Scoring a scored file again must not lose the earlier columns or hide the new ones."""
    renamed: dict[str, str] = {}
    for name in table.columns.intersection(added.columns):
        free = f"{name}_input"
        while free in (*table.columns, *added.columns, *renamed.values()):
            free += "_input"
        renamed[name] = free
    return pd.concat([table.rename(columns=renamed), added.set_axis(table.index)], axis=1)


def read_rows(rows: Any, options: dict[str, Any]) -> tuple[pd.DataFrame, PredictOptions]:
    if rows is None:
        raise DataError("This model needs rows to score: give it a table.")
    given = PredictOptions.of(options) if options else _NO_OPTIONS
    return read_table(rows, given), given
