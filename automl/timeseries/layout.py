"""The role of each column in a table of time series: ids, time, target and covariates."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from automl.errors import DataError, listing
from automl.schema.cells import subsample
from automl.schema.columns import Schema
from automl.settings import ReadOptions
from automl.storage.archive import Component
from automl.timeseries.calendar import Clock, clock_went_back
from automl.timeseries.frequency import HOUR, Frequency
from automl.timeseries.observations import Observations, by_series

Role = Literal["static", "known", "past"]
MAX_LEVELS = 16


@dataclass
class Covariate(Component):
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
    levels = sorted(counts.index[:MAX_LEVELS])
    return Covariate(str(column.name), role, levels[1:] if len(levels) == 2 else levels)


def _offset(values: np.ndarray) -> float:
    """The median of large numbers with small steps, such as epoch seconds; otherwise zero."""
    values = values[np.abs(values) < np.finfo(np.float32).max]
    moves = np.flatnonzero(np.diff(values))
    if not len(moves := moves[subsample(len(moves), 5000)]):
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


@dataclass(frozen=True)
class Rows:
    """A table's parsed rows that have a time, sorted by series and then by time."""

    table: pd.DataFrame
    positions: np.ndarray  # in the table as it was given
    keys: list[list[str]]
    labels: list[list[Any]]
    series: np.ndarray
    times: np.ndarray  # on the local clock
    offsets: np.ndarray  # from UTC

    @classmethod
    def of(
        cls, given: pd.DataFrame, parsed: pd.DataFrame, id_columns: list[str], clock: Clock
    ) -> Rows:
        timed = np.flatnonzero(parsed[clock.column].notna())
        if not len(timed):
            raise DataError(f"No row has a time in {clock.column!r}.")
        times, offsets = clock.read(parsed[clock.column].iloc[timed])
        series = np.zeros(len(timed), np.int64)
        for name in id_columns:
            codes, names = pd.factorize(parsed[name].iloc[timed], use_na_sentinel=False)
            # Padding puts store 2 before store 10.
            padded = [n.zfill(30) + n if n.isdigit() else n for n in map(_key, names)]
            ranks = np.argsort(np.argsort(np.array(padded, dtype=object)))
            series = pd.factorize(series * len(names) + ranks[codes], sort=True)[0]
        order = np.lexsort((offsets, times, series))
        rows, series = timed[order], series[order].astype(np.int32)
        firsts = rows[np.flatnonzero(np.diff(series, prepend=-1))]
        keys, labels = (
            t[id_columns].iloc[firsts].to_numpy(object).tolist() for t in (parsed, given)
        )
        return cls(
            parsed.iloc[rows].reset_index(drop=True),
            rows,
            [[_key(cell) for cell in key] for key in keys],
            [[_label(cell) for cell in label] for label in labels],
            series,
            times[order],
            offsets[order],
        )


def _key(cell: Any) -> str:
    return "" if pd.isna(cell) else str(cell)


def _label(cell: Any) -> Any:
    cell = cell.item() if isinstance(cell, np.number | np.bool_) else cell
    return None if pd.isna(cell) else cell if isinstance(cell, str | int | float) else str(cell)


