"""The time column's clock and zone, and calendar features such as holidays."""

import zoneinfo
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from automl.errors import DataError, SettingsError, did_you_mean
from automl.schema.columns import Column, Schema
from automl.settings import ReadOptions
from automl.storage.archive import Component
from automl.timeseries.frequency import DAY, WEEK, Frequency

_COMPACT_DATES = {"%Y%m%d": (1800_01_01, 2200_12_31), "%Y%m": (1800_01, 2200_12)}
_REGIONS = ("Europe/", "America/", "Australia/", "Asia/", "Pacific/", "Africa/", "Atlantic/")
STORED_YEARS = 10  # of holidays after the history


@dataclass(frozen=True)
class Clock(Component):
    """How the time column is read and written."""

    column: str
    zone: str | None = None
    digits: str | None = None  # the format of dates that are written as numbers, like 20240131

    @classmethod
    def of(cls, column: Column, parsed: pd.Series) -> Self:
        if column.type == "date":
            return cls(column.name, column.zone)
        numbers = pd.Series(parsed.dropna().unique())
        for digits, (low, high) in _COMPACT_DATES.items():
            if numbers.between(low, high).all() and _dates(numbers, digits).notna().all():
                return cls(column.name, digits=digits)
        return cls(column.name)

    def read(self, parsed: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """The times on the clock, and their offsets from UTC in microseconds."""
        if parsed.dtype.kind == "M":
            times = parsed.dt.tz_localize(None).to_numpy("M8[us]")
            instants = parsed.dt.tz_convert(None).to_numpy("M8[us]") if self.zone else times
            return times, (times - instants).astype(np.int64)
        times = (_dates(parsed, self.digits) if self.digits else parsed).to_numpy()
        wrong = (
            pd.isna(times) if self.digits else ~(np.abs(times) < 2**53) | (times != times.round())
        )
        if wrong.any():
            raise DataError(
                f"{self.column!r} should hold dates or whole numbers, "
                f"but has {parsed[wrong].iloc[0]:.10g}."
            )
        return times.astype("M8[us]" if self.digits else np.int64), np.zeros(len(times), np.int64)

    def write(self, times: np.ndarray) -> pd.Index:
        index = pd.Index(times)
        if self.digits:
            return index.strftime(self.digits).astype(np.int64)
        if self.zone:
            later = np.zeros(len(index), bool)
            return index.tz_localize(self.zone, ambiguous=later, nonexistent="shift_forward")
        return index


def _dates(numbers: pd.Series, digits: str) -> pd.Series:
    return pd.to_datetime(numbers.astype(np.int64).astype(str), format=digits, errors="coerce")


def clock_went_back(times: np.ndarray, offsets: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """Which of the rows `repeats` share their time with the row before for that reason alone.

    Without offsets, the sign is a time that comes twice early on a Sunday in spring or autumn.
    """
    clock = pd.DatetimeIndex(times[repeats])
    usual = (clock.day_of_week == 6) & (clock.hour < 4) & clock.month.isin([3, 4, 9, 10, 11])
    twice = (times[repeats] == times[repeats - 1]) & ~np.isin(repeats - 1, repeats)
    return twice & (usual | (offsets[repeats] != offsets[repeats - 1]))


def local_zone(
    table: pd.DataFrame, column: Column, options: ReadOptions, stated: str | None
) -> str | None:
    """The zone of the local clock. Offsets that change give it away; None keeps the clock times."""
    if stated:
        if stated not in (names := zoneinfo.available_timezones()):
            hint = did_you_mean(stated, sorted(names))
            raise SettingsError(f"--time-zone: {stated!r} is not a time zone.{hint}")
        return stated
    if column.zone != "UTC":
        return column.zone
    instants, times = (
        Schema([replace(column, zone=zone)]).parse(table, options)[column.name].dropna()
        for zone in ("UTC", None)
    )
    offsets = (times - instants.dt.tz_convert(None)).to_numpy()
    if not offsets.any():
        return "UTC"
    order = np.argsort(instants.dt.tz_convert(None).to_numpy())
    changes = np.flatnonzero(np.diff(offsets[order]))[-50:]
    rows = order[np.concatenate([changes, changes + 1, [0, -1]])]
    moments, clock = pd.DatetimeIndex(instants.iloc[rows]), times.iloc[rows].to_numpy()
    names = zoneinfo.available_timezones()
    zones = (name for region in _REGIONS for name in sorted(names) if name.startswith(region))
    return next(
        (z for z in zones if (moments.tz_convert(z).tz_localize(None) == clock).all()), None
    )


def calendar_phases(frequency: Frequency, steps: np.ndarray) -> np.ndarray:
    """A column for each cycle longer than a step: how much of it has passed, from 0 to 1."""
    phases = []
    if frequency.unit != "number":
        times = pd.DatetimeIndex(frequency.times(steps))
        length = DAY if frequency.unit == "business day" else frequency.size
        if frequency.unit == "month":
            phases += [(times.month - 1) / 12] if frequency.size < 12 else []
        else:
            phases.append((times.day_of_year - 1) / (365 + times.is_leap_year))
            if DAY <= length <= WEEK:
                phases.append((times.day - 1) / times.days_in_month)
            if length < WEEK:
                phases.append(times.day_of_week / 7)
            if length < DAY:
                phases.append((times - times.normalize()) / pd.Timedelta(days=1))
    return np.array(phases, dtype=np.float32).reshape(len(phases), len(steps)).T


def holiday_dates(place: str, times: np.ndarray) -> tuple[str, ...]:
    """The public holidays that a model stores, since releases of `holidays` revise their dates."""
    if times.dtype.kind != "M":
        raise SettingsError("--holidays needs a time column of dates, and this one holds numbers.")
    years = set(pd.DatetimeIndex(np.unique(times.astype("M8[Y]")).astype("M8[s]")).year)
    return tuple(_look_up(place, years | {max(years) + 1 + n for n in range(STORED_YEARS)}))


def _look_up(place: str, years: Iterable[int]) -> list[str]:
    import holidays

    country, _, region = place.partition("-")
    try:
        days = holidays.country_holidays(country.upper(), region.upper() or None, years)
    except NotImplementedError:
        raise SettingsError(
            "--holidays: give a country's two-letter code, with a region if you like, "
            f"such as US or DE-BY; got {place!r}."
        ) from None
    return sorted(day.isoformat() for day in days)


def holiday_counts(
    place: str, frequency: Frequency, steps: np.ndarray, stored: Sequence[str] = ()
) -> np.ndarray:
    """The public holidays in each step; a step shorter than a day counts that day's."""
    starts = frequency.times(steps).astype("M8[D]")
    ends = frequency.times(steps + 1).astype("M8[D]")
    if frequency.month_end:
        starts, ends = frequency.times(steps - 1).astype("M8[D]") + 1, starts + 1
    elif frequency.within_day or (frequency.unit, frequency.size) == ("business day", 1):
        ends = starts + 1
    years = range(pd.Timestamp(starts[0]).year, pd.Timestamp(ends[-1]).year + 1)
    absent = set(years) - {int(day[:4]) for day in stored}
    dates = np.unique(np.array([*stored, *(_look_up(place, absent) if absent else ())], "M8[D]"))
    return (np.searchsorted(dates, ends) - np.searchsorted(dates, starts)).astype(np.float32)
