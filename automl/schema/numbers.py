"""Reads numbers as people write them: 1,234.5, 1.234,5, $12, (7), 15%, <5 and 08:30."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from automl.schema.cells import (
    BOOLEAN_WORDS,
    CENSORED,
    NUMBER_TYPES,
    Cells,
    Notation,
    Reading,
    among,
    arrow_text,
    as_series,
    distinct,
    is_missing,
    is_text,
    matches,
    plain,
    unread_cells,
)

_CURRENCY = r"(?:(?:US|R|A|C)?\p{Sc}|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr\.?|zł)"
_LAST_CURRENCY = rf"(?P<sign>{_CURRENCY})[^\p{{Sc}}\pL]*$"
_CURRENCY_SIGNS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_CURRENCY_SIGNS |= {"CAD": "C$", "AUD": "A$", "kr.": "kr", "\uffe5": "¥", "\uff04": "$"}
_SAME_TRUTH = {"t": "y", "y": "t", "f": "n", "n": "f"}
_GAP = "[ \u00a0\u202f]"
_GROUP_GAP = "[ \u00a0\u202f'\u2019]"
_DECORATIONS = [
    ("^'", ""),
    ("\u2212", "-"),
    (r"^\((.*\d.*)\)$", r"-\1"),
    (rf"^([+-]?){_CURRENCY}{_GAP}*|{_GAP}*{_CURRENCY}$", r"\1"),
    (r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2"),
    (rf"(\d){_GAP}*%$", r"\1e-2"),
]
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_WITH_POINT = (
    rf"^[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:,\d{{2,3}})*,\d{{3}})(?:\.\d*)?|\.\d+){_EXPONENT}$"
)
_WITH_COMMA = rf"^[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d+)?|,\d+){_EXPONENT}$"
_SPACED = rf"^[+-]?\d{{1,3}}(?:{_GROUP_GAP}\d{{3}})+(?:[.,]\d+)?$"
_CLOCK = r"^(?P<h>\d{1,3}):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))? ?(?P<half>(?i:[ap]m))?$"
_WITH_UNIT = rf"^-?(?:0|[1-9][\d.,]*|0[.,]\d+){_GAP}?(?P<unit>[A-Za-zµ°][A-Za-z/²³]{{0,7}})$"
_IS_PLAIN = re.compile(r"-?\d+(?:\.\d+)?", re.ASCII).fullmatch
_IS_TWO_WAY = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}").fullmatch
_PROBE = 64

# Given a cell such as 1.234 that nothing in its column explains, answers with the decimal mark.
Settle = Callable[[str], str | None]


def read_numbers(
    cells: Cells, mark: str | None, settle: Settle, notation: Notation | None
) -> Reading:
    """Cells as float64. `mark` is the decimal mark, if the user gave one.

    The cells settle what `notation` leaves open. A model of format 1 has none: it reads no
    censored values, and every time as hours.
    """
    if isinstance(cells, list):
        quick = [_plain_number(cell, notation) for cell in cells]
        if None not in quick:
            return Reading(np.array(quick, np.float64))
    cells = plain(as_series(cells))
    if cells.dtype.kind in "fiub":
        return Reading(cells.to_numpy(np.float64, na_value=np.nan))
    if cells.dtype.kind == "m":
        return Reading(cells.dt.total_seconds().to_numpy(np.float64, na_value=np.nan))
    if cells.dtype != object:
        return _read_text(arrow_text(cells), mark, settle, notation)
    # A real number among text must not pass through text, where 1.234 has two meanings.
    objects = cells.to_numpy()
    real = np.array([isinstance(cell, NUMBER_TYPES) for cell in objects], bool)
    rest = _read_text(arrow_text(cells[~real]), mark, settle, notation)
    values = np.empty(len(cells))
    values[real], values[~real] = objects[real].astype(np.float64), rest.values
    return replace(rest, values=values)


def shared_unit(text: pa.Array) -> str | None:
    """The unit, as in "12 kg", if many different cells end in the same one."""
    measures = text.filter(matches(text, _WITH_UNIT))
    if len(measures) < len(text) / 2 or len(measures.unique()) <= 10:
        return None
    units = pc.extract_regex(measures, _WITH_UNIT).field("unit").unique()
    return units[0].as_py() if len(units) == 1 else None


def without_unit(cells: Cells, unit: str | None) -> Cells:
    if unit is None:
        return cells
    if isinstance(cells, list) or not is_text(cells):
        return [c.strip().removesuffix(unit).strip() if isinstance(c, str) else c for c in cells]
    return cells.str.strip().str.removesuffix(unit).str.strip()


def _is_boolean(word: str, notation: Notation | None) -> bool:
    """Where false is written N, an F is some other code."""
    known = notation.words if notation else ()
    return word in BOOLEAN_WORDS and (word in known or _SAME_TRUTH.get(word) not in known)


def _plain_number(cell: Any, notation: Notation | None) -> float | None:
    """The value of a cell that needs no context."""
    if isinstance(cell, str):
        if _IS_PLAIN(cell):
            return None if _IS_TWO_WAY(cell) else float(cell)
        if _is_boolean(word := cell.lower(), notation):
            return BOOLEAN_WORDS[word]
        return None if cell else np.nan
    if isinstance(cell, (float, int, *NUMBER_TYPES)):
        return float(cell)
    return np.nan if is_missing(cell) else None


def _read_text(
    text: pa.ChunkedArray, mark: str | None, settle: Settle, notation: Notation | None
) -> Reading:
    if mark != "," and (reading := _read_plain(text)):
        return reading
    codes, written = distinct(text)
    written = pc.utf8_trim_whitespace(written)
    # Most cells are plain even here, and patterns are slow.
    decorated = matches(written, r"[^\d.,-]|-$")
    odd = written.filter(decorated)
    censored = notation is not None and matches(odd, CENSORED).any()
    limits = pc.replace_substring_regex(odd, CENSORED, "") if censored else odd
    bare = pc.replace_with_mask(written, decorated, _undecorated(limits))
    with_point, with_comma = matches(bare, _WITH_POINT), matches(bare, _WITH_COMMA)
    if mark is None:
        points, commas = (with_point & ~with_comma).sum(), (with_comma & ~with_point).sum()
        two_way = with_point & with_comma & matches(bare, "[.,]")
        if points != commas:
            mark = "." if points > commas else ","
        elif two_way.any():
            mark = settle(written[int(two_way.argmax())].as_py())
    with_comma &= ~with_point | (mark == ",")
    with_point &= ~with_comma
    values = np.full(len(bare) + 1, np.nan)
    for chosen, grouping in ((with_point, ","), (with_comma, ".")):
        digits = pc.replace_substring(bare.filter(chosen), grouping, "")
        values[:-1][chosen] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
    found = Notation()
    if (other := ~(with_point | with_comma)).any():
        values[:-1][other], found = _read_other(written.filter(other), notation)
    failed = np.isnan(values[:-1])
    if censored:
        for side, sign in ((-1, "^[<≤]"), (1, "^[>≥]")):
            at = np.flatnonzero(matches(written, sign))
            values[at] += side * 0.01 * np.where(values[at] == 0, 1, np.abs(values[at]))
    if notation and len(odd):
        found = replace(found, currencies=_currencies(odd.filter(~failed[decorated])))
    return Reading(values[codes], *unread_cells(written, failed, codes), mark, found)


def _read_plain(text: pa.ChunkedArray) -> Reading | None:
    """The usual case, in one cast: nothing but digits, with points that are clearly decimal."""
    try:
        text[:_PROBE].cast(pa.float64())  # a failing cast is slow, so try a little first
        values = text.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    if any(cell and "." in cell and not _IS_TWO_WAY(cell) for cell in text[:_PROBE].to_pylist()):
        return Reading(values, convention=".")
    # Searching the raw bytes is many times faster than searching cell by cell.
    buffers = (chunk.buffers()[2] for chunk in text.chunks)
    if any((np.frombuffer(data, np.uint8) == ord(".")).any() for data in buffers if data):
        return None
    return Reading(values)


def _currencies(amounts: pa.Array) -> tuple[str, ...]:
    around = pc.utf8_trim(amounts, "0123456789.,+-() ").unique()
    signs = pc.extract_regex(around, _LAST_CURRENCY).drop_null().field("sign").unique().to_pylist()
    return tuple(sorted({_CURRENCY_SIGNS.get(sign, sign) for sign in signs}))


def _undecorated(bare: pa.Array) -> pa.Array:
    """Without currency signs, percent signs, accountants' brackets and grouping spaces."""
    bare = pc.if_else(matches(bare, "[\uff10-\uff19]"), pc.utf8_normalize(bare, "NFKC"), bare)
    for pattern, replacement in _DECORATIONS:
        bare = pc.replace_substring_regex(bare, pattern, replacement)
    return pc.if_else(
        matches(bare, _SPACED), pc.replace_substring_regex(bare, _GROUP_GAP, ""), bare
    )


