"""Writes tables, and refuses an output that would replace an input or a run's own file."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from automl.errors import SettingsError, StorageError, listing
from automl.files import atomic_path, is_stream, real_path, writing
from automl.io.sources import describe_source, samples
from automl.schema.cells import across_columns, arrow_text, is_missing, is_text, matches, plain

Writer = Callable[[Iterable[pd.DataFrame], IO[bytes]], None]

_FORMULA = r"^\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|^[\t\r]"
_NUMBER = r"^ *[+-](?:\p{Sc}?[\d.,' \x{A0}\x{202F}]*(?:[eE][+-]?\d+)? ?[%\p{Sc}]?|inf|-)$"
_TEXT = pa.large_string()
# By name, since a running sweep has not written all of them yet.
_RUN_FILES = {
    *("run.json", "plan.zip", "data.parquet", "test.parquet", "guardrails.json", "journal.jsonl"),
    *("trials", "model.automl", "leaderboard.csv", "out_of_fold.csv", "report.html"),
    *(".lock", ".starting"),
}


def write_table(frames: Iterable[pd.DataFrame], out: Path | None, parents: bool = True) -> None:
    """Write to `out` in the format of its suffix, all or nothing; None is CSV on stdout."""
    if out is None:
        sys.stdout.flush()
        _write_delimited(frames, sys.stdout.buffer, ",")
        sys.stdout.buffer.flush()
        return
    compressed = out.suffix.lower() == ".gz"
    suffix = (out.with_suffix("") if compressed else out).suffix.lower()
    if suffix not in _WRITERS:
        raise SettingsError(
            f"Cannot write {out}: end its name in {listing(filter(None, _WRITERS))}."
        )
    with (
        writing(out),
        # Appending leaves alone what the shell has redirected /dev/stdout to.
        nullcontext(out) if is_stream(out) else atomic_path(out, parents) as path,
        path.open("ab") as file,
        pa.CompressedOutputStream(file, "gzip") if compressed else nullcontext(file) as stream,
    ):
        _WRITERS[suffix](frames, stream)


def _write_delimited(frames: Iterable[pd.DataFrame], stream: IO[bytes], separator: str) -> None:
    def write(columns: list[pa.Array]) -> None:
        blank = '""' if len(columns) == 1 else ""  # or the row would be an empty line
        cells = [column.fill_null(blank) for column in columns]
        lines = pc.binary_join_element_wise(*cells, pa.scalar(separator, _TEXT))
        stream.write(_joined(lines, "\n")[0].as_buffer())
        stream.write(b"\n" if len(lines) else b"")

    for index, frame in enumerate(frames):
        if index == 0:
            names = _safe(pa.array(map(str, frame.columns), _TEXT), separator)
            write([names[j : j + 1] for j in range(len(names))])
        columns = [plain(cells) for _, cells in frame.items()]
        write(list(across_columns(partial(_csv_cells, separator=separator), len(frame), columns)))


def _joined(text: pa.Array, separator: str) -> pa.Array:
    """All the cells as one."""
    whole = pa.LargeListArray.from_arrays([0, len(text)], text)
    return pc.binary_join(whole, pa.scalar(separator, _TEXT))


def _csv_cells(cells: pd.Series, separator: str) -> pa.Array:
    if cells.dtype.kind in "fiu":
        return pa.array(cells).cast(_TEXT)
    return _safe(_as_text(cells), separator)


def _as_text(cells: pd.Series) -> pa.Array:
    if cells.dtype == object:  # astype would try to decode bytes
        cells = cells.map(str, na_action="ignore")
    return arrow_text(cells if is_text(cells) else cells.astype("str")).combine_chunks()


def _safe(text: pa.Array, separator: str) -> pa.Array:
    """Formulas defused with an apostrophe, and quotes where they are needed."""
    # A spreadsheet in another locale would start a new cell at a bare semicolon or tab.
    needs_quotes = f'["\r\n;\t{separator}]'
    # Most columns need neither, which one pass over all their text shows.
    anywhere = _FORMULA.replace("^", r"(?:^|\x00)") + "|" + needs_quotes
    if not matches(_joined(text.drop_null(), "\0"), anywhere)[0]:
        return text
    formulas = matches(text, _FORMULA)
    if formulas.any():
        formulas &= ~matches(text, _NUMBER)
        text = pc.if_else(formulas, pc.utf8_replace_slice(text, 0, 0, "'"), text)
    special = matches(text, needs_quotes)
    if special.any():
        quote, nothing = pa.scalar('"', _TEXT), pa.scalar("", _TEXT)
        doubled = pc.replace_substring(text, '"', '""')
        text = pc.if_else(
            special, pc.binary_join_element_wise(quote, doubled, quote, nothing), text
        )
    return text


def _write_parquet(frames: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    import pyarrow.parquet as pq

    writer = None
    try:
        for frame in frames:
            table = pa.table({str(name): _arrow_cells(cells) for name, cells in frame.items()})
            writer = writer or pq.ParquetWriter(stream, table.schema)
            try:
                table = table.cast(writer.schema)
            except pa.ArrowException as error:
                raise StorageError(
                    f"A column changes type partway, which Parquet cannot hold: {error}. "
                    "Write CSV or JSON Lines instead."
                ) from error
            writer.write_table(table)
    finally:
        if writer:
            writer.close()


def _arrow_cells(cells: pd.Series) -> pa.Array:
    try:
        array = pa.array(plain(cells))
    except pa.ArrowException, OverflowError:  # cells of several types
        return _as_text(cells)
    return array.cast(_TEXT) if pa.types.is_null(array.type) else array


def _write_json_lines(frames: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    # DataFrame.to_json would round floats to at most 15 digits.
    encode = json.JSONEncoder(ensure_ascii=False, default=_json_cell).encode
    for frame in frames:
        names = list(map(str, frame.columns))
        for_json = ([_finite(cell) for cell in row] for row in frame.to_numpy(object).tolist())
        lines = [encode(dict(zip(names, row, strict=True))) for row in for_json]
        stream.write("\n".join([*lines, ""]).encode())


def _finite(cell: Any) -> Any:
    return None if is_missing(cell) or (isinstance(cell, float) and np.isinf(cell)) else cell


def _json_cell(cell: Any) -> Any:
    if isinstance(cell, np.generic | np.ndarray):
        return cell.tolist()
    return cell.isoformat() if hasattr(cell, "isoformat") else str(cell)


_WRITERS: dict[str, Writer] = {
    **dict.fromkeys(["", ".csv", ".txt"], partial(_write_delimited, separator=",")),
    ".tsv": partial(_write_delimited, separator="\t"),
    ".parquet": _write_parquet,
    **dict.fromkeys([".jsonl", ".ndjson"], _write_json_lines),
}


def check_output(
    out: Path | None, *inputs: Any, kind: Literal["model", "table", "page", "folder"] = "model"
) -> None:
    """Refuse an `out` that would damage a run, or any of the command's `inputs`."""
    if out is None:
        return
    if re.match(r"[A-Za-z][\w+.-]+:/", out.as_posix()):
        raise SettingsError("--out is a URL. Give it a path on this machine.")
    if kind == "page" and out.suffix.lower() not in (".html", ".htm"):
        raise SettingsError(f"--out names the page to write, so it must end in .html; got {out}.")
    with writing(out):
        # Both where a link stands and where it leads.
        for path in (Path(os.path.normpath(out.absolute())), real_path(out)):
            if any(p.name.lower() in _RUN_FILES and _is_run(p.parent) for p in _upwards(path)):
                raise StorageError(
                    f"{out} belongs to a run, which is never overwritten. Choose another --out."
                )
        if kind != "folder" and (out.is_dir() or (kind != "table" and is_stream(out))):
            raise StorageError(f"{out} is not a file. Give --out a file's name.")
        for source in inputs:
            if (local := _local_path(source)) is not None and _overlaps(real_path(out), local):
                raise StorageError(
                    f"Writing {out} would change an input, {describe_source(source)}. "
                    "Choose another --out."
                )


