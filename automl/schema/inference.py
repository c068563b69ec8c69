"""Infers the type of a column from its name and its cells."""

import re
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from automl.errors import DataError, listing
from automl.schema.cells import (
    BOOLEAN_WORDS,
    CENSORED,
    MAX_EXACT,
    MISSING_WORDS,
    Notation,
    Reading,
    among,
    arrow_text,
    distinct_counts,
    factorize,
    is_text,
    matches,
    subsample,
    take,
)
from automl.schema.dates import AS_GIVEN, DATE_SHAPE, zone_name
from automl.schema.locale import Locale
from automl.schema.numbers import read_numbers, shared_unit, without_unit
from automl.settings import ColumnType

_SAMPLE_ROWS = 1000
_UNIQUENESS_ROWS = 50_000
_READABLE = 0.95  # the share of cells that must be numbers or dates for the column to be
_UNIQUE = 0.95
_KEY_WORDS = {"id", "key", "uuid", "guid", "zip", "zipcode", "postcode"}
_SERIAL_WORDS = {"no", "nr", "num", "number", "index", "idx", "code", "row", "serial", "ref"}
_UNNAMED = re.compile(r"col1|Unnamed: 0(\.\d+)?|\.\.\.1|#")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# OrderDate and date_of_birth name dates; sales_to_date and due_date_balance name amounts.
_DATE_NAME = re.compile(
    r"(?!.*\b(?:to|till?|until|thru|through|by|on|at|per|for|since|from|as of|before|after) )"
    r"(?:.* )?date(?: time)?|date (?:(?:of|first|last) .*|\w+ed)"
)
_CODE = r"^0\d+$|^\d{16,}$"


class Typed(NamedTuple):
    type: ColumnType
    convention: str | None = None
    zone: str | None = None
    lenient: bool = False
    unit: str | None = None
    notation: Notation = Notation()


def infer_column(
    name: str, cells: pd.Series, locale: Locale, forced: ColumnType | None, keep: bool
) -> Typed:
    kind = forced or written_type(cells)
    is_written = is_text(cells) or cells.dtype == object
    may_have_unit = is_written and (forced == "number" or not (kind or named_like_key(name)))
    if may_have_unit and (unit := shared_unit(_uncensored_sample(cells))):
        reading = locale.numbers(name, without_unit(cells, unit))
        if forced or not reading.unread or _strays_are_typos(reading):
            # The unit may be a currency, such as SEK, which a later $ must not pass for.
            notation = replace(reading.notation, currencies=reading.notation.currencies or (unit,))
            return _typed("number", reading)._replace(unit=unit, notation=notation)
    if forced in ("number", "boolean", "date"):
        reading = _read(name, cells, locale, forced)
        if reading.unread and pd.isna(reading.values).all():
            raise DataError(
                f"Column {name!r} cannot be read as {forced}s: it holds "
                f"{listing(reading.unread, 3)}."
            )
        return _typed(forced, reading)
    if forced:
        return Typed(forced)
    if kind:
        reading = _read(name, cells, locale, kind)
        if kind == "number" and _are_day_numbers(name, reading.values):
            kind, reading = "date", _read(name, cells, locale, "date")
        are_codes = kind == "boolean" and _are_codes(reading.notation.words)
        if not are_codes and (not reading.unread or _strays_are_typos(reading)):
            return _typed(_refine(name, kind, reading, keep), reading)
    return Typed(_label_type(name, cells, keep))


def written_type(cells: pd.Series) -> ColumnType | None:
    """Number, boolean or date, if the column's dtype or a sample of its cells says so."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return None
    if cells.dtype.kind in "fium":
        return None if cells.dtype.kind in "iu" and _are_long_labels(cells) else "number"
    if cells.dtype.kind in "bM":
        return "boolean" if cells.dtype.kind == "b" else "date"
    sample = _sample(cells)
    if len(sample) < 20 and len(cells) > _SAMPLE_ROWS:
        sample = _sample(cells.dropna())
    if not len(sample):
        return "number"
    if among(sample, BOOLEAN_WORDS).all():
        return "boolean"
    if censored := _has_censored(sample):
        sample = _uncensored_sample(cells)
    if not len(sample) or (
        matches(sample, r"(?i)[\d\x{FF10}-\x{FF19}]|^-?inf$").mean() < _READABLE
        or matches(sample, _CODE).any()
    ):
        return None
    numbers = read_numbers(pd.Series(sample, dtype="str"), None, lambda _: ".", Notation())
    if numbers.unread_rows <= (1 - _READABLE) * len(sample):
        # Beside a few small counts, ">3" is one more category.
        varied = len(sample.unique()) > min(5, len(sample) / 2) or matches(sample, r"[.,]\d").any()
        return "number" if varied or not censored else None
    return "date" if matches(sample, DATE_SHAPE).mean() >= _READABLE else None


def named_like_key(name: str) -> bool:
    words = _words(name)
    return bool(words) and (words[-1] in _KEY_WORDS or words[0] in ("id", "zip"))


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _are_day_numbers(name: str, values: np.ndarray) -> bool:
    """Whether a column named as a date holds a spreadsheet's day counts, from 1927 to 2050."""
    return bool(
        _DATE_NAME.fullmatch(" ".join(_words(name)))
        and np.fmin.reduce(values, initial=1e5) >= 10_000
        and np.fmax.reduce(values, initial=0) < 55_154
    )


