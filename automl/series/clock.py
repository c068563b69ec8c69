"""Reads the time column as times on the local clock, and writes such times back in its form."""

import zoneinfo
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from automl.data.schema import Column, Schema
from automl.errors import DataError, SettingsError
from automl.parts import Part
from automl.phrases import did_you_mean
from automl.settings.reading import ReadOptions

_COMPACT_DATES = {"%Y%m%d": (1800_01_01, 2200_12_31), "%Y%m": (1800_01, 2200_12)}
_REGIONS = ("Europe/", "America/", "Australia/", "Asia/", "Pacific/", "Africa/", "Atlantic/")


@dataclass(frozen=True)
class Clock(Part):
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
