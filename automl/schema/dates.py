"""Reads dates: ISO, day first or month first, with month names, times and offsets."""

import datetime
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from automl.runtime import ignoring_warnings
from automl.schema.cells import (
    Cells,
    Reading,
    arrow_text,
    as_series,
    distinct,
    is_missing,
    matches,
    plain,
    unread_cells,
)

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_TWO_WAY = r"^(?P<a>\d{1,2})[-/.](?P<b>\d{1,2})[-/.](?P<year>\d{4}|\d{2}),?(?P<time>[ T].*)?$"
_NAMED = (
    rf"^(?:[a-z]{{3,9}},? )?(?:\d{{1,2}}(?:st|nd|rd|th|\.)?[-/ ]?{_MONTH}[-/ .,]*\d{{2}}"
    rf"|{_MONTH}[-/ .]+(?:\d{{1,2}}(?:st|nd|rd|th)?[-/ ,]+(?:[\d:]+ (?:\w+ )?)?)?\d{{4}})"
    rf"|^\d{{4}}[- ]{_MONTH}(?:$|[- ]\d)"
)
# What a column must look like to be taken for dates without being told.
DATE_SHAPE = (
    r"(?i)^\d{4}[-/.]\d{1,2}[-/.]\d{1,2}(?:$|[ T])|^(?:1[6-9]|2[01])\d\d(?:[-/M]\d\d|[- ]?Q[1-4])$"
    r"|^(?:\d{1,2}[-/]\d{1,2}[-/](?:\d\d){1,2}|\d{1,2}\.\d{1,2}\.\d{4}|\d\d\.\d\d\.\d\d)(?:$|,? )"
    rf"|^\d{{1,2}}/(?:19|20)\d\d$|^{_MONTH}-\d\d$|{_NAMED}"
)
_TO_ISO = [
    (r"^(\d{4})[/.](\d{1,2})[/.](\d{1,2})", r"\1-\2-\3"),
    (r"^(\d{4})[/M](\d\d)$", r"\1-\2"),
    (r"^(\d{1,2})/(\d{4})$", r"\2-\1"),
    (rf"(?i)^({_MONTH})-([0-4]\d)$", r"\1 20\2"),
    (rf"(?i)^({_MONTH})-([5-9]\d)$", r"\1 19\2"),
    (rf"(?i)^(\d{{1,2}})[- ]({_MONTH})[- ]([0-4]\d)($| )", r"\1 \2 20\3\4"),
    (rf"(?i)^(\d{{1,2}})[- ]({_MONTH})[- ]([5-9]\d)($| )", r"\1 \2 19\3\4"),
    (r" (\d{1,2})\.(\d\d)\.(\d\d)$", r" \1:\2:\3"),
    *((rf"(?i)^(\d{{4}})[- ]?Q{q + 1}$", rf"\1-{3 * q + 1:02}") for q in range(4)),
]
_OFFSET = (
    r"^(?P<wall>.*\d:\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?) ?"
    r"(?:Z|UTC|GMT|(?:UTC|GMT)?(?P<hours>[+-]\d\d):?(?P<minutes>\d\d)?)(?P<year> \d{4})?$"
)
_IS_PLAIN = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d)?)?").fullmatch
_DAY_NUMBER = r"^[1-6]\d{4}(?:[.,]\d+)?$"  # a spreadsheet's date that lost its format
_DAY_ZERO = np.datetime64("1899-12-30")
_UNIT = "datetime64[us]"
_MAX_FORMATS = 6
AS_GIVEN = "as given"
# No locale writes month.day.year, so plain "month-first" is not applied to such dates.
MONTH_FIRST_WITH_DOTS = "month-first, also with dots"

# Given a cell such as 01/02/2024 that nothing in its column explains, and whether the column
# has dots for slashes, answers with the order.
Settle = Callable[[str, bool], str | None]


def read_dates(cells: Cells, order: str | None, settle: Settle, zone: str | None) -> Reading:
    """Cells as a DatetimeIndex in `zone`; None keeps the time on the clock and drops any zone."""
    if isinstance(cells, list) and zone is None and (quick := _plain_dates(cells)) is not None:
        return Reading(pd.DatetimeIndex(quick))
    cells = plain(as_series(cells))
    if cells.dtype.kind == "M":
        if isinstance(cells.dtype, pd.ArrowDtype):
            cells = pa.array(cells.array).to_pandas(date_as_object=False)
        return Reading(_in_zone(pd.DatetimeIndex(cells).as_unit("us"), zone))
    text = arrow_text(cells)
    try:
        text[:64].cast(pa.timestamp("us"))  # a failing cast is slow, so try a little first
        return Reading(_in_zone(pd.DatetimeIndex(text.cast(pa.timestamp("us")).to_numpy()), zone))
    except pa.ArrowInvalid:
        pass
    codes, written = distinct(text)
    written = pc.utf8_trim_whitespace(written)
    text, order = _year_first(written, order, settle)
    text, offsets = _split_offsets(text)
    moments = _with_offsets(_read_clock_times(text), offsets, zone)
    values = moments.take(codes, allow_fill=True, fill_value=pd.NaT)
    return Reading(values, *unread_cells(written, moments.isna(), codes), order)


def zone_name(moments: pd.DatetimeIndex) -> str | None:
    """A name from which pandas can build the zone again."""
    if moments.tz is None:
        return None
    return getattr(moments.tz, "key", None) or (
        str(moments.tz) if isinstance(moments.tz, datetime.timezone) else "UTC"
    )


