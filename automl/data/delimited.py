"""Reads CSV and its relatives, with every cell kept as the text that it was."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from automl.data.layout import HEAD_ROWS, Layout, find_layout, tidy
from automl.data.limits import MOST_ROW_BYTES, check_shape
from automl.data.style import add_hints, hints
from automl.errors import DataError, SettingsError
from automl.settings.reading import ReadOptions

_SEPARATORS = "\t;|,"  # on a tie the comma loses, since it may be a decimal mark
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
# Offered every encoding, the detector reads a lone "é" as Cyrillic or Chinese.
_ENCODINGS = {
    rb"\0[^\0]?\0|^\xff\xfe|^\xfe\xff": ["utf_16", "utf_32", "utf_16_le"],
    rb"[\x80-\xff]{4}": ["utf_8", "cp1252", "cp1251", "cp932", "gb18030"],
    rb"": ["utf_8", "cp1252"],
}
_BLOCK_BYTES = 2**22
_SAMPLE_BYTES = 2**16


@dataclass(frozen=True)
class _Sheet:
    path: Path
    name: str
    encoding: str
    separator: str
    padded: bool  # spaces follow a separator, before a quote or to line up columns
    layout: Layout
    skipped_lines: int
    width: int


def text_encoding(path: Path, name: str, options: ReadOptions) -> str:
    encoding = options.encoding
    if encoding is None and (sample := _telling_bytes(path)):
        from charset_normalizer import from_bytes

        likely = next(names for sign, names in _ENCODINGS.items() if re.search(sign, sample))
        fits = from_bytes(sample, cp_isolation=likely, threshold=100, preemptive_behaviour=False)
        if not fits:
            raise DataError(f"{name} is not a table in a known text encoding. Try --encoding.")
        encoding = min(fits, key=lambda fit: "utf_8" not in fit.could_be_from_charset).encoding
    try:
        encoding = codecs.lookup(encoding or "utf-8").name
    except LookupError:
        raise SettingsError(f"--encoding {encoding!r} is unknown. Try utf-8 or cp1252.") from None
    return "utf-8-sig" if encoding == "utf-8" else encoding


def _telling_bytes(path: Path) -> bytes:
    """The first lines that are not plain ASCII, however far into the file they are."""
    with path.open("rb") as file:
        if b"\0" in (start := file.read(_SAMPLE_BYTES)):
            return start
        file.seek(0)
        for block in _blocks(file):
            if not block.isascii():
                file.seek(file.tell() - len(block))
                more = file.read(_BLOCK_BYTES) + file.readline(MOST_ROW_BYTES)
                lines = (line for line in more.splitlines() if not line.isascii())
                return b"\n".join(islice(lines, 500))
    return b""


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_SAMPLE_BYTES), b"")


def read_delimited(
    path: Path, name: str, options: ReadOptions, rows: int | None
) -> Iterator[pd.DataFrame]:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_ROW_BYTES))
    sheet = _inspect(path, name, options)
    notes: list[str] = []
    for frame in tidy(_frames(sheet, rows, notes), sheet.layout):
        add_hints(frame, separator=sheet.separator, notes=hints(frame)["notes"] + notes)
        notes.clear()
        yield frame


def _inspect(path: Path, name: str, options: ReadOptions) -> _Sheet:
    encoding = text_encoding(path, name, options)
    with path.open(encoding=encoding, newline="") as file:
        lines = list(islice(iter(lambda: file.readline(MOST_ROW_BYTES), ""), 2 * HEAD_ROWS))
    head = "".join(lines)
    if not re.search(r"[^\s,;]", head):
        raise DataError(f"{name} is empty.")
    if max(map(len, lines)) >= MOST_ROW_BYTES:
        raise DataError(f"{name} has a line of over {MOST_ROW_BYTES >> 20} MiB, the limit.")
    if "\0" in head or re.match(r"(?i)\s*<(!doctype|html|\?xml)", head):
        raise DataError(f"{name} is not a table: it holds NUL bytes or is a web page.")
    declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0])  # Excel's own hint
    if declared:
        lines[0] = "\n"
    separator = options.separator or (declared[1] if declared else _separator(lines))
    separator = _SEPARATOR_NAMES.get(separator, separator)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise SettingsError(f"--separator must be one character, or tab; got {separator!r}.")
    padded = separator == " " or f'{separator} "' in head
    reader = _records(lines, separator, padded)
    records, ends = [], [0]
    for record in islice(reader, HEAD_ROWS):
        records.append(record)
        ends.append(reader.line_num)
    check_shape(0, max(map(len, records)), name)
    layout = find_layout(records, options.header)
    width = len(layout.header) if layout.header else max(map(len, records[layout.start :]))
    return _Sheet(path, name, encoding, separator, padded, layout, ends[layout.start], width)


def _records(lines: Any, separator: str, padded: bool, strict: bool = False) -> Any:
    if separator == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict)


def _separator(lines: list[str]) -> str:
    """The candidate that cuts most lines into the same number of fields.

    csv.Sniffer is misled by title rows and decimal commas, which this has to see past.
    """

    @cache
    def agreement(separator: str) -> float:
        if not any(separator in line for line in lines):
            return 0
        widths = Counter(len(record) for record in _records(lines, separator, True) if record)
        several = [count for width, count in widths.items() if width > 1]
        if sum(several) <= widths.total() / 2:
            return 0
        return (max(several) + sum(several)) / widths.total()

    best = max(_SEPARATORS, key=agreement)
    if agreement(best):
        # "1,5" under a single name is one column with decimal commas.
        lone = best not in lines[0] and all(re.fullmatch(r"-?\d+(,\d+)?\s*", x) for x in lines[1:])
        return ";" if lone else best
    spaced = all(re.match(r"\s*$|.*(^|\s)[-.\d]+\s+[-.\d]+(\s|$)", x[:200]) for x in lines[1:])
    return " " if spaced and lines[1:] and agreement(" ") == 2 else ","


def _frames(sheet: _Sheet, rows: int | None, notes: list[str]) -> Iterator[pd.DataFrame]:
    """Frames of at least `rows` rows, with numbered columns."""
    schema = pa.schema([(str(j), pa.large_string()) for j in range(sheet.width)])
    pending: list[pa.RecordBatch] = []

    def flush() -> pd.DataFrame:
        columns = pa.Table.from_batches(pending, schema).columns
        pending.clear()
        arrays = {j: pd.array(column, dtype="str") for j, column in enumerate(columns)}
        return pd.DataFrame(arrays, copy=False)

    for batch in _batches(sheet, schema, rows is None, notes):
        if rows and sum(map(len, pending)) >= rows:
            yield flush()
        pending.append(batch)
    yield flush()


def _batches(
    sheet: _Sheet, schema: pa.Schema, at_once: bool, notes: list[str]
) -> Iterator[pa.RecordBatch]:
    """Arrow reads regular rows fast. From the first irregular block on, the csv module does."""
    done = 0
    if not sheet.padded:
        try:
            for batch in _regular_batches(sheet, schema, at_once):
                # A quote that never closes swallows the following lines into the last cell.
                if len(batch) and re.search("[\r\n]", batch[-1][-1].as_py() or ""):
                    break
                done += len(batch)
                yield batch
            else:
                return
        except pa.ArrowInvalid:
            pass
    records = islice(_fitted_records(sheet, notes), done, None)
    while block := list(islice(records, 20_000)):
        columns = zip(*block, strict=True)
        yield pa.record_batch([[cell or None for cell in cells] for cells in columns], schema)


def _regular_batches(sheet: _Sheet, schema: pa.Schema, at_once: bool) -> Iterator[pa.RecordBatch]:
    with sheet.path.open("rb") as raw:  # without quotes, Arrow can cut the file up faster
        quoted = not at_once or any(b'"' in block for block in _blocks(raw))
    settings = {
        "read_options": pa.csv.ReadOptions(
            column_names=schema.names,
            skip_rows=sheet.skipped_lines,
            encoding=sheet.encoding.removesuffix("-sig"),
            block_size=_BLOCK_BYTES,
        ),
        "parse_options": pa.csv.ParseOptions(delimiter=sheet.separator, newlines_in_values=quoted),
        "convert_options": pa.csv.ConvertOptions(
            column_types=schema, null_values=[""], strings_can_be_null=True
        ),
    }
    with pa.OSFile(str(sheet.path)) as file:
        if at_once:
            yield from pa.csv.read_csv(file, **settings).to_batches()
        else:
            yield from pa.csv.open_csv(file, **settings)


def _fitted_records(sheet: _Sheet, notes: list[str]) -> Iterator[list[str]]:
    """Records made as wide as the table. Only empty cells may be cut off."""
    with sheet.path.open(encoding=sheet.encoding, newline="") as file:
        lines = _Lines(file, sheet.skipped_lines)
        reader = _records(lines, sheet.separator, sheet.padded)
        line, noted = sheet.skipped_lines + 1, False
        for record in reader:
            if lines.exhausted:
                raise DataError(f"{sheet.name}, line {line:,}: a quote opens and never closes.")
            if any(cell.strip() for cell in record[sheet.width :]):
                raise DataError(
                    f"{sheet.name}, line {line:,}: {len(record)} fields where the table has "
                    f"{sheet.width}. Quote cells with {sheet.separator!r}, or pass --separator."
                )
            if 1 < len(record) < sheet.width and not noted:
                noted = True
                notes.append(
                    f"Line {line:,} has {len(record)} of {sheet.width} fields. In such lines the "
                    "last columns count as missing; check that the file is complete."
                )
            if record:
                yield (record + [""] * sheet.width)[: sheet.width]
            line = sheet.skipped_lines + reader.line_num + 1


class _Lines:
    """Lines that remember whether the reader asked for one past the end, as inside a quote."""

    def __init__(self, file: io.TextIOBase, skipped: int) -> None:
        self._lines = islice(file, skipped, None)
        self.exhausted = False

    def __iter__(self) -> Iterator[str]:
        yield from self._lines
        self.exhausted = True
