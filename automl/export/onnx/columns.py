"""The graph's inputs: how raw columns are fed, and how they become features."""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from automl.data.cells import BOOLEAN_WORDS, arrow_text
from automl.data.codings import CategoryCoding, Coding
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
    """Numbers arrive as float32, the rest as text; `seen` adds the real rows' own spellings."""
    columns = []
    for column, coding in zip(encoder.schema.columns, encoder.codings, strict=True):
        if column.type == "number":
            value = graph.input(column.name, np.float32)
            for marker in column.markers:
                value = value.replace(value.then("Equal", np.float32(marker)), np.float32(np.nan))
        else:
            spellings, codes = _lookup(column, coding, seen[column.name])
            value = graph.input(column.name, object).then(
                "LabelEncoder",
                domain=ML,
                keys_strings=spellings,
                values_floats=codes,
                default_float=np.nan,
            )
        columns.append(value)
    return finite(graph.join(columns))


def _lookup(column: Column, coding: Coding, seen: np.ndarray) -> tuple[list[str], np.ndarray]:
    """ONNX cannot trim or normalise text, so each level is listed as files usually spell it."""
    levels = coding.codes if isinstance(coding, CategoryCoding) else [*BOOLEAN_WORDS, "0", "1"]
    spellings = {"", *seen.ravel()}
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
    kept = ~np.isnan(codes) | (ordered == "").to_numpy()  # the runtime refuses an empty table
    return ordered[kept].tolist(), codes[kept]


def feed_of(encoder: Encoder, table: pd.DataFrame, options: Any = None) -> Feed:
    """A table's cells, as a caller of the graph would pass them."""
    feed, style = {}, Style(table, options)
    for column, cells in zip(encoder.schema.columns, encoder.schema.cells(table), strict=True):
        if column.type == "number":
            with np.errstate(over="ignore"):
                values = column.parse(cells, style).astype(np.float32)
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
