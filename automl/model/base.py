"""The base class of every model, and the graph of named nodes through which it predicts."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd

from automl.errors import DataWarning, SettingsError, listing
from automl.families import Predictor
from automl.metrics.custom import custom_metric
from automl.model.ensemble import Ensemble, Member
from automl.storage.archive import Component


class Node(NamedTuple):
    """A step of a prediction. `inputs` name other nodes, or values that the caller gives."""

    function: Callable[..., Any]
    inputs: tuple[str, ...]


Graph = dict[str, Node]


def compute(graph: Graph, name: str, values: dict[str, Any]) -> Any:
    """A node's output. Only nodes that are not yet in `values` run, and they are added to it."""
    if name not in values:
        function, inputs = graph[name]
        values[name] = function(*[compute(graph, each, values) for each in inputs])
    return values[name]


@dataclass
class Metadata(Component):
    """Where a model came from."""

    name: str  # its leaderboard row
    task: str
    metric: str
    score: float
    validation: str
    settings: dict[str, Any]  # those of its sweep that shape the task; no paths or credentials
    adjusted: bool = False  # whether its predictions are calibrated by the task's `adjust`


@dataclass
class Model(Component, ABC):
    """A fitted model, as `automl.load` and `Run.model` return it."""

    metadata: Metadata
    ensemble: Ensemble

    # The user's own metrics, which `evaluate` may call. A file holds only the name of its sweep's.
    custom_metrics: tuple[str | Callable[..., float], ...] = field(default=(), init=False)

    if TYPE_CHECKING:
        # Which kind of model a file holds is known only once it is loaded.
        def __getattr__(self, name: str) -> Any: ...

    @classmethod
    @abstractmethod
    def build(
        cls, metadata: Metadata, ensemble: Ensemble, task: Any, predictions: np.ndarray
    ) -> Self:
        """Make a model from its task and the ensemble's uncalibrated out-of-fold predictions."""

    @property
    @abstractmethod
    def graph(self) -> Graph:
        """The nodes through which the model predicts, by name, each after its inputs."""

    @abstractmethod
    def predict(self, rows: Any, **options: Any) -> Any:
        """Predict a class, a number or a cluster for each row.

        Parameters
        ----------
        rows : DataFrame, path or URL
            A table with the columns that the model was trained on, in any order.

        Returns
        -------
        ndarray of shape (n_rows,)

        Examples
        --------
        >>> model.predict("new.csv")
        """

    @abstractmethod
    def predict_table(self, rows: Any, **options: Any) -> pd.DataFrame:
        """Predict, and return the table that `automl predict` writes.

        Parameters
        ----------
        rows : DataFrame, path or URL
            A table with the columns that the model was trained on, in any order.

        Returns
        -------
        DataFrame
            The rows with `prediction`, and `probability_<class>` or `lower` and `upper`.

        Examples
        --------
        >>> model.predict_table("new.csv", level=95)
        """

    @abstractmethod
    def predict_quietly(self, rows: Any, **options: Any) -> pd.DataFrame:
        """`predict_table` without the check for drift."""

    @abstractmethod
    def evaluate(self, rows: Any, **options: Any) -> dict[str, float]:
        """Score the model with every metric of its task.

        Parameters
        ----------
        rows : DataFrame, path or URL
            A table with the target; for a forecaster, the actual values after its history.

        Returns
        -------
        dict of str to float

        Examples
        --------
        >>> model.evaluate("test.csv")["rmse"]
        """

    @abstractmethod
    def self_test(self) -> np.ndarray:
        """Outputs for a few fixed, made-up inputs; they show if a library's results changed."""

    @abstractmethod
    def warnings(self, rows: Any, **options: Any) -> list[str]:
        """Ways in which the rows look unlike the training data."""

    def baseline(self) -> Self | None:
        """The simplest model of the same target, which this one should beat."""
        return None

    def baseline_scores(self, rows: Any, **options: Any) -> dict[str, float]:
        """What `evaluate` gives for the baseline, which has no intervals of its own."""
        scores = baseline.evaluate(rows, **options) if (baseline := self.baseline()) else {}
        return {name: scores[name] for name in scores if name not in ("coverage", "quantile_loss")}

    def tables(self) -> dict[str, pd.DataFrame]:
        """What the model found, for a person to read, by title."""
        return {}

    def privacy_note(self) -> str:
        """A sentence on the training data that the model holds; empty if it holds none."""
        if self.metadata.task == "forecasting":
            return "The model holds the history of its series, so share it as you would the data."
        names = listing(self.ensemble.members_with_training_rows)
        return names and f"The model holds encoded training rows, in {names}."

    def save(self, path: Path | str) -> None:
        """Write the model to one file, which `automl.load` opens.

        Parameters
        ----------
        path : str or Path

        Examples
        --------
        >>> model.save("churn.automl")
        """
        from automl.io.write import check_output
        from automl.model.file import save_model  # which imports this module

        check_output(Path(path))
        save_model(self, Path(path))

    def _ensemble_nodes(self, *inputs: str, members: Sequence[Callable[..., Any]] = ()) -> Graph:
        members = members or [member.predict for member in self.ensemble.members]
        nodes = {f"member_{index}": Node(member, inputs) for index, member in enumerate(members)}
        return nodes | {"combiner": Node(self.ensemble.combine, tuple(nodes))}

    def _with_only(self, name: str, predictor: Predictor) -> Self:
        other = copy.copy(self)
        other.ensemble = Ensemble("mean", [Member(name, name, {}, 1, 1.0, [predictor])])
        return other

    def _custom_scores(self, labels: np.ndarray | None = None) -> dict[str, Callable[..., float]]:
        scores: dict[str, Callable[..., float]] = {}
        for given in self.custom_metrics:
            with suppress(SettingsError):  # the sweep's module may not be on this machine
                scores.update([custom_metric(given, labels)])
        return scores


def warn_caller(messages: Iterable[str], stacklevel: int = 3) -> None:
    for message in messages:
        warnings.warn(message, DataWarning, stacklevel=stacklevel)
