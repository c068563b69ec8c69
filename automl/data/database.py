"""Reads the result of a SQL query."""

from collections.abc import Generator, Iterator
from importlib.util import find_spec
from pathlib import Path

import pandas as pd

from automl.data.frames import from_rows, narrowed
from automl.data.layout import unique_names
from automl.data.limits import check_memory
from automl.data.sources import describe_source, reason
from automl.errors import DataError, SettingsError, require_extra

_FETCH_ROWS = 50_000


def read_database(
    url: str, query: str | None, rows: int | None
) -> Generator[pd.DataFrame, None, None]:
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
        yield from_rows([tuple(row) for row in result.fetchmany(rows)], names)
        for block in result.partitions(rows):
            yield from_rows([tuple(row) for row in block], names)
