"""The type of each column: learned once, then replayed on every table to predict."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import Any, Self, get_args

import numpy as np
import pandas as pd
import pyarrow as pa

from automl.errors import DataError, did_you_mean, listing
from automl.schema.cells import Cells, Notation, Reading, across_columns, as_series, factorize
from automl.schema.inference import infer_column
from automl.schema.locale import Locale
from automl.schema.numbers import without_unit
from automl.settings import ColumnOptions, ColumnType, ReadOptions
from automl.storage.archive import Component

_FEW_ROWS = 32


@dataclass(frozen=True)
class Column(Component):
    """A column's type, and how the training data wrote its values."""

    name: str
    type: ColumnType
    convention: str | None = None  # the training data's decimal mark or date order
    zone: str | None = None
    lenient: bool = False  # training data had stray text here, so stray text means missing
    unit: str | None = None  # what follows each number, such as kg
    markers: tuple[float, ...] = ()  # numbers that mean missing
    notation: Notation | None = None  # None in a model of format 1

    def read(self, cells: Cells, locale: Locale) -> Reading:
        """A column of numbers, booleans or dates, with whatever could not be read."""
        if self.type == "date":
            return locale.dates(self.name, cells, self.zone, self.convention)
        cells = without_unit(cells, self.unit)
        reading = locale.numbers(self.name, cells, self.convention, self.notation)
        if not self.markers:
            return reading
        marked = (reading.values[:, None] == self.markers).any(axis=1)
        return replace(reading, values=np.where(marked, np.nan, reading.values))

    def parse(self, cells: Cells, locale: Locale) -> Any:
        """An array of float64, of dates or of canonical strings."""
        if self.type not in ("number", "boolean", "date"):
            codes, labels = factorize(as_series(cells))
            return pd.array(labels.take(pa.array(codes, mask=codes < 0)), dtype="str")
        reading = self.read(cells, locale)
        if reading.unread and not self.lenient:
            raise DataError(
                f"Column {self.name!r} should hold {self.type}s, but has "
                f"{listing((cell[:40] for cell in reading.unread), 3)}. "
                "Correct those cells or leave them blank."
            )
        return reading.values


@dataclass(frozen=True)
class Schema(Component):
    """The typed columns of a table."""

    columns: list[Column]

    @classmethod
    def infer(
        cls,
        table: pd.DataFrame,
        options: ReadOptions | None = None,
        types: Mapping[str, ColumnType] | None = None,
        names: Iterable[str] | None = None,
        keep: Iterable[str] = (),
    ) -> Self:
        """Type the columns `names` (default: all). Those in `keep` are never identifiers."""
        types, locale, keep = types or {}, Locale(table, options), set(keep)
        require_columns(table, types, "--types")
        markers = tuple(map(float, options.missing)) if isinstance(options, ColumnOptions) else ()
        names = list(table.columns if names is None else names)

        def column(name: str, cells: pd.Series) -> Column:
            typed = infer_column(name, cells, locale, types.get(name), name in keep)
            own = markers if typed.type == "number" else ()
            return Column(name, **typed._asdict(), markers=own)

        return cls(list(across_columns(column, len(table), names, (table[n] for n in names))))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def select(self, names: Iterable[str]) -> Self:
        by_name = {column.name: column for column in self.columns}
        return type(self)([by_name[name] for name in names])

    def cells(self, table: pd.DataFrame) -> Iterator[Cells]:
        """The table's cells for each column in turn; an absent column is an error."""
        position = {name: index for index, name in enumerate(table.columns.tolist())}
        if absent := [name for name in self.names if name not in position]:
            raise DataError(_absence(absent, set(position) - set(self.names)))
        if len(table) > _FEW_ROWS:
            return (_as_learned(column, table[column.name]) for column in self.columns)
        columns = table.to_numpy(object).T.tolist()
        return (_as_learned(column, columns[position[column.name]]) for column in self.columns)

    def parse(self, table: pd.DataFrame, options: ReadOptions | None = None) -> pd.DataFrame:
        """Numbers and booleans as float64, dates as datetime64, the rest as canonical strings."""
        parse = partial(Column.parse, locale=Locale(table, options))
        parsed = across_columns(parse, len(table), self.columns, self.cells(table))
        return pd.DataFrame(dict(zip(self.names, parsed, strict=True)), table.index, copy=False)

    def describe(self) -> list[str]:
        lines = []
        for kind in get_args(ColumnType):
            if names := [column.name for column in self.columns if column.type == kind]:
                unused = ", not used" if kind in ("identifier", "constant") else ""
                lines.append(f"{kind} ({len(names):,}{unused}): {listing(names, 12)}")
        return lines


def _as_learned(column: Column, cells: Cells) -> Cells:
    """A model of format 1 knows long DECIMAL labels by their nearest floats."""
    if column.notation or column.type != "category":
        return cells
    if isinstance(cells, list):
        return [float(cell) if isinstance(cell, Decimal) else cell for cell in cells]
    return cells.astype(float) if pd.api.types.infer_dtype(cells) == "decimal" else cells


def require_columns(table: pd.DataFrame, names: Iterable[str], option: str) -> None:
    for name in names:
        if name not in table.columns:
            hint = did_you_mean(name, table.columns)
            raise DataError(f"{option} names {name!r}, which is not a column.{hint}")


def _absence(absent: list[str], spare: set[str]) -> str:
    message = f"The data lacks {'columns' if absent[1:] else 'column'} {listing(absent)}."
    hint = did_you_mean(absent[0], sorted(map(str, spare)))
    if "col1" in spare:
        return f"{message} It seems to have no header row; if it has one, pass --header."
    if absent[0] == "col1":
        return f"{message} If its first row is data and not names, pass --no-header."
    return message + (hint if hint.endswith("?") else "")