@dataclass(frozen=True)
class Layout(Component):
    """The columns, frequency and horizon of a forecasting task."""

    schema: Schema
    target: str
    id_columns: list[str]
    covariates: list[Covariate]
    clock: Clock
    frequency: Frequency
    seasons: tuple[int, ...]
    horizon: int
    gaps: Literal["zero", "missing"]
    aggregate: str | None
    holidays: str | None
    holiday_dates: tuple[str, ...] = ()  # a year without any is looked up

    @property
    def steps_ahead(self) -> int:
        """The horizon, and the steps that the clock may skip in it."""
        skips = self.clock.zone is not None and self.frequency.within_day
        return self.horizon + (HOUR // self.frequency.size if skips else 0)

    def columns(self, role: Role) -> list[str]:
        return [covariate.name for covariate in self.covariates if covariate.role == role]

    def without(self, names: Collection[str]) -> Self:
        return replace(
            self,
            schema=self.schema.select(name for name in self.schema.names if name not in names),
            covariates=[each for each in self.covariates if each.name not in names],
        )

    def show(self, time: Any) -> str:
        if self.frequency.unit == "number":
            return str(time)
        text = str(pd.Timestamp(time))
        return text if self.frequency.within_day else text.removesuffix(" 00:00:00")

    def read(self, table: pd.DataFrame, options: ReadOptions, needed: list[str]) -> Observations:
        """A later table, which may lack any column but the time, the ids and `needed`."""
        return self.observe(self.parse(table, options, needed))

    def parse(self, table: pd.DataFrame, options: ReadOptions, needed: list[str]) -> Rows:
        wanted = {*self.id_columns, self.clock.column, *needed, *table.columns}
        schema = self.schema.select(name for name in self.schema.names if name in wanted)
        return Rows.of(table, schema.parse(table, options), self.id_columns, self.clock)

    def observe(self, rows: Rows) -> Observations:
        series, steps = rows.series, self.frequency.steps(rows.times)
        values = np.full(len(steps), np.nan)
        if self.target in rows.table:
            values = rows.table[self.target].to_numpy(float, na_value=np.nan)
            values = np.where(np.isfinite(values), values, np.nan)
        values[np.isin(steps, self.partial_steps(rows))] = np.nan
        known, past = (encode(self.covariates, role, rows.table) for role in ("known", "past"))
        repeats = np.concatenate([[False], (np.diff(series) == 0) & (np.diff(steps) == 0)])
        if repeats.any():
            self._allow(repeats, rows)
            groups = np.cumsum(~repeats)
            values = self._combined(values, groups, rows.offsets)
            known, past = (by_series(x, groups).mean().to_numpy(np.float32) for x in (known, past))
        shifts = by_series((rows.times - self.frequency.times(steps)).astype(np.int64), series)
        earliest, latest = shifts.min()[0].to_numpy(), shifts.max()[0].to_numpy()
        names = self.columns("static")
        static = rows.table[[name for name in names if name in rows.table]].groupby(series).first()
        return Observations(
            rows.keys,
            rows.labels,
            np.where((earliest == latest) & self.frequency.nearest, latest, 0),
            encode(self.covariates, "static", static),
            series[~repeats],
            steps[~repeats],
            values,
            known,
            past,
        )

    def partial_steps(self, rows: Rows) -> np.ndarray:
        """The first and last step, if they are summed and the rows cover less of them than ever."""
        if self.aggregate != "sum" or self.frequency.nearest:
            return np.empty(0, np.int64)
        times = np.unique(rows.times)
        steps, firsts = np.unique(self.frequency.steps(times), return_index=True)
        if len(steps) < 5:
            return steps[:0]
        late = times[firsts] - self.frequency.times(steps)
        early = self.frequency.times(steps + 1) - times[np.roll(firsts, -1) - 1]
        return steps[[0, -1]][[late[0] > late[1:].max(), early[-1] > early[:-1].max()]]

    def _combined(self, values: np.ndarray, groups: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        # Sorted, so that a sum does not depend on the order of the table's rows.
        order = np.lexsort((values, groups))
        grouped = pd.Series(values[order]).groupby(groups)
        combined = grouped.agg(self.aggregate or "mean").where(grouped.count() > 0)
        if self.aggregate == "sum" and self.frequency.within_day:
            # The hour that the clock repeats would otherwise hold two hours' worth.
            combined /= pd.Series(offsets).groupby(groups).nunique()
        return combined.to_numpy()

    def _allow(self, repeats: np.ndarray, rows: Rows) -> None:
        """Refuse rows that share a step, unless told how to combine them or the clock went back."""
        if self.aggregate:
            return
        at = np.flatnonzero(repeats)
        if self.frequency.within_day:
            at = at[~clock_went_back(rows.times, rows.offsets, at)]
        if not len(at):
            return
        advice = "If they are different series, name the columns that say so with --id-columns"
        if more := self._further_ids(rows, len(at)):
            ids = ",".join([*self.id_columns, *more])
            advice = f"If they are different series, pass --id-columns {ids}"
        key = rows.keys[rows.series[at[0]]]
        raise DataError(
            f"{len(at):,} rows repeat a time, such as {self.show(rows.times[at[0]])}"
            f"{f' for {listing(key)}' if key else ''}.\n"
            f"{advice}; to combine them, pass --aggregate sum or mean."
        )

    def _further_ids(self, rows: Rows, repeats: int) -> list[str]:
        """A few columns that would tell nearly all the repeated rows apart, if there are such."""
        keys = pd.DataFrame({0: rows.series, 1: self.frequency.steps(rows.times)})[:100_000]
        candidates = {
            str(name): column[: len(keys)]
            for name, column in rows.table.items()
            if name not in (self.target, self.clock.column)
            and 1 < column.nunique() <= len(column) / 3
            and not (column.dtype.kind == "f" and (column % 1 > 0).any())
        }
        enough = min(repeats, keys.duplicated().sum()) / 10
        while candidates and keys.shape[1] < 5:
            left = {
                name: (keys.join(column).duplicated().sum(), column.nunique())
                for name, column in candidates.items()
            }
            best = min(left, key=left.__getitem__)
            keys = keys.join(candidates.pop(best))
            if left[best][0] <= enough:
                return list(keys.columns[2:])
        return []
