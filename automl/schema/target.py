"""The column to predict: whether it is for classification or regression, and its labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from automl.errors import DataError, SettingsError, did_you_mean, listing
from automl.schema.cells import (
    BOOLEAN_WORDS,
    LOGICAL_WORDS,
    MISSING_WORDS,
    NUMBER_TYPES,
    Notation,
    canonical,
    factorize,
    is_long_integer,
    is_missing,
    plain,
)
from automl.schema.inference import named_like_key, written_type
from automl.schema.locale import Locale, hints
from automl.settings import ColumnOptions, ReadOptions
from automl.storage.archive import Component

MAX_CLASSES = 1000
_FEW_VALUES = 10
_ANSWERS = BOOLEAN_WORDS | {"1": True, "positive": True, "pos": True}
_ANSWERS |= {"0": False, "-1": False, "negative": False, "neg": False}
_CLASS_NAMES = {"class", "label", "category", "type", "cluster"}


@dataclass(frozen=True)
class Target(Component):
    name: str
    classes: list[Any] | None = None  # in sort order; None for regression
    positive: int | None = None  # an index into two classes
    convention: str | None = None  # the training data's decimal mark
    markers: tuple[float, ...] = ()  # numbers that mean missing
    notation: Notation | None = None  # None in a model of format 1

    @classmethod
    def infer(cls, table: pd.DataFrame, options: ColumnOptions) -> Self:
        name = str(options.target)
        require_target(table, name)
        cells = table[name]
        task = options.task or {"category": "classification", "number": "regression"}.get(
            options.types.get(name, "")
        )
        if task is None and isinstance(cells.dtype, pd.CategoricalDtype):
            task = "classification"
        cells = plain(cells)
        kind = written_type(cells)
        if kind == "date" and task != "classification":
            raise DataError(
                f"Target {name!r} holds dates. Predict a number, such as the days until then."
            )
        convention, markers = None, tuple(map(float, options.missing))
        is_regression = task in ("regression", "forecasting")
        if is_regression or (task is None and kind == "number"):
            reading = Locale(table, options).numbers(name, cells)
            convention = reading.convention
            values = reading.values[_is_amount(reading.values, markers)]
            if is_regression or not _are_classes(name, values):
                target = cls(name, None, None, convention, markers, reading.notation)
                target.encode(table, options)  # names any stray text
                _require_variety(name, values[:1].tolist(), len(values) and np.ptp(values) > 0)
                if options.positive_class is not None:
                    raise SettingsError(f"--positive-class needs classes; {name!r} holds amounts.")
                return target
        classes = _classes(name, cells, kind, "separator" in hints(table), markers)
        positive = _positive(cls(name, classes, markers=markers), table, options.positive_class)
        return cls(name, classes, positive, convention, markers)

    def labels(self, codes: np.ndarray) -> np.ndarray:
        """Class indices as the labels that the user gave; amounts stay as they are."""
        return codes if self.classes is None else self._labels[np.asarray(codes, np.intp)]

    def encode(self, table: pd.DataFrame, options: ReadOptions | None = None) -> np.ndarray:
        """Each row's class index or amount, as float64 with NaN where it is missing."""
        require_target(table, self.name)
        cells = table[self.name]
        if self.classes is None:
            locale = Locale(table, options)
            reading = locale.numbers(self.name, cells, self.convention, self.notation)
            if reading.unread:
                raise DataError(
                    f"Target {self.name!r} should hold numbers, but has "
                    f"{listing(reading.unread, 3)}. Correct those cells or leave them blank."
                )
            return np.where(_is_amount(reading.values, self.markers), reading.values, np.nan)
        rows, found = factorize(cells)
        labels = found.to_pylist()
        codes = [self.code(label) for label in labels]
        if unknown := [label for label, code in zip(labels, codes, strict=True) if code is None]:
            raise DataError(
                f"Target {self.name!r} has labels that the model never saw: {listing(unknown)}. "
                f"It knows {listing(self.classes)}. Spell the labels the same way in both files."
            )
        return np.array([*codes, np.nan], np.float64)[rows]

    def code(self, label: str) -> float | None:
        """A canonical label's class index: NaN for a missing marker, None for an unknown label."""
        if (code := self._codes.get(label, self._codes.get(label.lower()))) is not None:
            return code
        is_marker = label.lower() in MISSING_WORDS or label in map(canonical, self.markers)
        return np.nan if is_marker else None

    @cached_property
    def _labels(self) -> np.ndarray:
        classes = self.classes or []
        return np.array(classes, object if isinstance(classes[0], str) else None)

    @cached_property
    def _codes(self) -> dict[str, int]:
        codes = {str(canonical(label)): code for code, label in enumerate(self.classes or [])}
        # Another program may have saved true and false as 1 and 0, or in its own language.
        meanings = BOOLEAN_WORDS | {"1": True, "0": False}
        by_truth = {meanings.get(label.lower()): code for label, code in codes.items()}
        if len(codes) == 2 and set(by_truth) == {True, False}:
            return {word: by_truth[truth] for word, truth in meanings.items()} | codes
        return codes


def require_target(table: pd.DataFrame, name: str) -> None:
    if name not in table.columns:
        source = hints(table).get("source", "the table")
        hint = did_you_mean(name, table.columns)
        raise DataError(f"Target {name!r} is not a column of {source}.{hint}")


def _is_amount(values: np.ndarray, markers: tuple[float, ...]) -> np.ndarray:
    return np.isfinite(values) & ~np.isin(values, markers)