def _are_codes(words: tuple[str, ...]) -> bool:
    """Whether booleans would merge different codes, such as F and N. Y and yes are one."""
    sides = [[word for word in words if BOOLEAN_WORDS[word] == truth] for truth in (False, True)]
    return any(
        len({word[0] for word in side}) > 1 and (min(map(len, side)) == 1 or not all(sides))
        for side in sides
    )


def _are_long_labels(cells: pd.Series) -> bool:
    """Whether integers are too long for floats, and are no times in nanoseconds."""
    if not cells.count() or -MAX_EXACT < cells.min() <= cells.max() < MAX_EXACT:
        return False
    values = pd.Series(cells.dropna().unique())
    repeated = len(values) <= cells.count() / 2 and (values % 1000).any()
    return bool(repeated or values.astype(np.float64).nunique() < 0.99 * len(values))


def _has_censored(sample: pa.Array) -> bool:
    # Searching the raw bytes is many times faster than searching cell by cell.
    raw = bytes(sample.buffers()[2] or b"")
    return any(sign.encode() in raw for sign in "<>≤≥") and any(matches(sample, CENSORED))


def _uncensored_sample(cells: pd.Series) -> pa.Array:
    """A sample without cells such as <5, however many of them there are."""
    if not _has_censored(sample := _sample(cells)):
        return sample
    text = arrow_text(cells).drop_null()
    return _sample(pd.Series(text.filter(~matches(text, CENSORED)), dtype="str"))


def _sample(cells: pd.Series) -> pa.Array:
    text = arrow_text(take(cells, subsample(len(cells), _SAMPLE_ROWS))).drop_null().combine_chunks()
    text = pc.utf8_trim_whitespace(text)
    return text.filter(~among(text, MISSING_WORDS))


def _read(name: str, cells: pd.Series, locale: Locale, kind: ColumnType) -> Reading:
    return locale.dates(name, cells, AS_GIVEN) if kind == "date" else locale.numbers(name, cells)


def _typed(kind: ColumnType, reading: Reading) -> Typed:
    zone = zone_name(reading.values) if kind == "date" else None
    return Typed(kind, reading.convention, zone, bool(reading.unread), None, reading.notation)


def _strays_are_typos(reading: Reading) -> bool:
    """Among a few distinct numbers, text such as "5+" is one more category and no typo."""
    read = reading.values[~pd.isna(reading.values)]
    few_strays = reading.unread_rows <= (1 - _READABLE) * (len(read) + reading.unread_rows)
    return few_strays and len(pd.unique(read[:_UNIQUENESS_ROWS])) > 10


def _refine(name: str, kind: ColumnType, reading: Reading, keep: bool) -> ColumnType:
    values = np.asarray(reading.values.tz_localize(None) if kind == "date" else reading.values)
    # One value beside blanks still tells rows apart.
    alike = pd.isna if pd.isna(values[:1]).all() else lambda some: some == values[0]
    if alike(values[-100:]).all() and alike(values).all():
        return "constant"
    if kind != "number" or keep:
        return kind
    is_key, words = named_like_key(name), _words(name)
    is_serial = bool(words) and words[-1] in _SERIAL_WORDS
    if not (is_key or is_serial or _UNNAMED.fullmatch(name) or name.lower().endswith("id")):
        return kind
    values = values[~np.isnan(values)]
    if not np.isfinite(values).all() or (values != np.round(values)).any():
        return kind
    count = int(distinct_counts(values))
    if is_key and count > 2:
        return "identifier" if count >= _UNIQUE * len(values) else "category"
    # A weaker name ("row", "paid") needs more: every value once, and nearly no gaps.
    counts_rows = count == len(values) >= 10 and np.ptp(values) < 1.5 * count
    long_serial = is_serial and count == len(values) >= 100 and "index" not in words
    return "identifier" if counts_rows or long_serial else kind


def _label_type(name: str, cells: pd.Series, keep: bool) -> ColumnType:
    codes, labels = factorize(take(cells, _random_rows(len(cells))))
    if len(labels) <= 1:
        codes, labels = factorize(cells)
    filled = int((codes >= 0).sum())
    if not filled or (len(labels) == 1 and filled == len(codes)):
        return "constant"
    if _is_prose(name, labels, filled):
        return "text"
    if keep or not _hardly_repeat(codes, labels):
        return "category"
    # A sample holds few of a large table's repeats, so any at all call for a full count.
    sure = len(codes) == len(cells) or len(labels) == filled
    return "identifier" if sure or _hardly_repeat(*factorize(cells)) else "category"


def _hardly_repeat(codes: np.ndarray, labels: pa.Array) -> bool:
    filled = int((codes >= 0).sum())
    # Whether a mostly blank column is filled at all may matter, even if no value repeats.
    return len(labels) >= max(_UNIQUE * filled, 10) and filled >= 0.9 * len(codes)


@lru_cache(1)
def _random_rows(rows: int) -> np.ndarray:
    """Sorted positions. Evenly spread ones would never meet the repeats of a sorted table."""
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, _UNIQUENESS_ROWS), False))


def _is_prose(name: str, labels: pa.Array, filled: int) -> bool:
    variety = len(labels) / filled
    if named_like_key(name) or len(labels) < 10 or (variety < 0.5 and len(labels) < 50):
        return False
    sample = pc.utf8_slice_codeunits(labels.take(subsample(len(labels), 200)), 0, 300)
    words = pc.mean(pc.count_substring_regex(sample, r"\pL[^\s]*(?:\s|$)")).as_py()
    unspaced = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"
    words += pc.mean(pc.count_substring_regex(sample, unspaced)).as_py() / 2
    return words >= (2 if variety >= 0.5 else 3 if variety >= 0.1 else 5)
