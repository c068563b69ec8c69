"""What models that predict row by row share."""

import functools
import threading
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from automl.checks.drift import DRIFT_ROWS, drift_warnings
from automl.errors import DataError
from automl.features.matrix import Features
from automl.features.table_encoder import TableEncoder
from automl.io.read import read_table
from automl.model.base import Model, warn_caller
from automl.runtime import limited_threads
from automl.schema.cells import subsample
from automl.settings import PredictOptions

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController


# Recipes and members make temporaries of a few kilobytes a row.
_MAX_ROWS_AT_ONCE = 50_000
_MIN_BLOCK_ROWS = 128
# BLAS has one thread count for the whole process, so only one batch at a time may change it.
_using_all_cores = threading.Lock()


def in_parallel(predict: Callable[[Features], np.ndarray], features: Features) -> np.ndarray:
    """On Arrow's number of threads, which follows OMP_NUM_THREADS. The learners free the GIL."""
    if len(features) < 2 * _MIN_BLOCK_ROWS:
        return predict(features)
    threads = min(pa.cpu_count(), len(features) // _MIN_BLOCK_ROWS)
    rounds = -(-len(features) // _MAX_ROWS_AT_ONCE)
    size = -(-len(features) // (threads * rounds))
    blocks = [features.take(slice(start, start + size)) for start in range(0, len(features), size)]
    if threads == 1 or not _using_all_cores.acquire(blocking=False):
        return np.concatenate(list(map(predict, blocks)))
    try:
        with limited_threads(_blas(), 1), ThreadPoolExecutor(threads) as pool:
            return np.concatenate(list(pool.map(predict, blocks)))
    finally:
        _using_all_cores.release()


@functools.cache
def _blas() -> "ThreadpoolController":
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_NO_OPTIONS = PredictOptions.model_construct()


@dataclass
class TabularModel(Model):
    encoder: TableEncoder

    @abstractmethod
    def columns(self, outputs: np.ndarray, options: PredictOptions) -> dict[str, np.ndarray]:
        """The columns that stand for `outputs` in a table; the first is `prediction`."""

    def outputs(self, table: pd.DataFrame, options: PredictOptions = _NO_OPTIONS) -> np.ndarray:
        """One row for each of the table's: class probabilities, or a single value."""
        return self.predict_encoded(self.encoder.encode(table, options))

    def predict_encoded(self, features: Features) -> np.ndarray:
        return in_parallel(self.predict_block, features)

    def predict_block(self, features: Features) -> np.ndarray:
        return self.finish(self.ensemble.predict(features))

    def finish(self, combined: np.ndarray) -> np.ndarray:
        return combined

    def _checked(self, table: pd.DataFrame, options: PredictOptions) -> np.ndarray:
        """`outputs`, with a warning of any drift."""
        features = self.encoder.encode(table, options)
        warn_caller(drift_warnings(self.encoder, table, features.values), stacklevel=4)
        return self.predict_encoded(features)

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

    def self_test(self) -> np.ndarray:
        return self.outputs(self.encoder.examples())

    def warnings(self, rows: Any, **options: Any) -> list[str]:
        table, given = read_rows(rows, options)
        table = table.iloc[subsample(len(table), DRIFT_ROWS)]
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
