"""The graph's inputs: how raw columns are fed, and how they become features."""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from automl.data.cells import BOOLEAN_WORDS, arrow_text
from automl.data.codings import CategoryCoding, Coding, NumberCoding
from automl.data.encoder import Encoder
from automl.data.schema import Column
from automl.data.style import Style
from automl.export.onnx.graph import ML, Graph, Tensor
from automl.export.onnx.members import finite

CONVERTIBLE_TYPES = ("number", "boolean", "category")
_UNSEEN = "a value that no table holds"
_MADE_UP_ROWS = 64

Feed = dict[str, np.ndarray]


def features(graph: Graph, encoder: Encoder, seen: Feed) -> Tensor:
    """The inputs have the types of `seen`, which also adds the real rows' own spellings."""
    columns, numbers = [], {}
    for column, coding in zip(encoder.schema.columns, encoder.codings, strict=True):
        if column.type == "number" and isinstance(coding, NumberCoding):
            kind = seen[column.name].dtype.type
            value = graph.input(column.name, kind)
            for marker in column.markers:
                value = value.replace(value.then("Equal", kind(marker)), kind(np.nan))
            numbers[column.name] = value
            if kind is np.float64:
                value = (value - coding.origin).cast(np.float32)
        else:
            other = coding.other_code if isinstance(coding, CategoryCoding) else np.nan
            spellings, codes = _lookup(column, coding, seen[column.name], other)
            value = graph.input(column.name, object).then(
                "LabelEncoder",
                domain=ML,
                keys_strings=spellings,
                values_floats=codes,
                default_float=float(other),
            )
        columns.append(value)
    columns += [difference.cast(np.float32) for difference in encoder.subtract(numbers)]
    return finite(graph.join(columns))


def _lookup(
    column: Column, coding: Coding, seen: np.ndarray, other: float
) -> tuple[list[str], np.ndarray]:
    """ONNX cannot trim or normalise text, so each level is listed as files usually spell it."""
    levels = coding.codes if isinstance(coding, CategoryCoding) else [*BOOLEAN_WORDS, "0", "1"]
    spellings = {"", " ", *seen.ravel()}
    for level in map(str, levels):
        spellings |= {level, f" {level}", f"{level} ", f"{level}."}
        spellings |= {level.lower(), level.capitalize(), level.title(), level.upper()}
        spellings |= {f"{level}.0", f"{level}.00", f"{level}0", unicodedata.normalize("NFD", level)}
    ordered = pd.Series(sorted(spellings), dtype="str")
    style = Style(pd.DataFrame(), None)
    if isinstance(coding, CategoryCoding):
        codes = coding.encode(column, ordered, style)[0]
    else:
        codes = column.read(ordered, style).values
    # Rare labels get the default, so they stay out. The runtime refuses an empty table.
    kept = ~np.isclose(codes, other, 0, 0, equal_nan=True) | (ordered == "").to_numpy()
    return ordered[kept].tolist(), codes[kept]


def feed_of(encoder: Encoder, table: pd.DataFrame, options: Any = None) -> Feed:
    """A table's cells, as a caller of the graph would pass them."""
    feed, style = {}, Style(table, options)
    columns = zip(encoder.schema.columns, encoder.codings, encoder.schema.cells(table), strict=True)
    for column, coding, cells in columns:
        if column.type == "number" and isinstance(coding, NumberCoding):
            precise = coding.origin or column in encoder.subtracted.columns
            with np.errstate(over="ignore"):
                values = column.parse(cells, style).astype(np.float64 if precise else np.float32)
        else:
            values = arrow_text(table[column.name]).fill_null("").to_numpy()
        feed[column.name] = values.reshape(-1, 1)
    return feed


def with_awkward_rows(encoder: Encoder, real: Feed) -> Feed:
    """The real rows, then made-up ones, then copies with missing, unseen and marked values."""
    random, feed = np.random.default_rng(0), {}
    for column, coding in zip(encoder.schema.columns, encoder.codings, strict=True):
        usual = [coding.example(share) for share in random.random(_MADE_UP_ROWS)]
        if column.type == "number":
            odd = [np.nan, 0, 3 * max(usual), *column.markers]
        else:
            usual = ["" if value is None else str(value) for value in usual]
            odd = ["", _UNSEEN] if column.type == "category" else [""]
        cells = real[column.name]
        with np.errstate(over="ignore"):
            cells = np.append(cells, np.array(usual, cells.dtype))
            copies = cells[: 4 * _MADE_UP_ROWS].copy()
            changed = random.random(len(copies)) < 0.2
            copies[changed] = random.choice(np.array(odd, cells.dtype), changed.sum())
        feed[column.name] = np.concatenate([cells, copies, np.array(odd[:1], cells.dtype)])[:, None]
    return feed
