"""What the calendar says of each step: its place in the day, week and year, and holidays."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from automl.errors import SettingsError
from automl.series.frequency import DAY, WEEK, Frequency

STORED_YEARS = 10  # of holidays after the history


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
