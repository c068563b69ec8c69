"""What every saved model can do."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from automl.errors import DataWarning, SettingsError, listing
from automl.families import Predictor
from automl.metrics.custom import custom_metric
from automl.model.ensemble import Ensemble, Member
from automl.storage.archive import Component


@dataclass
class Metadata(Component):
    """Where a model came from."""

    name: str  # its leaderboard row
    task: str
    metric: str
    score: float
    validation: str
    settings: dict[str, Any]  # those of its sweep that shape the task; no paths or credentials
    adjusted: bool = False  # whether its predictions pass through the task's `adjust`


@dataclass
class Model(Component, ABC):
    """`rows` is any source that a sweep reads, and `**options` say how to read it."""

    metadata: Metadata
    ensemble: Ensemble

    # The user's own metrics, which `evaluate` may call. A file holds only the name of its sweep's.
    custom_metrics: tuple[str | Callable[..., float], ...] = field(default=(), init=False)

    @classmethod
    @abstractmethod
    def build(
        cls, metadata: Metadata, ensemble: Ensemble, task: Any, predictions: np.ndarray
    ) -> Self:
        """Finish a model from its task and the vote's validation predictions, before `adjust`."""

    @abstractmethod
    def predict(self, rows: Any, **options: Any) -> Any:
        """The predictions alone."""

    @abstractmethod
    def predict_table(self, rows: Any, **options: Any) -> pd.DataFrame:
        """What `automl predict` writes."""

    @abstractmethod
    def predict_quietly(self, rows: Any, **options: Any) -> pd.DataFrame:
        """`predict_table` without the check for drift."""

    @abstractmethod
    def evaluate(self, rows: Any, **options: Any) -> dict[str, float]:
        """Every metric of the task, on rows whose answers are known."""

    @abstractmethod
    def self_test(self) -> np.ndarray:
        """Outputs for a few fixed, made-up inputs; they show if a library has drifted."""

    def warnings(self, rows: Any, **options: Any) -> list[str]:
        """Ways in which the rows look unlike the training data."""
        return []

    def baseline(self) -> Self | None:
        """The simplest model of the same target, which this one should beat."""
        return None

    def baseline_scores(self, rows: Any, **options: Any) -> dict[str, float]:
        """What `evaluate` gives for the baseline, which has no intervals of its own."""
        scores = baseline.evaluate(rows, **options) if (baseline := self.baseline()) else {}
        return {name: scores[name] for name in scores if name not in ("coverage", "quantile_loss")}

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
        from automl.io.write import check_output
        from automl.model.file import save_model

        check_output(Path(path))
        save_model(self, Path(path))


def warn_caller(messages: Iterable[str], stacklevel: int = 3) -> None:
    for message in messages:
        warnings.warn(message, DataWarning, stacklevel=stacklevel)