def _is_run(folder: Path) -> bool:
    begun = (folder / "journal.jsonl").exists() or (folder / "trials").exists()
    return (begun and (folder / "run.json").exists()) or (folder / ".starting").exists()


def _local_path(source: Any) -> Path | int | None:
    """What a source names on this machine; for standard input, its file descriptor."""
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if url := re.match(r"file://(.*)|[\w+]+:///(?:file:)?([^?]*)", text):  # or SQLite's
        text = unquote(url[1] or url[2] or "")
    # A notebook's standard input has no descriptor, and a URL can be too long for a path.
    with suppress(OSError, RuntimeError):
        if text == "-":
            return sys.stdin.fileno()
        path = Path(text).expanduser()
        path = path if path.is_file() else samples().get(text, path)
        return real_path(path) if text and path.exists() else None
    return None


def _overlaps(out: Path, source: Path | int) -> bool:
    """Whether `out` is the source, holds it, lies in it, or is linked to one of its files."""
    if isinstance(source, int):
        return _same(out, source)
    if not source.is_dir():
        return any(_same(out, path) for path in _upwards(source))
    if _is_run(source):
        return any(_same(out, source / name) for name in _RUN_FILES)
    inside = any(_same(path, source) for path in _upwards(out))
    return inside or (out.is_file() and any(_same(out, file) for file in source.rglob("*")))


def _upwards(path: Path) -> list[Path]:
    return [path, *path.parents]


def _same(path: Path, other: Path | int) -> bool:
    """A terminal can be both input and output."""
    with suppress(OSError):
        return os.path.samefile(path, other) and not path.is_char_device()  # noqa: PTH121
    return False