def _plain_dates(cells: list[Any]) -> np.ndarray | None:
    for cell in cells:
        naive = isinstance(cell, datetime.date) and getattr(cell, "tzinfo", None) is None
        if is_missing(cell) or not (naive or (isinstance(cell, str) and _IS_PLAIN(cell))):
            return None
    try:
        return np.array(cells, _UNIT)
    except ValueError:
        return None


def _year_first(text: pa.Array, order: str | None, settle: Settle) -> tuple[pa.Array, str | None]:
    """Rewrite 31/01/2024 and 01/31/2024 as 2024-01-31."""
    two_way = matches(text, _TWO_WAY)
    if not two_way.any():
        return text, order
    written = text.filter(two_way)
    parts = pc.extract_regex(written, _TWO_WAY)
    a, b, year = (parts.field(name).cast(pa.int64()).to_numpy() for name in ("a", "b", "year"))
    dotted = bool(matches(written, r"^\d+\.").all())
    if order is None:
        days_first, months_first = ((a > 12) & (b <= 12)).sum(), ((b > 12) & (a <= 12)).sum()
        if days_first != months_first:
            order = "day-first" if days_first > months_first else "month-first"
        elif (a != b).any():
            order = settle(written[int((a != b).argmax())].as_py(), dotted)
    day, month = (a, b) if order == "day-first" else (b, a)
    year = np.where(year < 100, year + np.where(year < 50, 2000, 1900), year)
    fields = [pa.array(part).cast(text.type) for part in (year, month, day)]
    date = pc.binary_join_element_wise(*fields, pa.scalar("-", text.type))
    joined = pc.binary_join_element_wise(date, parts.field("time"), pa.scalar("", text.type))
    if dotted:  # day first, they say nothing about how another file orders dates with slashes
        order = MONTH_FIRST_WITH_DOTS if order == "month-first" else None
    return pc.replace_with_mask(text, two_way, joined), order


def _split_offsets(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The text without its UTC offset, and that offset in minutes (NaN for none)."""
    offsets = np.full(len(text), np.nan)
    given = matches(text, _OFFSET)
    if not given.any():
        return text, offsets
    parts = pc.extract_regex(text.filter(given), _OFFSET)
    hours, minutes = (
        pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.float64()).to_numpy()
        for name in ("hours", "minutes")
    )
    offsets[given] = hours * 60 + np.copysign(minutes, hours)
    nothing = pa.scalar("", text.type)
    wall = pc.binary_join_element_wise(parts.field("wall"), parts.field("year"), nothing)
    return pc.replace_with_mask(text, given, wall), offsets


def _read_clock_times(text: pa.Array) -> np.ndarray:
    values = _to_datetime(text, "ISO8601", matches(text, r"^\d{4}(?:$|-\d|\d{4})"))
    if (counted := matches(text, _DAY_NUMBER)).any():
        days = pc.replace_substring(text.filter(counted), ",", ".").cast(pa.float64()).to_numpy()
        values[counted] = _DAY_ZERO + np.round(days * 86400).astype("timedelta64[s]")
    left = np.isnat(values) & matches(text, DATE_SHAPE)
    if not left.any():
        return values
    for pattern, replacement in _TO_ISO:
        text = pc.replace_substring_regex(text, pattern, replacement)
    # Whatever follows the year is month, then day: the loose reader must not swap them.
    left &= ~matches(text, r"^\d{4}-(?:0?0|1[3-9]|[2-9]\d)\b|^\d+[-/.]\d+[-/.]\d{4}")
    with ignoring_warnings():
        # A fixed format is read a hundred times faster than cell by cell.
        for _ in range(_MAX_FORMATS):
            if not left.any() or not (form := guess_datetime_format(text[left.argmax()].as_py())):
                break
            values[left] = _to_datetime(text, form, left)[left]
            left &= np.isnat(values)
        values[left] = _to_datetime(text, "mixed", left)[left]
    return values


def _to_datetime(text: pa.Array, form: str, chosen: np.ndarray) -> np.ndarray:
    values = np.full(len(text), "NaT", _UNIT)
    cells = text.filter(chosen).to_numpy(zero_copy_only=False)
    read = pd.to_datetime(cells, format=form, errors="coerce", utc=True, cache=False)
    values[chosen] = read.tz_localize(None).as_unit("us").to_numpy()
    return values


def _with_offsets(clock: np.ndarray, offsets: np.ndarray, zone: str | None) -> pd.DatetimeIndex:
    given = ~np.isnan(offsets)
    if zone is None or not given.any():
        return _in_zone(pd.DatetimeIndex(clock), zone)
    if zone == AS_GIVEN:
        shared = offsets[given][0] if np.ptp(offsets[given]) == 0 else 0
        zone = str(datetime.timezone(datetime.timedelta(minutes=shared)))
    utc = pd.DatetimeIndex(clock - np.nan_to_num(offsets).astype("timedelta64[m]"), tz="UTC")
    return utc.tz_convert(zone).where(given, _in_zone(pd.DatetimeIndex(clock), zone))


def _in_zone(moments: pd.DatetimeIndex, zone: str | None) -> pd.DatetimeIndex:
    if zone == AS_GIVEN:
        return moments
    if zone is None:
        return moments.tz_localize(None)
    if moments.tz is not None:
        return moments.tz_convert(zone)
    summer = np.ones(len(moments), bool)
    return moments.tz_localize(zone, ambiguous=summer, nonexistent="shift_forward")
