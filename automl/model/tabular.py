"""The base class of models that predict row by row."""

import functools
import threading
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa

from automl.checks.drift import DRIFT_ROWS, drift_warnings
from automl.errors import DataError
from automl.features.matrix import Features
from automl.features.sentences import SentenceEmbedder
from automl.features.table_encoder import TableEncoder
from automl.io.read import read_table
from automl.model.base import Graph, Model, Node, compute, warn_caller
from automl.model.shared import SharedWork
from automl.runtime import limited_threads
from automl.schema.cells import subsample
from automl.settings import PredictOptions

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController


# A block's generated features and tree sums should stay in the cache. It holds whole tiles.
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 256, 4096
_NO_OPTIONS = PredictOptions.model_construct()
# BLAS has one thread count for the whole process, so only one batch at a time may change it.
_using_all_cores = threading.Lock()


@dataclass
class TabularModel(Model):
    encoder: TableEncoder

    output_node: ClassVar[str] = "combiner"  # the node that gives `outputs`

    @property
    def graph(self) -> Graph:
        return {"encoder": Node(self._encode, ("rows", "options"))} | self._nodes()

    def _encode(self, table: pd.DataFrame, options: PredictOptions) -> Features:
        text = self.encoder.ngrams(table) if self._reads_text else None
        return Features(self.encoder.values(table, options, order="F"), self.encoder.levels, text)

    @property
    def _reads_text(self) -> bool:
        return self._shared.reads_text

    def _nodes(self) -> Graph:
        """The nodes that follow the encoder."""
        shared = self._shared
        nodes = {
            "features": Node(shared.generated, ("encoder",)),
            "scores": Node(shared.scores, ("features",)),
        }
        members = [functools.partial(shared.member, i) for i in range(len(self.ensemble.members))]
        return nodes | self._ensemble_nodes("features", "scores", members=members)

    @property
    def _shared(self) -> SharedWork:
        return self.ensemble.shared_work(len(self.encoder.names))

    @abstractmethod
    def columns(self, outputs: np.ndarray, options: PredictOptions) -> dict[str, np.ndarray]:
        """The columns that stand for `outputs` in a table; the first is `prediction`."""

    def outputs(
        self, table: pd.DataFrame, options: PredictOptions = _NO_OPTIONS, warn: bool = False
    ) -> np.ndarray:
        """Class probabilities, or a single value, for each row. `warn` checks for data drift."""
        graph = self.graph
        features = compute(graph, "encoder", {"rows": table, "options": options})
        if warn:
            warn_caller(drift_warnings(self.encoder, table, features.values), stacklevel=4)
        return self.predict_encoded(features, graph)

    def predict_encoded(self, features: Features, graph: Graph | None = None) -> np.ndarray:
        """`outputs` for rows that are already encoded."""
        nodes, output = graph or self.graph, self.output_node
        return _in_parallel(lambda block: compute(nodes, output, {"encoder": block}), features)

    def predict(self, rows: Any, **options: Any) -> np.ndarray:
        table, given = read_rows(rows, options)
        return self.columns(self.outputs(table, given, warn=True), given)["prediction"]

    def predict_table(self, rows: Any, **options: Any) -> pd.DataFrame:
        table, given = read_rows(rows, options)
        return beside(table, self.columns(self.outputs(table, given, warn=True), given))

    def predict_quietly(self, rows: Any, **options: Any) -> pd.DataFrame:
        table, given = read_rows(rows, options)
        return beside(table, self.columns(self.outputs(table, given), given))

    def explain(self, rows: Any, **options: Any) -> pd.DataFrame:
        """Estimate how much each column adds to each row's prediction (Shapley values).

        Parameters
        ----------
        rows : DataFrame, path or URL
            The rows to explain.

        Returns
        -------
        DataFrame
            One column for each that the model uses, then `base`. A row sums to its prediction.

        Examples
        --------
        >>> model.explain("new.csv").abs().mean()
        """
        from automl.model.explain import contributions  # which imports this module

        return contributions(self, *read_rows(rows, options))

    def self_test(self) -> np.ndarray:
        # Processors round 8-bit arithmetic too differently. Those weights have a checksum instead.
        encoder = self.encoder.embedding(self.encoder.embedded, SentenceEmbedder(max_tokens=0))
        return self.predict_encoded(encoder.encode(encoder.examples()))

    def warnings(self, rows: Any, **options: Any) -> list[str]:
        table, given = read_rows(rows, options)
        table = table.iloc[subsample(len(table), DRIFT_ROWS)]
        return drift_warnings(self.encoder, table, self.encoder.values(table, given))


def beside(table: pd.DataFrame, added: dict[str, np.ndarray]) -> pd.DataFrame:
    """The table with added columns. Clashing input columns are renamed, so that none is lost."""
    renamed: dict[str, str] = {}
    for name in (name for name in table.columns if name in added):
        free = f"{name}_input"
        while free in (*table.columns, *added, *renamed.values()):
            free += "_input"
        renamed[name] = free
    return pd.concat([table.rename(columns=renamed), pd.DataFrame(added, table.index)], axis=1)


def read_rows(rows: Any, options: dict[str, Any]) -> tuple[pd.DataFrame, PredictOptions]:
    if rows is None:
        raise DataError("This model needs rows to score: give it a table.")
    given = PredictOptions.of(options) if options else _NO_OPTIONS
    return read_table(rows, given), given


def _in_parallel(predict: Callable[[Features], np.ndarray], features: Features) -> np.ndarray:
    """Predict blocks of rows on threads, as many as Arrow uses (it follows OMP_NUM_THREADS)."""
    if len(features) < 2 * _MIN_BLOCK_ROWS:
        return predict(features)
    threads = min(pa.cpu_count(), len(features) // _MIN_BLOCK_ROWS)
    rounds = -(-len(features) // (threads * _MAX_BLOCK_ROWS))
    size = -(-len(features) // (threads * rounds * _MIN_BLOCK_ROWS)) * _MIN_BLOCK_ROWS
    blocks = [features.take(slice(start, start + size)) for start in range(0, len(features), size)]
    if threads == 1 or not _using_all_cores.acquire(blocking=False):
        return np.concatenate(list(map(predict, blocks)))
    try:
        # The kernels release the GIL.
        with limited_threads(_blas(), 1), ThreadPoolExecutor(threads) as pool:
            return np.concatenate(list(pool.map(predict, blocks)))
    finally:
        _using_all_cores.release()


@functools.cache
def _blas() -> ThreadpoolController:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
