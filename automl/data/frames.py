"""Makes pandas frames from other containers without changing a cell."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from automl.data.cells import MAX_EXACT, is_long_integer
from automl.data.layout import unique_names


def from_arrow(table: pa.Table) -> pd.DataFrame:
    names = unique_names(table.column_names)
    table = table.rename_columns(names).replace_schema_metadata()
    table = table.drop_columns([name for name in names if name.startswith("__index_level_")])
    frame = table.to_pandas(date_as_object=True)
    for name, column in zip(table.column_names, table.columns, strict=True):
        # As floats, long identifiers would lose digits and the label 1 would become 1.0.
        if column.null_count and pa.types.is_integer(column.type):
            dtype = pd.UInt64Dtype() if column.type == pa.uint64() else pd.Int64Dtype()
            frame[name] = column.to_pandas(types_mapper={column.type: dtype}.get)
    return frame


def from_rows(rows: Sequence[Sequence[Any]], names: Sequence[Any]) -> pd.DataFrame:
    """A frame of Python objects, which `narrowed` can make compact."""
    return pd.DataFrame(rows, columns=names, dtype=object)


def from_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    frame = pd.DataFrame(columns)
    for name, cells in columns.items():
        # One None makes pandas turn a list of integers into floats.
        floated = isinstance(cells, list | tuple) and frame[name].dtype.kind == "f"
        if floated and frame[name].abs().max() >= MAX_EXACT:
            frame[name] = _narrowed(pd.Series(cells, frame.index, object))
    return frame


def narrowed(frame: pd.DataFrame) -> pd.DataFrame:
    """Each column of objects in the type that all its cells share, if there is one."""
    columns = {name: _narrowed(cells) for name, cells in frame.items()}
    result = pd.DataFrame(columns, index=frame.index, copy=False)
    result.attrs = frame.attrs
    return result


def _narrowed(cells: pd.Series) -> pd.Series:
    kind = pd.api.types.infer_dtype(cells)
    if kind == "mixed-integer-float" and any(map(is_long_integer, cells)):
        return cells
    complete = not cells.hasnans
    dtype = {
        "string": "str",
        "integer": np.int64 if complete else "Int64",
        "boolean": bool if complete else "boolean",
        "floating": np.float64,
        "mixed-integer-float": np.float64,
    }.get(kind)
    try:
        return cells.astype(dtype) if dtype else cells.infer_objects()
    except OverflowError:
        return cells
