"""What every saved model can do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from automl.model.vote import Vote
from automl.parts import Part


@dataclass
class Card(Part):
    """Where a model came from."""

    name: str  # its leaderboard row
    task: str
    metric: str
    score: float
    validation: str
    settings: dict[str, Any]  # those of its sweep that shape the task; no paths or credentials
    adjusted: bool = False  # whether its predictions pass through the task's `adjust`


@dataclass
class Model(Part, ABC):
    """`rows` is any source that a sweep reads, and `**options` say how to read it."""

    card: Card
    vote: Vote

    @classmethod
    @abstractmethod
    def build(cls, card: Card, vote: Vote, task: Any, predictions: np.ndarray) -> Self:
        """Finish a model from its task and the vote's validation predictions, before `adjust`."""

    @abstractmethod
    def predict(self, rows: Any, **options: Any) -> Any:
        """The predictions alone."""

    @abstractmethod
    def predict_table(self, rows: Any, **options: Any) -> pd.DataFrame:
        """What `automl predict` writes."""

    @abstractmethod
    def evaluate(self, rows: Any, **options: Any) -> dict[str, float]:
        """Every metric of the task, on rows whose answers are known."""

    @abstractmethod
    def probe(self) -> np.ndarray:
        """Outputs for a few fixed, made-up inputs; they show if a library has drifted."""

    def warnings(self, rows: Any, **options: Any) -> list[str]:
        """Ways in which the rows look unlike the training data."""
        return []

    def tables(self) -> dict[str, pd.DataFrame]:
        """What the model found, for a person to read, by title."""
        return {}

    def save(self, path: Path | str) -> None:
        from automl.model.file import save_model

        save_model(self, Path(path))
