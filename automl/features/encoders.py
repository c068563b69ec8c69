"""Encoders that turn a column of numbers, categories, dates or text into numeric features."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from automl.features.labels import LabelParts
from automl.features.matrix import MIN_SHARED_ROWS
from automl.features.sentences import SentenceEmbedder
from automl.features.text import NGrams, side_by_side
from automl.schema.cells import Cells, arrow_text, canonical, factorize, subsample, take
from automl.schema.columns import Column
from automl.schema.locale import Locale
from automl.storage.archive import Component

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

MAX_LEVELS = 50_000
_SAMPLE_ROWS = 20_000
_QUANTILES = np.linspace(0, 1, 21)
_LARGEST = float(np.finfo(np.float32).max)
_DAY, _MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
_EPOCH = np.datetime64("1970-01")


class ColumnEncoder(Component):
    """Encodes one column into `Features.values`."""

    missing: float  # the share of training rows without a value

    @property
    def suffixes(self) -> list[str]:
        """What follows the column's name in the name of each output."""
        return [""]

    @property
    def level_counts(self) -> list[int]:
        """For each output, its number of categories, or 0 for a number."""
        return [0] * len(self.suffixes)

    def encode(self, column: Column, cells: Cells, locale: Locale) -> list[Any]:
        """The outputs, each with one number for each row."""
        raise NotImplementedError

    def example(self, share: float) -> Any:
        """A made-up cell, `share` of the way through the usual ones."""
        raise NotImplementedError


@dataclass(frozen=True)
class NumberEncoder(ColumnEncoder):
    """The number less `origin`; a boolean is 0 or 1."""

    missing: float
    quantiles: list[float]  # evenly spaced, from minimum to maximum
    origin: float = 0.0  # set where float32 would spend its digits on what all values share

    @classmethod
    def fit(cls, column: Column, cells: pd.Series, locale: Locale) -> Self:
        values = column.parse(_sample(cells), locale)
        known = np.sort(values[np.isfinite(values)])
        positions = np.round(_QUANTILES * (len(known) - 1)).astype(int)
        quantiles = known[positions].clip(-_LARGEST, _LARGEST).tolist() if len(known) else []
        encoder = cls(1 - len(known) / len(values), quantiles)
        # Timestamps and serial numbers lose whole units, so they need less of an offset.
        if encoder.relative_offset > (32 if abs(encoder.example(0.5)) > 2**24 else 1024):
            return replace(encoder, origin=encoder.example(0.5))
        return encoder

    @property
    def relative_offset(self) -> float:
        """The median over the spread, or 0 if float32 holds all the digits of the values."""
        values = np.array(self.quantiles)
        with np.errstate(over="ignore"):
            rounded = values.astype(np.float32)
        if ((rounded == values) | (rounded.astype(str).astype(float) == values)).all():
            return 0.0
        return abs(self.example(0.5)) / typical_deviation(values)

    def encode(self, column: Column, cells: Cells, locale: Locale) -> list[Any]:
        values = column.parse(cells, locale)
        return [values - self.origin if self.origin else values]

    def show(self, value: float, form: str = "g") -> str:
        """A value for a message, with enough digits to tell it from the column's others."""
        return format(value, ".13g" if self.origin else form)

    def example(self, share: float) -> float:
        return self.quantiles[int(share * len(self.quantiles))] if self.quantiles else 0.0


def typical_deviation(values: np.ndarray) -> float:
    """The median distance from the median of the values that differ from it, if any do."""
    values = values[np.isfinite(values)]
    if not len(values) or values.min() == values.max():
        return np.inf
    deviations = np.abs(values - np.median(values))
    return float(np.median(deviations[deviations > 0]))


