"""Decides what a forecast may know of each further column, and turns the columns into numbers."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from automl.data.cells import spread
from automl.parts import Part

Role = Literal["static", "known", "past"]
MOST_LEVELS = 16


@dataclass
class Covariate(Part):
    """A number, or a category with an indicator for each of its commonest `levels`."""

    name: str
    role: Role
    levels: list[str] | None = None
    offset: float = 0.0  # subtracted from numbers that float32 would otherwise round

    def encode(self, column: pd.Series) -> np.ndarray:
        if self.levels is None:
            with np.errstate(over="ignore"):
                numbers = (column.to_numpy(float, na_value=np.nan) - self.offset).astype(np.float32)
            return np.where(np.isfinite(numbers), numbers, np.nan)[:, None]
        codes = pd.Index(self.levels).get_indexer(column)
        indicators = (codes[:, None] == np.arange(len(self.levels))).astype(np.float32)
        indicators[column.isna().to_numpy()] = np.nan
        return indicators


def find_covariate(column: pd.Series, series: np.ndarray, known: bool) -> Covariate | None:
    """How a column is treated; None for one that never varies."""
    if column.nunique() < 2:
        return None
    codes = pd.Series(pd.factorize(column)[0]).replace(-1, np.nan).groupby(series)
    role: Role = "past"
    if not (codes.max() > codes.min()).any():
        role = "static"
    elif known:
        role = "known"
    if pd.api.types.is_numeric_dtype(column):
        return Covariate(str(column.name), role, offset=_offset(column.to_numpy(float)))
    counts = column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    levels = sorted(counts.index[:MOST_LEVELS])
    return Covariate(str(column.name), role, levels[1:] if len(levels) == 2 else levels)


def _offset(values: np.ndarray) -> float:
    """The median of large numbers with small steps, such as epoch seconds; otherwise zero."""
    values = values[np.abs(values) < np.finfo(np.float32).max]
    moves = np.flatnonzero(np.diff(values))
    if not len(moves := moves[spread(len(moves), 5000)]):
        return 0.0
    sample = values[moves]
    rounding = np.quantile(np.abs(sample - sample.astype(np.float32)), 0.75)
    step = np.median(np.abs(values[moves + 1] - sample))
    return float(np.median(sample)) if rounding > step / 1000 else 0.0


def encode(covariates: list[Covariate], role: Role, table: pd.DataFrame) -> np.ndarray:
    """(rows, columns) for the covariates of one role; NaN for those that the table lacks."""
    absent = pd.Series(np.nan, index=table.index)
    blocks = [c.encode(table.get(c.name, absent)) for c in covariates if c.role == role]
    return np.hstack([np.empty((len(table), 0), np.float32), *blocks])
