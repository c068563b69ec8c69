"""What each column is for, and how rows are split for validation."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from automl.settings.base import FROM_PAIRS, Names
from automl.settings.reading import ReadOptions

ColumnType = Literal["number", "category", "boolean", "date", "text", "identifier", "constant"]
# The options that name a column which steers validation, and those that name any one column.
STEERING = ("group_column", "fold_column", "time_column", "weight_column")
ROLES = ("target", *STEERING)


class ColumnOptions(ReadOptions):
    target: str | None = Field(None, description="the column to predict")
    task: Literal["classification", "regression", "forecasting", "clustering"] | None = Field(
        None, description="the kind of problem (default: inferred)"
    )
    positive_class: str | bool | None = Field(
        None, description="the positive label (default: true, 1, yes, or else the rarer)"
    )
    types: Annotated[dict[str, ColumnType], FROM_PAIRS] = Field(
        {}, description="column types to force, such as zip=category,notes=text"
    )
    missing: Names = Field([], description="numbers that mean missing, such as --missing=-200,999")
    drop: Names = Field([], description="columns to leave out")
    keep: Names = Field([], description="columns to use although a guardrail would drop them")
    folds: int | None = Field(
        None, ge=2, le=100, description="validation folds or backtests (default: by table size)"
    )
    split: Literal["auto", "random"] = Field(
        "auto",
        description="auto validates by group or time where shuffled folds flatter; random never",
    )
    group_column: str | None = Field(None, description="rows that share its value share a fold")
    fold_column: str | None = Field(None, description="gives each row's fold")
    time_column: str | None = Field(None, description="orders rows in time")
    weight_column: str | None = Field(None, description="gives each row's weight")
    test: Any = Field(None, description="a table scored once, after the model is chosen")
    test_fraction: float | None = Field(
        None, gt=0, lt=1, description="a share of rows held out and scored once"
    )
    seed: int = Field(0, ge=0, lt=2**31, description="the random seed (default: 0)")

    def roles(self) -> dict[str, str]:
        """The role of each column that has one, such as `target` or `time`."""
        named = ((getattr(self, option), option.removesuffix("_column")) for option in ROLES)
        return {name: role for name, role in named if name is not None}

    @field_validator("missing")
    @classmethod
    def _check_markers(cls, markers: list[str]) -> list[str]:
        if not all(re.fullmatch(r"-?\d+(\.\d+)?", marker) for marker in markers):
            raise ValueError("list numbers; blanks, ? and NA count as missing already")
        return markers
