"""A table's locale: its decimal mark and date order, where a column alone does not show them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from automl.errors import DataError, listing
from automl.schema.cells import Cells, Notation, Reading, arrow_text, is_text, matches
from automl.schema.dates import DATE_SHAPE, MONTH_FIRST_WITH_DOTS, read_dates
from automl.schema.numbers import read_numbers
from automl.settings import ReadOptions

_HINTS = "automl"
_EVIDENCE_ROWS = 2000
_EVIDENCE_COLUMNS = 200
_UNKNOWN = Notation()


def hints(table: pd.DataFrame) -> dict[str, Any]:
    """What the reader saw: `separator` for a text file, and `notes` on rows that it left out."""
    return table.attrs.get(_HINTS, {})


def add_hints(table: pd.DataFrame, **more: Any) -> None:
    table.attrs[_HINTS] = hints(table) | more


class Locale:
    """Reads a table's numbers and dates.

    An ambiguous cell follows the user's option, then its column, then the other columns, then
    the convention `learned` from the training data. Failing all, it is an error.
    """

    def __init__(self, table: pd.DataFrame, options: ReadOptions | None) -> None:
        self._table = table
        self._decimal = options.decimal if options else None
        self._date_order = options.date_order if options else None

    def numbers(
        self,
        name: str,
        cells: Cells,
        learned: str | None = None,
        notation: Notation | None = _UNKNOWN,
    ) -> Reading:
        def settle(cell: str) -> str:
            if mark := self.decimal or learned or self._usual_mark(cell):
                return mark
            raise DataError(
                f"Column {name!r} holds {cell!r}, where the mark may be decimal or may group "
                "thousands. Name the decimal mark with --decimal . or --decimal ,"
            )

        reading = read_numbers(cells, self._decimal, settle, notation)
        found, known = reading.notation.currencies, notation.currencies if notation else ()
        if found and known and found != known:
            raise DataError(
                f"Column {name!r} has amounts in {listing(found)}, but the model learned from "
                f"amounts in {listing(known)}. Convert them first."
            )
        if len(found) > 1:
            raise DataError(
                f"Column {name!r} mixes the currencies {listing(found)}. Convert the amounts to "
                "one, move the currency to a column of its own, or leave it out with --drop."
            )
        return reading

    def dates(
        self, name: str, cells: Cells, zone: str | None, learned: str | None = None
    ) -> Reading:
        def settle(cell: str, dotted: bool) -> str:
            if dotted:
                return "month-first" if learned == MONTH_FIRST_WITH_DOTS else "day-first"
            if order := self.date_order or learned:
                return "month-first" if order == MONTH_FIRST_WITH_DOTS else order
            raise DataError(
                f"Column {name!r} holds dates such as {cell!r}, which may be day first or month "
                "first. Say which with --date-order day-first or --date-order month-first."
            )

        reading = read_dates(cells, self._date_order, settle, zone)
        given = MONTH_FIRST_WITH_DOTS if self._date_order == "month-first" else self._date_order
        return replace(reading, convention=given) if given else reading

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark that the table's columns show."""
        return hints(self._table).get("decimal") or self._unanimous(
            r"^\D{0,4}\d[\d ]*[.,][\d.,]+\D{0,4}$",
            lambda cells: read_numbers(cells, None, lambda _: None, None),
        )

    @cached_property
    def date_order(self) -> str | None:
        """The order of day and month that the table's columns show."""
        return hints(self._table).get("date_order") or self._unanimous(
            DATE_SHAPE, lambda cells: read_dates(cells, None, lambda *_: None, None)
        )

    def _unanimous(self, shape: str, read: Callable[[pd.Series], Reading]) -> str | None:
        """The convention of the columns with cells of a `shape`, if they all show the same."""
        head, shown = self._table.iloc[:_EVIDENCE_ROWS], set[str | None]()
        # By name, so that the order of the columns changes nothing.
        for name in sorted(head.columns)[:_EVIDENCE_COLUMNS]:
            if (cells := head[name]).dtype == object:
                cells = cells[[isinstance(cell, str) for cell in cells]].astype("str")
            if is_text(cells) and matches(arrow_text(cells), shape).any():
                reading = read(cells)
                if reading.unread_rows <= 0.05 * cells.count():
                    shown.add(reading.convention)
        shown -= {None, MONTH_FIRST_WITH_DOTS}
        return shown.pop() if len(shown) == 1 else None

    def _usual_mark(self, cell: str) -> str | None:
        """Where the decimal mark is a comma, spreadsheets separate fields with semicolons."""
        separator = hints(self._table).get("separator")
        if "," in cell:
            return "." if separator == "," or "$" in cell or "£" in cell else None
        return None if separator == ";" or "€" in cell else "."
