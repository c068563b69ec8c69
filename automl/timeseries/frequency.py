"""The frequency of time series: how it is inferred, and which step a time falls in."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from automl.errors import DataError, SettingsError
from automl.storage.archive import Component

Unit = Literal["microsecond", "business day", "month", "number"]

SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
WEEK = 7 * DAY
_A_MONDAY = np.datetime64("1970-01-05")
_DURATIONS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE, "second": SECOND}
_MONTHS = {"year": 12, "quarter": 3, "month": 1}
_SPELLINGS: dict[str, tuple[Unit, int]] = {
    "s|sec|seconds?": ("microsecond", SECOND),
    "t|min|minutes?": ("microsecond", MINUTE),
    "h|hours?|hourly": ("microsecond", HOUR),
    "d|days?|daily": ("microsecond", DAY),
    r"w(-\w{3})?|weeks?|weekly": ("microsecond", WEEK),
    "b|business( days?)?": ("business day", 1),
    "m[se]?|months?|monthly": ("month", 1),
    r"q[se]?(-\w{3})?|quarters?|quarterly": ("month", 3),
    r"[ya][se]?(-\w{3})?|years?|yearly": ("month", 12),
    "": ("number", 1),
}


@dataclass(frozen=True)
class Frequency(Component):
    """Step `k` starts at `anchor + k * size`, counted in `unit`. Times are on the local clock."""

    unit: Unit
    size: int
    anchor: int = 0
    month_end: bool = False
    nearest: bool = False  # whether a time goes to the nearest step, or to the one it falls in

    def steps(self, times: np.ndarray) -> np.ndarray:
        slack = (self.size - 1) // 2 if self.nearest else 0
        return (_ticks(times, self.unit) - self.anchor + slack) // self.size

    def times(self, steps: np.ndarray) -> np.ndarray:
        ticks = steps * self.size + self.anchor
        if self.unit == "number":
            return ticks
        if self.unit == "business day":
            return np.busday_offset(_A_MONDAY, ticks).astype("M8[us]")
        if self.unit == "month":
            firsts = (ticks + self.month_end).astype("M8[M]").astype("M8[us]")
            return firsts - np.timedelta64(int(self.month_end), "D")
        return ticks.astype("M8[us]")

    @property
    def within_day(self) -> bool:
        return self.unit == "microsecond" and self.size < DAY

    @property
    def seasons(self) -> tuple[int, ...]:
        """Steps in each natural cycle. The first scales MASE; it is 1 if no cycle is short."""
        if self.unit == "business day":
            return (5, 260) if self.size == 1 else (1,)
        if self.unit == "month":
            return (12 // self.size if 12 % self.size == 0 else 1,)
        if self.unit == "number":
            return (1,)
        if self.size >= DAY:
            return {DAY: (7, 364), WEEK: (1, 52), 2 * WEEK: (1, 26)}.get(self.size, (1,))
        cycles = [DAY, WEEK] if self.size >= MINUTE else [MINUTE, HOUR]
        return tuple(cycle // self.size for cycle in cycles if cycle % self.size == 0) or (1,)

    def __str__(self) -> str:
        if self.unit == "number":
            return f"every {self.size:,}"
        named = {"microsecond": _DURATIONS, "month": _MONTHS}.get(self.unit, {})
        name, size = next(
            ((name, size) for name, size in named.items() if self.size % size == 0), (self.unit, 1)
        )
        text = f"every {name}" if self.size == size else f"every {self.size // size:,} {name}s"
        if name == "week":
            return f"{text}, on {self.times(np.array([0]))[0].item():%A}"
        return f"{text}, at its end" if self.month_end else text


def find_frequency(
    times: np.ndarray, series: np.ndarray, stated: str | None, resample: bool
) -> Frequency:
    """The grid for times sorted within series. `resample` lets a stated step span several rows."""
    unit, size = _spacing(times, series) if stated is None else _parse(stated, times)
    grid = Frequency(unit, size)
    ticks = _ticks(times, unit)
    if stated and resample and _commonest(_gaps(ticks, series, repeats=unit == "month")) < size:
        # Weeks start on Monday, and everything else where the calendar starts it.
        return replace(grid, anchor=4 * DAY if size % WEEK == 0 else 0)
    anchor = _commonest(ticks % size)
    if unit == "microsecond" and 12 <= size <= DAY and np.mean(ticks % size == anchor) < 0.5:
        # The times jitter around a round one.
        anchor = round(anchor / (size // 12)) % 12 * (size // 12)
    grid = replace(grid, anchor=anchor, nearest=True)
    if unit == "month":
        days = _day_of_month(np.unique(times))
        return replace(grid, month_end=bool(days.min() >= 25 and days.max() >= 30))
    return grid


def _parse(stated: str, times: np.ndarray) -> tuple[Unit, int]:
    for spelling, (unit, size) in _SPELLINGS.items():
        match = re.fullmatch(rf"([1-9]\d{{0,5}})? ?(?:{spelling})", stated.strip().lower())
        if match and match[0]:
            count = int(match[1] or 1)
            if times.dtype.kind != "M":
                return "number", count
            if unit != "number":
                return unit, count * size
    raise SettingsError(
        f"--frequency: give a step such as 30s, 15min, h, D, B, W, M, Q or Y; got {stated!r}."
    )


def _spacing(times: np.ndarray, series: np.ndarray) -> tuple[Unit, int]:
    gaps = _gaps(_ticks(times, "microsecond"), series)
    if not len(gaps):
        raise DataError(
            "No series has two different times, so there is no history to learn from. "
            "Check --time-column and --id-columns."
        )
    if times.dtype.kind != "M":
        return "number", int(np.gcd.reduce(gaps))
    distinct = np.unique(times)
    if gaps.min() >= 26 * DAY:
        days = _day_of_month(distinct)
        if (gaps % WEEK).any() or np.ptp(days) <= 3:
            return "month", int(np.gcd.reduce(_gaps(_ticks(times, "month"), series)))
    size = _step(gaps)
    if size == DAY and np.is_busday(distinct.astype("M8[D]")).all():
        spans_a_weekend = distinct[-1] - distinct[0] >= np.timedelta64(7, "D")
        return ("business day", 1) if spans_a_weekend else ("microsecond", DAY)
    return "microsecond", size


def _step(gaps: np.ndarray) -> int:
    """The longest step of which nearly every gap is a multiple, give or take a clock's jitter."""
    exact = int(np.gcd.reduce(gaps))
    if np.mean(gaps == exact) >= 0.05:
        return exact
    common = _commonest(gaps)
    round_steps = [WEEK, DAY, *(HOUR * n for n in (12, 8, 6, 4, 3, 2, 1))]
    round_steps += [unit * n for unit in (MINUTE, SECOND) for n in (30, 20, 15, 10, 5, 2, 1)]
    for size in ([common] if np.mean(gaps == common) > 0.5 else []) + round_steps:
        multiples = np.maximum(np.rint(gaps / size), 1)
        fits = np.abs(gaps / size - multiples) < 0.1
        if fits.mean() >= 0.9 and np.mean(multiples == 1) >= 0.05:
            return size
    if exact % DAY == 0:
        return exact
    raise DataError(
        "The times are not evenly spaced. Say how to group them, "
        "such as --frequency D --aggregate sum."
    )


def _ticks(times: np.ndarray, unit: Unit) -> np.ndarray:
    if times.dtype.kind != "M":
        return times.astype(np.int64)
    if unit == "business day":
        days = np.busday_offset(times.astype("M8[D]"), 0, roll="backward")
        return np.busday_count(_A_MONDAY, days)
    return times.astype("M8[M]" if unit == "month" else "M8[us]").astype(np.int64)


def _gaps(ticks: np.ndarray, series: np.ndarray, repeats: bool = False) -> np.ndarray:
    gaps = np.diff(ticks)[series[1:] == series[:-1]]
    return gaps if repeats else gaps[gaps > 0]


def _commonest(values: np.ndarray) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()]) if len(distinct) else 0


def _day_of_month(times: np.ndarray) -> np.ndarray:
    return (times.astype("M8[D]") - times.astype("M8[M]")).astype(np.int64) + 1
