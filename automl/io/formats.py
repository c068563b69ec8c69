"""Reads the formats that carry their own types: frames, Parquet, Excel, JSON, ARFF and SQL."""

import datetime
import json
import re
import zipfile
from collections.abc import Generator, Iterator, Mapping
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from automl.errors import DataError, SettingsError, did_you_mean, listing, require_extra
from automl.io.delimited import text_encoding
from automl.io.layout import HEAD_ROWS, find_layout, tidy, unique_names
from automl.io.limits import check_memory, check_shape
from automl.io.sources import describe_source, reason
from automl.schema.cells import MAX_EXACT, is_long_integer
from automl.schema.locale import add_hints, hints
from automl.settings import ReadOptions

Frames = Iterator[pd.DataFrame]

_FETCH_ROWS = 50_000

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ARFF_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)")
_ARFF_CELL = re.compile(rf"\s*({_QUOTED}|[^,]*?)\s*,")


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


def read_parquet(path: Path, name: str, options: ReadOptions, rows: int | None) -> Frames:
    import pyarrow.parquet as pq

    if path.is_dir():
        yield from _read_folder(path, name, rows)
        return
    with pq.ParquetFile(path, pre_buffer=False) as file:
        _check_size(file.metadata.num_rows, file.schema_arrow, name, rows)
        if rows is None or not file.metadata.num_rows:
            yield from_arrow(file.read())
        else:
            yield from (from_arrow(pa.table(batch)) for batch in file.iter_batches(rows))


def _read_folder(path: Path, name: str, rows: int | None) -> Frames:
    import pyarrow.dataset

    if not any(path.rglob("*.parquet")):
        raise DataError(f"{name} is a folder without Parquet files. Name one file.")
    dataset = pyarrow.dataset.dataset(path, partitioning="hive")
    # Left alone, Arrow takes the first file's columns and types for those of all.
    schemas = [dataset.schema, *(file.physical_schema for file in dataset.get_fragments())]
    types: dict[str, set[pa.DataType]] = {}
    for field in chain.from_iterable(schemas):
        types.setdefault(field.name, set()).add(field.type)

    def common_type(column: str, found: set[pa.DataType]) -> pa.DataType:
        """A type that holds the column's values in every file; failing any other, text."""
        if len(found) == 1:
            return found.pop()
        plain = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in found)
        try:
            each = [pa.schema({column: kind}) for kind in sorted(plain, key=str)]
            schema = pa.unify_schemas(each, promote_options="permissive")
            for _ in pyarrow.dataset.dataset(path, schema, partitioning="hive").to_batches():
                pass  # a long integer may not fit the float that Arrow chose
        except pa.ArrowException:
            return pa.large_string()
        return schema.types[0]

    schema = pa.schema({column: common_type(column, found) for column, found in types.items()})
    dataset = pyarrow.dataset.dataset(path, schema, partitioning="hive")
    _check_size(dataset.count_rows(), dataset.schema, name, rows)
    if rows is None:
        yield from_arrow(dataset.to_table())
    else:
        yield from (from_arrow(pa.table(batch)) for batch in dataset.to_batches(batch_size=rows))


def _check_size(count: int, schema: pa.Schema, name: str, rows: int | None) -> None:
    check_shape(count, len(schema), name)
    row_bytes = sum(t.bit_width / 8 if pa.types.is_primitive(t) else 8 for t in schema.types)
    check_memory(2 * row_bytes * min(count, rows or count), name)  # in Arrow, then in pandas


def read_feather(path: Path, name: str, options: ReadOptions, rows: int | None) -> Frames:
    with pa.OSFile(str(path)) as file:
        yield from_arrow(pa.ipc.open_file(file).read_all())


def read_workbook(path: Path, name: str, options: ReadOptions, rows: int | None) -> Frames:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_memory(2 * sum(member.file_size for member in archive.infolist()), name)
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    if options.sheet is not None and options.sheet not in book.sheet_names:
        hint = did_you_mean(options.sheet, book.sheet_names)
        raise DataError(f"{name} has no sheet {options.sheet!r}.{hint}")
    hidden = [s.name for s in book.sheets_metadata if s.visible != SheetVisibleEnum.Visible]
    visible = [sheet for sheet in book.sheet_names if sheet not in hidden]
    for sheet in [options.sheet] if options.sheet else visible:
        cells = book.get_sheet_by_name(sheet, load_merged_cells=False).to_python()
        if cells := [[_sheet_cell(cell) for cell in row] for row in cells]:
            break
    else:
        hint = f" To read a hidden sheet ({listing(hidden)}), pass --sheet." if hidden else ""
        raise DataError(f"{name} is empty.{hint}")
    layout = find_layout(cells[:HEAD_ROWS], options.header)
    body = pd.DataFrame(cells[layout.start :], columns=range(len(cells[0])), dtype=object)
    frame = narrowed(next(tidy([body], layout)))
    if options.sheet is None and (others := [s for s in visible if s != sheet]):
        note = f"Read sheet {sheet!r}. To read another ({listing(others)}), pass --sheet."
        add_hints(frame, notes=[*hints(frame)["notes"], note])
    yield frame


def _sheet_cell(cell: Any) -> Any:
    kind = type(cell)
    if kind is float:
        return int(cell) if cell.is_integer() and abs(cell) < MAX_EXACT else cell
    if kind is datetime.date:
        return datetime.datetime(cell.year, cell.month, cell.day)
    return None if cell == "" else cell


