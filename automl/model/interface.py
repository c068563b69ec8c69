"""A model's inputs and outputs in the same terms for every task, and batch scoring."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, cast

import pandas as pd

from automl.errors import DataError, SettingsError
from automl.io.read import CHUNK_ROWS, read_chunks, read_table
from automl.model.base import Model
from automl.model.tabular import TabularModel, beside, read_rows
from automl.schema.columns import Column, Schema
from automl.schema.locale import hints
from automl.settings import PredictOptions

if TYPE_CHECKING:
    from automl.model.forecaster import Forecaster


_CHUNK_CELLS = 10_000_000
_EXPLAINED_ROWS = 10_000


@dataclass(frozen=True)
class Input:
    """A table that a prediction can take."""

    columns: list[Column]
    required: bool
    description: str


class Interface(ABC):
    """A model's signature, for serving, MLflow and retraining."""

    # Whether each row's answer depends on that row alone, so that a table can be cut into chunks.
    row_by_row: ClassVar[bool]

    schema: Schema  # every column that the model reads, in training or later
    inputs: dict[str, Input]  # `rows`, then any that are options
    options: tuple[str, ...]  # the other options that change an answer

    @abstractmethod
    def answer(self, rows: pd.DataFrame | None, **options: Any) -> dict[str, Any]:
        """The columns of the answer, without those that would only repeat the rows."""

    @abstractmethod
    def example(self) -> pd.DataFrame:
        """Made-up rows that `answer` accepts."""

    def learned_settings(self) -> dict[str, Any]:
        """What the sweep inferred, as settings that give new data the same shape."""
        return {}

    def after_seeing(self, table: pd.DataFrame) -> dict[str, Any]:
        """Options with which the model predicts the rows that follow `table`."""
        return {}


class _RowByRow(Interface):
    row_by_row = True

    def __init__(self, model: TabularModel) -> None:
        self.model, self.schema = model, model.encoder.schema
        self.inputs = {"rows": Input(self.schema.columns, True, "The rows to score.")}
        answered = self.answer(self.example())
        binary = sum(name.startswith("probability_") for name in answered) == 2
        self.options = ("threshold",) * binary + ("level",) * ("lower" in answered)

    def answer(self, rows: pd.DataFrame | None, **options: Any) -> dict[str, Any]:
        table, given = read_rows(rows, options)
        return self.model.columns(self.model.outputs(table, given), given)

    def example(self) -> pd.DataFrame:
        return self.model.encoder.examples()

    def learned_settings(self) -> dict[str, Any]:
        if self.model.metadata.task == "clustering":
            return {}
        return {"embeddings": "always" if self.model.encoder.embedded else "never"}


class _Forecasts(Interface):
    row_by_row = False
    options = ("level",)

    def __init__(self, model: Forecaster) -> None:
        self.model, layout = model, model.layout
        self.schema, known = layout.schema, layout.columns("known")
        future = [*layout.id_columns, layout.clock.column, *known]
        history = [*future, layout.target, *layout.columns("past")]
        self.inputs = {
            "rows": Input(
                self.schema.select(future).columns,
                False,
                "The future steps, with the columns that are known in advance.",
            ),
            "history": Input(
                self.schema.select(history).columns, False, "Newer history to forecast from."
            ),
        }

    def answer(self, rows: pd.DataFrame | None, **options: Any) -> dict[str, Any]:
        rows = rows if rows is not None and len(rows) else None
        return dict(self.model.predict_quietly(rows, **options).items())

    def example(self) -> pd.DataFrame:
        layout = self.model.layout
        known = [each for each in layout.covariates if each.role == "known"]
        values = {each.name: each.levels[0] if each.levels else 0.0 for each in known}
        return self.model.future().assign(**values)

    def learned_settings(self) -> dict[str, Any]:
        layout = self.model.layout
        return {
            "time_column": layout.clock.column,
            "known_columns": layout.columns("known"),
            "seasons": list(layout.seasons),
            "gaps": layout.gaps,
        }

    def after_seeing(self, table: pd.DataFrame) -> dict[str, Any]:
        return {"history": table}


def interface_of(model: Model) -> Interface:
    if isinstance(model, TabularModel):
        return _RowByRow(model)
    return _Forecasts(cast("Forecaster", model))


@dataclass(frozen=True)
class Scorer:
    """Scores a source of any size in chunks, for `automl predict`."""

    model: Model
    options: dict[str, Any]
    explain: bool = False

    def __post_init__(self) -> None:
        PredictOptions.of(self.options)
        if self.explain and not isinstance(self.model, TabularModel):
            raise SettingsError(f"--explain does not apply to a {self.model.metadata.task} model.")

    def pieces(self, source: Any, warn: Callable[[str], None]) -> Iterator[pd.DataFrame | None]:
        """The source in chunks that can be scored apart. It warns of drift once, not for each."""
        model, reading = self.model, PredictOptions.of(self.options)
        pieces: Any = [None]
        if source is not None and isinstance(model, TabularModel):
            width = len(model.encoder.names) + model.self_test().shape[1]
            max_rows = _EXPLAINED_ROWS if self.explain else CHUNK_ROWS
            pieces = read_chunks(source, reading, min(max_rows, _CHUNK_CELLS // width))
        elif source is not None:
            pieces = [read_table(source, reading)]
        warned = False
        for piece in pieces:
            yield piece
            notes = [] if piece is None else hints(piece).get("notes", [])
            messages = notes
            with suppress(DataError):  # scoring the piece raises it too, and names the rows
                messages = notes if warned else model.warnings(piece, **self.options)
            warned = warned or len(messages) > len(notes)
            for message in messages:
                warn(message)

    def overlapped(self, pieces: Iterable[pd.DataFrame | None]) -> Iterator[pd.DataFrame]:
        """Scores each piece on a thread, while the caller writes the last and reads the next."""
        with ThreadPoolExecutor(1) as pool:
            ahead = None
            for piece in pieces:
                done = ahead.result() if ahead else None
                ahead = pool.submit(self, piece)
                if done is not None:
                    yield done
            if ahead:
                yield ahead.result()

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
        shares = self.model.explain(piece, **self.options)
        return beside(scored, {f"contribution_{name}": shares[name].to_numpy() for name in shares})