@dataclass(frozen=True)
class CategoryEncoder(ColumnEncoder):
    """Ordinal encoding: the position of the cell's canonical spelling in `levels`.

    A rare label may be a person's name or address, and teaches little, so it is no level.
    """

    missing: float
    levels: list[str]  # commonest first
    novel: float  # the share of new rows that can be expected to match no level
    pooled: bool = False  # whether all other labels share one more code, or count as missing
    # Only levels have them, so that a lookup by code gives the same, as in ONNX.
    parts: LabelParts | None = None

    @classmethod
    def fit(cls, column: Column, cells: pd.Series, locale: Locale) -> Self:
        codes, labels = factorize(cells)
        counts = np.bincount(codes + 1, minlength=len(labels) + 1)[1:]
        common = np.flatnonzero(counts >= MIN_SHARED_ROWS)
        # Ties go by spelling, so that the order of the rows does not matter.
        order = common[pd.array(labels.take(common), dtype="str").argsort()]
        kept = order[np.argsort(-counts[order], kind="stable")][:MAX_LEVELS]
        pooled = len(kept) < np.count_nonzero(counts)
        # These rows would match no level if they had been left out of training.
        novel = pooled * (counts.sum() - counts[kept][counts[kept] > MIN_SHARED_ROWS].sum())
        levels = labels.take(kept).to_pylist()
        parts = LabelParts.fit(Counter(dict(zip(levels, counts[kept].tolist(), strict=True))))
        missing = float((codes < 0).mean())
        return cls(missing, levels, float(novel / len(codes)), bool(pooled), parts)

    @property
    def suffixes(self) -> list[str]:
        return ["", *(self.parts.suffixes if self.parts else ())]

    @property
    def level_counts(self) -> list[int]:
        return [max(len(self.levels) + self.pooled, 1), *(self.parts.levels if self.parts else ())]

    @cached_property
    def parts_by_code(self) -> np.ndarray:
        """By output and code. The last code stands for other and missing labels."""
        assert self.parts
        return self.parts.encode([*self.levels, ""])

    @property
    def other_code(self) -> float:
        """The code of a label that is no level."""
        return len(self.levels) if self.pooled else np.nan

    @cached_property
    def codes(self) -> dict[str | None, int]:
        exact: dict[str | None, int] = {level: code for code, level in enumerate(self.levels)}
        # Spreadsheets and pandas turn the code 007 into 7.
        padded = [level for level in self.levels if level[0] == "0" and level.isdecimal()]
        return {level.lstrip("0") or "0": exact[level] for level in padded[::-1]} | exact

    @cached_property
    def _loose_codes(self) -> dict[str, int]:
        return {loosely(level): code for code, level in reversed(list(enumerate(self.levels)))}

    def code(self, label: str | None) -> float:
        """A canonical label's code. An unseen one may still be a known word in another case."""
        if (code := self.codes.get(label)) is not None:
            return code
        return np.nan if label is None else self._loose_codes.get(loosely(label), self.other_code)

    def encode(self, column: Column, cells: Cells, locale: Locale) -> list[Any]:
        if isinstance(cells, list):
            codes: Any = [self.code(canonical(cell)) for cell in cells]
        else:
            rows, labels = factorize(cells)
            codes = np.array([*map(self.code, labels.to_pylist()), np.nan], np.float32)[rows]
        if not self.parts:
            return [codes]
        return [codes, *self.parts_by_code[:, np.fmin(codes, len(self.levels)).astype(int)]]

    def example(self, share: float) -> str | None:
        return self.levels[int(share * min(len(self.levels), 8))] if self.levels else None


def loosely(label: str) -> str:
    """A label without its case or full stop, unless it is short enough to be a code."""
    return label.casefold().removesuffix(".") if len(label) > 2 else label


def _since(moments: np.ndarray, unit: str) -> np.ndarray:
    """Days since the start of the year, month or day."""
    return (moments - moments.astype(f"datetime64[{unit}]")) / _DAY


def _minutes(moments: np.ndarray) -> np.ndarray:
    return np.floor((moments - moments.astype("datetime64[D]")) / np.timedelta64(1, "m"))


_PARTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "month": lambda moments: (moments.astype("datetime64[M]") - _EPOCH) / _MONTH % 12 + 1,
    "day": lambda moments: np.floor(_since(moments, "M")) + 1,
    "weekday": lambda moments: np.floor((moments - np.datetime64("1970-01-05")) / _DAY) % 7,
    "day of year": lambda moments: np.floor(_since(moments, "Y")) + 1,
    "hour": lambda moments: _minutes(moments) // 60,
    "minute": lambda moments: _minutes(moments) % 60,
}
_PERIODS = {"weekday": 7, "day of year": 365.25, "hour": 24}
_CYCLE_DAYS = {"month": 365, "day": 30, "weekday": 7, "day of year": 365, "hour": 1, "minute": 0}


