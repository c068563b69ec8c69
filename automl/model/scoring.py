"""Scores a table piece by piece, so that it need not fit in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from automl.data.read import CHUNK_ROWS, read_chunks, read_table
from automl.data.style import hints
from automl.errors import DataError, SettingsError
from automl.model.base import Model
from automl.model.tabular import TabularModel, beside
from automl.settings.predicting import PredictOptions

_CHUNK_CELLS = 10_000_000
_EXPLAINED_ROWS = 10_000


@dataclass(frozen=True)
class Scorer:
    model: Model
    options: dict[str, Any]
    explain: bool = False

    def __post_init__(self) -> None:
        PredictOptions.of(self.options)
        if self.explain and not isinstance(self.model, TabularModel):
            raise SettingsError(f"--explain does not apply to a {self.model.card.task} model.")

    def pieces(self, source: Any, warn: Callable[[str], None]) -> Iterator[pd.DataFrame | None]:
        """The source in parts that can be scored apart. It warns of drift once, not in each."""
        model, reading = self.model, PredictOptions.of(self.options)
        pieces: Any = [None]
        if source is not None and isinstance(model, TabularModel):
            most = _EXPLAINED_ROWS if self.explain else CHUNK_ROWS
            rows = min(most, _CHUNK_CELLS // (len(model.encoder.names) + model.probe().shape[1]))
            pieces = read_chunks(source, reading, rows)
        elif source is not None:
            pieces = [read_table(source, reading)]
        warned = False
        for piece in pieces:
            yield piece
            notes = [] if piece is None else hints(piece).get("notes", [])
            messages = notes if warned else model.warnings(piece, **self.options)
            warned = warned or len(messages) > len(notes)
            for message in messages:
                warn(message)

    def __call__(self, piece: pd.DataFrame | None) -> pd.DataFrame:
        try:
            scored = self.model.predict_quietly(piece, **self.options)
        except DataError as error:
            if piece is None or not len(piece) or not piece.index[0]:
                raise
            first, last = piece.index[[0, -1]] + 1
            raise DataError(f"In rows {first:,} to {last:,}: {error}") from None
        if not (self.explain and isinstance(self.model, TabularModel)):
            return scored
        return beside(scored, self.model.explain(piece, **self.options).add_prefix("contribution_"))
