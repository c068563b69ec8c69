"""Stores a table as Parquet so that it is typed and encoded exactly as before."""

import datetime
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from automl.data.cells import NUMBER_TYPES, is_long_integer, is_missing, is_text, plain
from automl.data.frames import from_arrow
from automl.data.style import add_hints, hints
from automl.errors import StorageError
from automl.files import atomic_path

_KEY = b"automl"
# A column of Python objects may mix types, so each cell is stored as text behind a letter.
_REVIVERS: dict[str, Callable[[str], Any]] = {
    "s": str,
    "b": lambda text: text == "True",
    "i": int,
    "f": float,
    "t": pd.Timestamp,
}


def write_snapshot(table: pd.DataFrame, path: Path) -> None:
    import pyarrow.parquet as pq

    arrays, tagged, categorical = {}, [], []
    for name, cells in table.items():
        if isinstance(cells.dtype, pd.CategoricalDtype):
            categorical.append(name)
        cells = plain(cells)
        if cells.dtype.kind in "fiubmM" or is_text(cells):
            arrays[name] = pa.array(cells)
        elif pd.api.types.infer_dtype(cells) == "string":
            arrays[name] = pa.array(cells, pa.large_string(), from_pandas=True)
        else:
            tagged.append(name)
            arrays[name] = pa.array(map(_tagged, cells), pa.large_string(), size=len(cells))
    about = {"tagged": tagged, "categorical": categorical, "hints": hints(table)}
    stored = pa.table(arrays, metadata={_KEY: json.dumps(about)})
    text = [field.name for field in stored.schema if pa.types.is_large_string(field.type)]
    with atomic_path(path) as partial:
        pq.write_table(stored, partial, use_dictionary=text, write_statistics=False)


def read_snapshot(path: Path) -> pd.DataFrame:
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            about = json.loads(file.schema_arrow.metadata[_KEY])
            table = from_arrow(file.read())
    except (OSError, pa.ArrowException, KeyError, TypeError) as error:
        raise StorageError(f"The data snapshot {path} is missing or damaged.") from error
    for name in about["tagged"]:
        cells = [_REVIVERS[c[0]](c[1:]) if isinstance(c, str) else None for c in table[name]]
        table[name] = pd.Series(cells, dtype=object)
    for name in about["categorical"]:
        table[name] = table[name].astype("category")
    add_hints(table, **about["hints"])
    return table


def _tagged(cell: Any) -> str | None:
    if is_missing(cell):
        return None
    if isinstance(cell, bool | np.bool_):
        return f"b{cell}"
    if isinstance(cell, int | np.integer) or is_long_integer(cell):
        return f"i{int(cell)}"
    if isinstance(cell, NUMBER_TYPES):
        return f"f{float(cell)!r}"
    return f"t{cell.isoformat()}" if isinstance(cell, datetime.datetime) else f"s{cell}"
