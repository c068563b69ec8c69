"""Reads a table from wherever it is: a file, a URL, a database, a sample or memory."""

import csv
import os
import re
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from automl.errors import AutoMLError, DataError, SettingsError
from automl.io import formats
from automl.io.delimited import read_delimited
from automl.io.formats import from_arrow, from_columns, read_database
from automl.io.layout import unique_names
from automl.io.limits import check_memory, check_shape
from automl.io.sources import describe_source, is_database, local_file, reason
from automl.schema.locale import Locale, add_hints, hints
from automl.settings import ReadOptions

Reader = Callable[[Path, str, ReadOptions, int | None], Iterator[pd.DataFrame]]

CHUNK_ROWS = 100_000
# Content decides before the name does: downloads and standard input have no suffix to trust.
_BY_CONTENT: dict[bytes, Reader] = {
    rb"PAR1[^\w,;]": formats.read_parquet,
    rb"ARROW1\0": formats.read_feather,
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": formats.read_workbook,
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"': formats.read_json,
    rb"(?i)(\xef\xbb\xbf)?(\s*%[^\n]*\n)*+\s*@relation\s": formats.read_arff,
}
_BY_SUFFIX: dict[str, Reader] = {
    ".parquet": formats.read_parquet,
    ".arff": formats.read_arff,
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], formats.read_json),
}


def read_table(source: Any, options: ReadOptions | None = None) -> pd.DataFrame:
    """Read a whole table, with distinct column names and its cells as given.

    Parameters
    ----------
    source : path, URL, sample name or table in memory
        A file, a Parquet folder, a database URL, a data frame, an array or a list of dicts.
    options : ReadOptions, optional
        Overrides what is detected, such as the separator, the encoding or the sheet.

    Returns
    -------
    pandas.DataFrame
        The cells of a text file stay text; their types are inferred later.

    Examples
    --------
    >>> penguins = automl.read_table("penguins")
    """
    if not isinstance(source, str | os.PathLike):
        return _from_memory(source)
    [table] = _read(os.fspath(source), options or ReadOptions.of({}), None)
    return table.reset_index(drop=True)


def read_chunks(
    source: Any, options: ReadOptions | None = None, rows: int = CHUNK_ROWS
) -> Iterator[pd.DataFrame]:
    """The table in at least one chunk, each of at most `rows` rows and with the same columns."""
    if not isinstance(source, str | os.PathLike):
        yield from _chunks(_from_memory(source), rows)
        return
    done, shown = 0, None
    for frame in _read(os.fspath(source), options or ReadOptions.of({}), rows):
        if shown is None and "separator" in hints(frame):
            # A short last chunk may not show by itself how the file writes numbers and dates.
            locale = Locale(frame, options)
            shown = {"decimal": locale.decimal, "date_order": locale.date_order}
        add_hints(frame, **shown or {})
        frame.index = pd.RangeIndex(done, done + len(frame))
        done += len(frame)
        yield from _chunks(frame, rows)


def _chunks(frame: pd.DataFrame, rows: int) -> Iterator[pd.DataFrame]:
    for start in range(0, max(len(frame), 1), rows):
        chunk = frame.iloc[start : start + rows]
        if start:
            add_hints(chunk, notes=[])
        yield chunk


def _read(source: str, options: ReadOptions, rows: int | None) -> Iterator[pd.DataFrame]:
    name = describe_source(source)
    if is_database(source):
        frames = read_database(source, options.query, rows)
    else:
        frames = _read_file(source, name, options, rows)
    empty = True
    with closing(frames):  # or a traceback would keep the temporary copy alive
        for frame in frames:
            check_shape(len(frame), frame.shape[1], name)
            add_hints(frame, source=name)
            empty = False
            yield frame
    if empty:
        raise DataError(f"{name} is empty.")


def _read_file(
    source: str, name: str, options: ReadOptions, rows: int | None
) -> Generator[pd.DataFrame]:
    with local_file(source, in_memory=rows is None) as (path, suffix):
        try:
            reader = _reader(path, name, suffix)
            if rows is None and reader is not formats.read_parquet:
                check_memory(2 * path.stat().st_size, name)
            yield from reader(path, name, options, rows)
        except AutoMLError:
            raise
        except UnicodeError as error:
            encoding = getattr(error, "encoding", options.encoding)
            raise DataError(
                f"{name} is not {encoding} text throughout. Name its encoding with --encoding."
            ) from None
        except Exception as error:
            known = isinstance(error, OSError | pa.ArrowException | csv.Error | RecursionError)
            if not known and "calamine" not in type(error).__module__:
                raise
            raise DataError(f"Cannot read {name}: {reason(error, source)}.") from None


def _reader(path: Path, name: str, suffix: str) -> Reader:
    if path.is_dir():
        return formats.read_parquet
    with path.open("rb") as file:
        start = file.read(2**16)
    if not start:
        raise DataError(f"{name} is empty.")
    if start.startswith(b"SQLite format 3"):
        raise SettingsError(f'{name} is a database. Pass sqlite:///{name} --query "SELECT ...".')
    by_content = (reader for magic, reader in _BY_CONTENT.items() if re.match(magic, start))
    return next(by_content, _BY_SUFFIX.get(suffix, read_delimited))


def _from_memory(source: Any) -> pd.DataFrame:
    table = source if isinstance(source, pd.DataFrame) else _as_frame(source)
    names = table.columns.tolist()
    check_shape(len(table), len(names), "The table")
    if all(type(name) is str and name for name in names) and len(set(names)) == len(names):
        return table
    return table.set_axis(unique_names(names), axis=1)


def _as_frame(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.Series):
        return source.to_frame()
    if hasattr(source, "collect"):  # a lazy Polars frame
        source = source.collect()
    if hasattr(source, "__arrow_c_stream__"):
        return from_arrow(pa.table(source))
    try:
        if isinstance(source, Mapping):
            is_row = not any(pd.api.types.is_list_like(cell) for cell in source.values())
            return pd.DataFrame([source], dtype=object) if is_row else from_columns(source)
        if isinstance(source, list | tuple):
            if all(isinstance(row, Mapping) for row in source):
                return pd.DataFrame(list(source), dtype=object)
            source = np.array(source, object)
        if hasattr(source, "toarray"):  # a SciPy sparse matrix
            check_memory(8 * np.prod(source.shape, dtype=float), "The table")
            source = source.toarray()
        array = np.asarray(source)
    except ValueError as error:
        raise DataError(f"The data is not a table: {error}.") from error
    if array.dtype.names:
        return pd.DataFrame(array)
    if array.ndim != 2:
        raise DataError(
            "Give a table: a path or URL, a data frame, a list of dicts or an array with two "
            f"dimensions. Got a {type(source).__name__} with {array.ndim}."
        )
    return pd.DataFrame(array, columns=unique_names([""] * array.shape[1]), copy=False)