@dataclass(frozen=True)
class DateEncoder(ColumnEncoder):
    """Days since the first training date, then the calendar parts that vary, with their cycles."""

    missing: float
    origin: str
    days: float  # the span of the training dates
    parts: list[str]

    @classmethod
    def fit(cls, column: Column, cells: pd.Series, locale: Locale) -> Self:
        moments = _on_the_clock(column.parse(_sample(cells), locale))
        known = moments[~np.isnat(moments)]
        if not len(known):
            return cls(1.0, "1970-01-01", 0.0, [])
        parts = [name for name, part in _PARTS.items() if np.ptp(part(known)) > 0]
        origin = known.min().astype("datetime64[D]")
        days = float((known.max() - origin) / _DAY)
        return cls(1 - len(known) / len(moments), str(origin), days, parts)

    @property
    def suffixes(self) -> list[str]:
        cycles = [f"{p} {wave}" for p in self.parts if p in _PERIODS for wave in ("sin", "cos")]
        return ["", *(f" ({name})" for name in self.parts + cycles)]

    @property
    def unrepeated(self) -> list[int]:
        """The outputs that belong to a cycle which the training dates cover less than twice."""
        parts = self.parts + [part for part in self.parts if part in _PERIODS for _ in range(2)]
        return [i for i, part in enumerate(parts, 1) if self.days + 1 < 2 * _CYCLE_DAYS[part]]

    def encode(self, column: Column, cells: Cells, locale: Locale) -> list[Any]:
        moments = _on_the_clock(column.parse(cells, locale))
        parts = {name: _PARTS[name](moments) for name in self.parts}
        angles = [parts[name] * (2 * np.pi / _PERIODS[name]) for name in parts if name in _PERIODS]
        cycles = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
        return [(moments - np.datetime64(self.origin)) / _DAY, *parts.values(), *cycles]

    def example(self, share: float) -> str:
        return str(np.datetime64(self.origin) + int(share * self.days) * _DAY)


@dataclass(frozen=True)
class TextEncoder(ColumnEncoder):
    """The logarithm of the text's length; its `terms` go to `Features.text`."""

    missing: float
    ngrams: NGrams
    parts: LabelParts | None = None
    embedder: SentenceEmbedder | None = None

    @classmethod
    def fit(cls, column: Column, cells: pd.Series, locale: Locale) -> Self:
        sample = texts(_sample(cells))
        parts = LabelParts.fit(Counter(filter(None, sample)))
        return cls(sample.count("") / len(sample), NGrams.fit(sample, len(cells)), parts)

    @property
    def suffixes(self) -> list[str]:
        return [" (length)", *(self.parts.suffixes if self.parts else ())]

    @property
    def level_counts(self) -> list[int]:
        return [0, *(self.parts.levels if self.parts else ())]

    def encode(self, column: Column, cells: Cells, locale: Locale) -> list[Any]:
        written = texts(cells)
        lengths = np.log([len(" ".join(text.split())) or np.nan for text in written])
        return [lengths, *(self.parts.encode(written) if self.parts else ())]

    def terms(self, written: list[str]) -> csr_matrix:
        parts = filter(None, [self.ngrams, self.embedder])
        return side_by_side([each.encode(written) for each in parts])

    def example(self, share: float) -> str:
        return ["This is a good example.", "Not what I wanted at all!"][int(share > 0.5)]


ENCODERS: dict[str, type[NumberEncoder | CategoryEncoder | DateEncoder | TextEncoder]] = {
    "number": NumberEncoder,
    "boolean": NumberEncoder,
    "category": CategoryEncoder,
    "date": DateEncoder,
    "text": TextEncoder,
}


def texts(cells: Cells) -> list[str]:
    if not isinstance(cells, list):
        cells = arrow_text(cells).to_pylist()
    return [cell.strip() if isinstance(cell, str) else canonical(cell) or "" for cell in cells]


def _sample(cells: pd.Series) -> pd.Series:
    return take(cells, subsample(len(cells), _SAMPLE_ROWS))


def _on_the_clock(moments: pd.DatetimeIndex) -> np.ndarray:
    return (moments if moments.tz is None else moments.tz_localize(None)).to_numpy()