def _require_variety(name: str, values: list[Any], varies: Any) -> None:
    if not values:
        raise DataError(f"Target {name!r} has no values, so there are no rows to learn from.")
    if not varies:
        raise DataError(
            f"Target {name!r} has only one class or value, {values[0]!r}. "
            "A model needs rows with at least two."
        )


def _are_classes(name: str, values: np.ndarray) -> bool:
    """Whether numbers are labels rather than amounts."""
    if len(pd.unique(values[:10_000])) > MAX_CLASSES:
        seen = None
    else:
        seen, counts = np.unique(values, return_counts=True)
        if len(seen) <= 2:
            return True
    if (values != np.round(values)).any():
        return False
    if named_like_key(name) and len(pd.unique(values)) == len(values) > 20:
        raise _identifier_error(name, len(values), len(values))
    if seen is None or len(values) < 3 * len(seen):
        return False
    if name.lower() in _CLASS_NAMES or named_like_key(name):
        return True
    if len(seen) <= _FEW_VALUES:
        return not _is_scale(seen, counts)
    # Numbered classes run from 0 or 1 without a gap and have no thin tail, as counts do.
    numbered = seen[0] in (0, 1) and np.ptp(seen) + 1 == len(seen) <= 50
    return bool(numbered and counts.min() >= max(0.6 * counts.mean(), 20))


def _is_scale(seen: np.ndarray, counts: np.ndarray) -> bool:
    """Whether six or more consecutive values thin out from one peak, as counts and grades do."""
    peak = counts.argmax()
    slack = 2 * np.sqrt(counts[1:] + counts[:-1])
    steps = np.diff(counts) * np.where(np.arange(len(slack)) < peak, 1, -1)
    consecutive = len(seen) >= 6 and np.ptp(seen) <= len(seen) + 1
    return bool(consecutive and (steps > -slack).all() and counts[-1] < 0.1 * counts[peak])


def _identifier_error(name: str, values: int, rows: int) -> DataError:
    return DataError(
        f"Target {name!r} has {values:,} different values in {rows:,} rows, like an identifier. "
        "Choose a column whose classes repeat, or pass --task regression if these are amounts."
    )


def _classes(
    name: str, cells: pd.Series, kind: str | None, from_text: bool, markers: tuple[float, ...]
) -> list[Any]:
    codes, labels = factorize(cells)
    filled = int((codes >= 0).sum())
    if len(labels) > max(0.5 * filled, 20):
        raise _identifier_error(name, len(labels), filled)
    if len(labels) > MAX_CLASSES:
        raise DataError(
            f"Target {name!r} has {len(labels):,} classes; the limit is {MAX_CLASSES:,}. "
            "Merge the rare ones, or pass --task regression if these are amounts."
        )
    firsts = pd.Series(codes).drop_duplicates()
    firsts = firsts[firsts >= 0]
    pairs = zip(labels.take(firsts.to_numpy()).to_pylist(), cells.iloc[firsts.index], strict=True)
    blanks = {*(MISSING_WORDS if kind else "?"), *map(canonical, markers)}
    given = {key: cell for key, cell in pairs if key.lower() not in blanks}
    classes = _as_given(given, kind, from_text)
    _require_variety(name, classes, len(classes) > 1)
    return classes


def _as_given(given: dict[str, Any], kind: str | None, from_text: bool) -> list[Any]:
    """Sorted labels of one type, from each canonical label's first cell."""
    cells = list(given.values())
    if all(isinstance(cell, NUMBER_TYPES) and not is_missing(cell) for cell in cells):
        array = np.array(cells)
        if array.dtype.kind not in "iu" and any(map(is_long_integer, cells)):
            return sorted(given)  # as text, since floats would merge them
        return sorted((array.astype(float) if array.dtype == object else array).tolist())
    if from_text and all(key.lower() in LOGICAL_WORDS for key in given):
        return sorted({LOGICAL_WORDS[key.lower()] for key in given})
    if from_text and kind == "number":
        numbers = pd.to_numeric(pd.Series(list(given)), errors="coerce").tolist()
        if [canonical(number) for number in numbers] == list(given):
            return sorted(numbers)
    if kind == "boolean":  # Yes and yes are one class
        given = {key.lower(): cell for key, cell in reversed(given.items())}
    return sorted(str(cell).strip() for cell in given.values())


def _natural_positive(classes: list[Any]) -> int | None:
    """The label that says yes, or that stands against one that says no."""
    words = [str(canonical(label)).lower() for label in classes]
    meanings = [_ANSWERS.get(word) for word in words]
    if set(meanings) == {True, False}:
        return meanings.index(True)
    for index, (word, meaning) in enumerate(zip(words, meanings, strict=True)):
        # Alone, F may mean female, and 1 may be one code of two.
        if meaning is not None and meanings[1 - index] is None and (len(word) > 1 or word == "0"):
            return index if meaning else 1 - index
    return None


def _positive(target: Target, table: pd.DataFrame, asked: str | bool | None) -> int | None:
    classes = target.classes or []
    if asked is None:
        if len(classes) != 2:
            return None
        if (natural := _natural_positive(classes)) is not None:
            return natural
        codes = target.encode(table)
        return int((codes == 1).sum() <= (codes == 0).sum())
    if len(classes) != 2:
        raise SettingsError(
            f"--positive-class needs two classes, and {target.name!r} has {len(classes)}."
        )
    code = target.code(canonical(asked) or "")
    if code is None or np.isnan(code):
        raise SettingsError(
            f"--positive-class {asked!r} is not a label of {target.name!r}. "
            f"Choose from: {listing(classes)}."
        )
    return int(code)