def _read_other(text: pa.Array, notation: Notation | None) -> tuple[np.ndarray, Notation]:
    """Booleans as 0 and 1, infinities, times of day and durations."""
    values, clock = np.full(len(text), np.nan), notation.clock if notation else (1, 1)
    words = pc.utf8_lower(text.filter(among(text, BOOLEAN_WORDS))).unique().to_pylist()
    words = sorted(word for word in words if _is_boolean(word, notation))
    for truth in (False, True):
        values[among(text, (word for word in words if BOOLEAN_WORDS[word] == truth))] = truth
    values[among(text, ["inf", "+inf", "infinity"])] = np.inf
    values[among(text, ["-inf", "-infinity"])] = -np.inf
    clocks = matches(text, _CLOCK)
    if clocks.any():
        parts = pc.extract_regex(text.filter(clocks), _CLOCK)
        hours, minutes, seconds = (
            pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.float64()).to_numpy() for name in "hms"
        )
        morning, evening = (among(parts.field("half"), [half]) for half in ("am", "pm"))
        hours = np.where(morning | evening, hours % 12 + 12 * evening, hours)
        read, long = hours + minutes / 60 + seconds / 3600, matches(parts.field("s"), ".")
        clock = clock or ((1, 1) if (morning | evening).any() else _clock(read[~long], read[long]))
        values[clocks] = read * np.where(long, clock[1], clock[0])
    return values, Notation(clock, words=tuple(words))


def _clock(short: np.ndarray, long: np.ndarray) -> tuple[float, float]:
    """What 1:00 and 1:00:00 are worth, from the cells of each form read as hours.

    A stopwatch leaves out the hours until there are any, so its long cells show few of them.
    """
    if not len(long):
        return (1, 60) if short.max() >= 25 else (1, 1)
    hours = np.median(long)
    if not len(short):
        return (1 / 60, 1) if hours < 4 else (1, 1)
    return (1, 60) if hours < 4 or np.median(short) > 2 * hours else (1, 1)
