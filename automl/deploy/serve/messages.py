"""The JSON of requests and replies, typed from a model's columns."""

import bisect
import functools
from collections.abc import Callable
from typing import Annotated, Any, NotRequired, TypedDict

import pandas as pd
import pydantic_core
from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    TypeAdapter,
    ValidationError,
    with_config,
)

from automl.errors import AutoMLError, DataError
from automl.model.interface import Input, Interface
from automl.schema.cells import BOOLEAN_WORDS
from automl.schema.columns import Column
from automl.schema.locale import Locale

MAX_ROWS = 100_000
_SHOWN_PROBLEMS = 20
_EXAMPLE_ROWS = 100
_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_BLANK = r"\?|NA|N/A"
_WORDS = "|".join(sorted({f(w) for w in BOOLEAN_WORDS for f in (str, str.title, str.upper)}))


def _text(pattern: str, read: Callable[[str], Any]) -> Any:
    """Text that a client has passed on from a CSV file."""

    def blank_or_read(text: str) -> Any:
        return None if text.strip() in ("", "?", "NA", "N/A") else read(text)

    field = Field(pattern=f"^ *({pattern}|{_BLANK})? *$")
    return Annotated[StrictStr, field, AfterValidator(blank_or_read)]


_ANY_CELL: Any = StrictStr | StrictInt | StrictFloat | StrictBool | None
_BIT: Any = Annotated[StrictFloat, Field(ge=0, le=1, multiple_of=1)]
# By column type: what a cell may be, and the same in words.
_CELLS: dict[str, tuple[Any, str]] = {
    "number": (StrictFloat | _text(_NUMBER, float) | None, "a number"),
    "boolean": (StrictBool | _BIT | _text(f"0|1|{_WORDS}", str.strip) | None, "true, false"),
    "category": (_ANY_CELL, "text, a number"),
    "text": (_ANY_CELL, "text"),
    "date": (StrictStr | StrictInt | None, "a date such as '2024-01-31'"),
}
_OPTIONS = {
    "threshold": Field(ge=0, le=1, description="The probability from which a row is positive."),
    "level": Field(gt=0, lt=100, description="The intervals' percentage."),
}
_REPLY_TYPES = {"b": bool, "i": int, "u": int, "f": float | None, "M": str}


class Problem(TypedDict):
    loc: list[str | int]
    row: NotRequired[int]
    column: NotRequired[str]
    msg: str


class Refusal(TypedDict):
    detail: list[Problem]


class BadRequest(Exception):
    def __init__(self, problems: list[Problem]) -> None:
        self.problems = problems[:_SHOWN_PROBLEMS]


def _typed_dict(name: str, fields: dict[str, Any]) -> Any:
    return TypedDict(name, fields)  # type: ignore[operator]


class Messages:
    def __init__(self, interface: Interface) -> None:
        self.interface = interface
        example = interface.example()
        fields = {name: _table_type(name, table) for name, table in interface.inputs.items()}
        for name in interface.options:
            fields[name] = NotRequired[Annotated[StrictFloat, _OPTIONS[name]]]
        # A misspelt option must not pass for none; a row may have columns that are not used.
        sample: Any = {"rows": _records(dict(example.items()))}
        extra: Any = {"examples": [sample]} if len(example) <= _EXAMPLE_ROWS else {}
        config = ConfigDict(extra="forbid", json_schema_extra=extra)
        self.request = TypeAdapter(with_config(config)(_typed_dict("Request", fields)))
        self.reply_type = _reply_type(interface.answer(example))

    def reply(self, body: bytes) -> bytes:
        try:
            request = self.request.validate_json(body)
        except ValidationError as error:
            raise BadRequest(self._problems(error)) from None
        inputs = self.interface.inputs
        tables = {
            name: pd.DataFrame(rows, columns=[c.name for c in table.columns], dtype=object)
            for name, table in inputs.items()
            if (rows := request.pop(name, [])) or table.required
        }
        try:
            answer = self.interface.answer(**{"rows": None} | tables | request)
        except AutoMLError as error:
            located = [p for name in tables for p in _unreadable(name, inputs[name], tables[name])]
            raise BadRequest(located or [{"loc": ["body"], "msg": str(error)}]) from None
        return pydantic_core.to_json({"rows": _records(answer)}, inf_nan_mode="null")

    def _problems(self, error: ValidationError) -> list[Problem]:
        problems: dict[Any, Problem] = {}
        for found in error.errors(include_url=False, include_input=False, include_context=False):
            place = found["loc"][:3]
            problem: Problem = {"loc": ["body", *place], "msg": found["msg"]}
            if len(place) == 3:
                table, row, name = str(place[0]), int(place[1]), str(place[2])
                kind = self.interface.schema.select([name]).columns[0].type
                fix = f"must be {_CELLS[kind][1]} or null"
                if found["type"] == "missing":
                    fix = "is absent; send null if unknown"
                problem = _about_cell(table, row, name, f"The value {fix}.")
            problems[place] = problem
        return list(problems.values())


def _table_type(name: str, table: Input) -> Any:
    cells = {
        column.name: Annotated[_CELLS[column.type][0], Field(description=column.type)]
        for column in table.columns
    }
    title = "Row" if name == "rows" else f"{name.title()}Row"
    row = with_config(ConfigDict(extra="ignore"))(_typed_dict(title, cells))
    field = Field(max_length=MAX_ROWS, fail_fast=True, description=table.description)
    rows: Any = Annotated[list[row], field]  # type: ignore[valid-type]
    return rows if table.required else NotRequired[rows]


def _reply_type(answer: dict[str, Any]) -> Any:
    types = {name: _REPLY_TYPES.get(values.dtype.kind, str) for name, values in answer.items()}
    # What comes before the prediction names a series, in the spelling of whoever sent its history.
    names = list(types)
    types |= dict.fromkeys(names[: names.index("prediction")], _ANY_CELL)
    return _typed_dict("Reply", {"rows": list[_typed_dict("Score", types)]})  # type: ignore[misc]


def _records(columns: dict[str, Any]) -> list[dict[str, Any]]:
    cells = [
        [time.isoformat() for time in values] if values.dtype.kind == "M" else values.tolist()
        for values in columns.values()
    ]
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def _about_cell(table: str, row: int, column: str, message: str) -> Problem:
    text = f"Row {row}, column {column!r}: {message}"
    return {"loc": ["body", table, row, column], "row": row, "column": column, "msg": text}


def _unreadable(name: str, table: Input, rows: pd.DataFrame) -> list[Problem]:
    """For each column, the first row that the model cannot read."""
    locale, problems = Locale(rows, None), []

    def fault(column: Column, count: int) -> str:
        try:
            column.parse(rows[column.name].iloc[:count], locale)
        except DataError as error:
            return str(error)
        return ""

    for column in table.columns:
        if fault(column, len(rows)):
            counts = range(1, len(rows) + 1)
            row = bisect.bisect(counts, "", key=functools.partial(fault, column))
            problems.append(_about_cell(name, row, column.name, fault(column, row + 1)))
    return problems
