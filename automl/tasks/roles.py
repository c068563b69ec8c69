"""The group, fold, time and weight columns, which steer cross-validation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from automl.checks.quality import left_out
from automl.errors import DataError, Finding, SettingsError, listing
from automl.schema.cells import factorize
from automl.schema.columns import Schema, require_columns
from automl.schema.inference import written_type
from automl.schema.locale import Locale
from automl.settings import STEERING, ColumnOptions, ReadOptions, flag

_MAX_FOLDS = 100


@dataclass(frozen=True)
class Roles:
    """Each row's group, given fold, time and weight; None where there is no such column."""

    groups: np.ndarray | None = None
    folds: np.ndarray | None = None
    times: np.ndarray | None = None
    weights: np.ndarray | None = None
    column: str | None = None  # that of the groups, or else of the times

    @classmethod
    def read(cls, table: pd.DataFrame, options: ColumnOptions) -> Self:
        group, fold, time, weight = (getattr(options, role) for role in STEERING)
        return cls(
            read_groups(table[group]) if group else None,
            _folds(table[fold]) if fold else None,
            read_times(table, time, options) if time else None,
            read_weights(table, weight, options) if weight else None,
            group or time,
        )

    @property
    def set_folds(self) -> bool:
        return any(role is not None for role in (self.groups, self.folds, self.times))

    def take(self, rows: np.ndarray) -> Self:
        """The roles of some rows, with their groups numbered from 0 again."""
        groups, folds, times, weights = (
            None if role is None else role[rows]
            for role in (self.groups, self.folds, self.times, self.weights)
        )
        groups = None if groups is None else pd.factorize(groups)[0]
        return type(self)(groups, folds, times, weights, self.column)

    def usable(self, rows: int, options: ColumnOptions) -> tuple[np.ndarray, list[Finding]]:
        """A mask of the rows that have a time and a weight above zero, where these are asked."""
        usable, findings = np.ones(rows, bool), []
        if self.times is not None and (timeless := np.isnan(self.times)).any():
            usable &= ~timeless
            name = str(options.time_column)
            findings.append(left_out("missing_time", name, int(timeless.sum()), "time"))
        if self.weights is not None and (weightless := self.weights == 0).any():
            usable &= ~weightless
            name = str(options.weight_column)
            findings.append(left_out("zero_weight", name, weightless.sum(), "weight"))
        return usable, findings


def feature_names(table: pd.DataFrame, options: ColumnOptions) -> list[str]:
    """The columns that may feed the model. The time column is one, and a kept group column."""
    for role in STEERING:
        if name := getattr(options, role):
            require_columns(table, [name], flag(role))
            if name == options.target:
                raise SettingsError(f"{name!r} cannot be both the target and {flag(role)}.")
    require_columns(table, options.drop, "--drop")
    require_columns(table, options.keep, "--keep")
    if both := [name for name in options.drop if name in (*options.keep, options.target)]:
        raise SettingsError(f"--drop names {listing(both)}, which --keep or --target also names.")
    if options.fold_column and options.time_column:
        raise SettingsError("Give --fold-column or --time-column, not both: each sets the folds.")
    unused = {options.target, options.fold_column, options.weight_column, *options.drop}
    if options.group_column not in options.keep:
        unused.add(options.group_column)
    return [name for name in table.columns if name not in unused]


def read_weights(table: pd.DataFrame, name: str, options: ReadOptions) -> np.ndarray:
    reading = Locale(table, options).numbers(name, table[name])
    bad = ~(np.isfinite(reading.values) & (reading.values >= 0))
    if bad.any():
        row = int(bad.argmax())
        raise DataError(
            f"Weights must be numbers of at least zero, but row {row + 1:,} of {name!r} has "
            f"{str(table[name].iloc[row])!r}."
        )
    return reading.values


def read_groups(cells: pd.Series) -> np.ndarray:
    """A row without a group is a group of its own."""
    codes, labels = factorize(cells)
    return np.where(codes < 0, len(labels) + np.cumsum(codes < 0) - 1, codes)


def _folds(cells: pd.Series) -> np.ndarray:
    codes, labels = factorize(cells)
    if (codes < 0).any():
        row = int((codes < 0).argmax()) + 1
        raise DataError(f"Row {row:,} has no fold in {cells.name!r}. Give every row one.")
    if len(labels) > _MAX_FOLDS:
        raise DataError(
            f"{cells.name!r} has {len(labels):,} values, and the limit is {_MAX_FOLDS} folds. "
            "To keep rows with the same value together, use --group-column."
        )
    names = labels.to_pylist()
    order = sorted(range(len(names)), key=lambda code: (len(names[code]), names[code]))
    return np.argsort(order)[codes]


def read_times(table: pd.DataFrame, name: str, options: ColumnOptions) -> np.ndarray:
    """Times as numbers that sort, with NaN for missing."""
    cells = table[name]
    kind = options.types.get(name) or written_type(cells)
    if kind != "date" and Locale(table, options).numbers(name, cells.iloc[:100]).unread:
        kind = "date"
    schema = Schema.infer(table, options, {name: "date" if kind == "date" else "number"}, [name])
    times = schema.parse(table, options)[name]
    return ((times - times.min()).dt.total_seconds() if kind == "date" else times).to_numpy()