def read_json(path: Path, name: str, options: ReadOptions, rows: int | None) -> Frames:
    """JSON Lines, or one JSON array of objects."""
    encoding = text_encoding(path, name, options)

    def records() -> Iterator[dict[str, Any]]:
        with path.open(encoding=encoding) as file:
            is_array = file.read(1024).lstrip().startswith("[")
            file.seek(0)
            for number, line in enumerate([file.read()] if is_array else file, 1):
                try:
                    parsed = json.loads(line) if line.strip() else []
                except json.JSONDecodeError as error:
                    where = f"{name}, line {number + error.lineno - 1 if is_array else number:,}"
                    raise DataError(f"{where}: not valid JSON ({error.msg}).") from None
                for record in parsed if isinstance(parsed, list) else [parsed]:
                    if not isinstance(record, dict):
                        raise DataError(f"{name}, line {number:,}: each row must be a JSON object.")
                    yield record

    # A key may be absent from any row, so chunks need a first pass to agree on the columns.
    names = list({key: None for record in records() for key in record}) if rows else None
    stream = records()
    while block := list(islice(stream, rows)):
        yield narrowed(pd.DataFrame(block, columns=names, dtype=object))


def read_arff(path: Path, name: str, options: ReadOptions, rows: int | None) -> Frames:
    names, nominal, defaults, records = [], [], [], []
    with path.open(encoding=text_encoding(path, name, options)) as file:
        lines = ((n, text) for n, line in enumerate(file, 1) if (text := line.strip()))
        lines = ((n, text) for n, text in lines if not text.startswith("%"))
        for _, line in lines:
            if line.lower().startswith("@data"):
                break
            if attribute := _ARFF_ATTRIBUTE.match(line):
                names.append(_arff_cells(attribute[1])[0])
                nominal.append(attribute[2].startswith("{"))
                defaults.append(_arff_cells(attribute[2].strip("{}"))[0] if nominal[-1] else "0")
        for number, line in lines:
            record = _arff_sparse(line, defaults) if line[0] == "{" else _arff_cells(line)
            if len(record) != len(names):
                raise DataError(
                    f"{name}, line {number:,}: {len(record)} values for {len(names)} attributes."
                )
            records.append(record)
    frame = pd.DataFrame(records, columns=unique_names(names), dtype="str")
    frame = frame.astype(dict.fromkeys(frame.columns[nominal], "category"))
    add_hints(frame, separator=",", decimal=".")
    yield frame


def _arff_cells(line: str) -> list[str | None]:
    if "'" in line or '"' in line:
        cells = _ARFF_CELL.findall(line + ",")
    else:
        cells = [cell.strip() for cell in line.split(",")]
    return [
        None if c == "?" else re.sub(r"\\(.)", r"\1", c[1:-1]) if c.startswith(("'", '"')) else c
        for c in cells
    ]


def _arff_sparse(line: str, defaults: list[str | None]) -> list[str | None]:
    record = list(defaults)
    for index, cell in re.findall(rf"(\d+)\s+({_QUOTED}|[^,}}]+)", line):
        if int(index) >= len(record):
            return [*record, cell]
        record[int(index)] = _arff_cells(cell)[0]
    return record


def read_database(url: str, query: str | None, rows: int | None) -> Generator[pd.DataFrame]:
    name = describe_source(url)
    if not query:
        raise SettingsError(
            f'To read {name} as a database, pass --query "SELECT ...". '
            "Files are read from http, https, s3, gs and az URLs."
        )
    require_extra("sql", "Reading a database", "sqlalchemy")
    from sqlalchemy.exc import SQLAlchemyError

    try:
        if rows:
            yield from map(narrowed, _fetch(url, query, rows))
            return
        frames = []
        for frame in _fetch(url, query, _FETCH_ROWS):
            frames.append(narrowed(frame))
            check_memory(8 * frame.size * len(frames), name)
        if any(not frame.dtypes.equals(frames[0].dtypes) for frame in frames):
            yield narrowed(pd.concat([frame.astype(object) for frame in frames]))
        else:
            yield pd.concat(frames)
    except ImportError as error:
        raise SettingsError(f"Reading {name} needs its driver: pip install {error.name}") from None
    except (SQLAlchemyError, ValueError) as error:
        if isinstance(error, DataError):
            raise
        cause = getattr(error, "orig", None) or error
        raise DataError(f"Cannot read {name}: {reason(cause, url)}.") from None


def _fetch(url: str, query: str, rows: int) -> Iterator[pd.DataFrame]:
    import sqlalchemy

    address = sqlalchemy.make_url(url)
    if address.drivername in ("postgres", "postgresql"):
        # SQLAlchemy's own default is psycopg2 up to 2.0 and psycopg after, whichever is installed.
        driver = next(filter(find_spec, ("psycopg", "psycopg2")), "psycopg")
        address = address.set(drivername=f"postgresql+{driver}")
    is_sqlite = address.get_backend_name() == "sqlite"
    # SQLite would create a file that is not there.
    if is_sqlite and "uri" not in address.query and not Path(address.database or "").is_file():
        raise DataError(f"{describe_source(url)} does not exist.")
    engine = sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool)
    # The transaction is never committed. SQLite alone would run DROP outside of one.
    with engine.connect() as connection:
        if is_sqlite:
            connection.exec_driver_sql("PRAGMA query_only = ON")
        streaming = connection.execution_options(stream_results=True, no_parameters=True)
        result = streaming.exec_driver_sql(query)
        names = unique_names(result.keys())
        # The first block is yielded even if it is empty, for its columns.
        for block in chain([result.fetchmany(rows)], result.partitions(rows)):
            yield pd.DataFrame([tuple(row) for row in block], columns=names, dtype=object)
