"""Reads CSV and its relatives, with every cell kept as the text that it was."""

import codecs
import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from automl.errors import DataError, SettingsError
from automl.io.layout import HEAD_ROWS, Layout, find_layout, tidy
from automl.io.limits import MAX_ROW_BYTES, check_shape
from automl.schema.cells import matches
from automl.schema.locale import add_hints, hints
from automl.settings import ReadOptions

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
_LOOKAHEAD_LINES = 200


@dataclass(frozen=True)
class _Sheet:
    """A text file's dialect, and where its table starts."""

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
                more = file.read(_BLOCK_BYTES) + file.readline(MAX_ROW_BYTES)
                lines = (line for line in more.splitlines() if not line.isascii())
                return b"\n".join(islice(lines, 500))
    return b""


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_SAMPLE_BYTES), b"")


def read_delimited(
    path: Path, name: str, options: ReadOptions, rows: int | None
) -> Iterator[pd.DataFrame]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    sheet = _inspect(path, name, options)
    notes: list[str] = []
    for frame in tidy(_frames(sheet, rows, notes), sheet.layout):
        add_hints(frame, separator=sheet.separator, notes=hints(frame)["notes"] + notes)
        notes.clear()
        yield frame


def _inspect(path: Path, name: str, options: ReadOptions) -> _Sheet:
    encoding = text_encoding(path, name, options)
    with path.open(encoding=encoding, newline="") as file:
        lines = list(islice(iter(lambda: file.readline(MAX_ROW_BYTES), ""), 2 * HEAD_ROWS))
    head = "".join(lines)
    if not re.search(r"[^\s,;]", head):
        raise DataError(f"{name} is empty.")
    if max(map(len, lines)) >= MAX_ROW_BYTES:
        raise DataError(f"{name} has a line of over {MAX_ROW_BYTES >> 20} MiB, the limit.")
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

    def lay_out(width: int, guess: Layout | None) -> tuple[Layout, list[list[str]], list[int]]:
        reader, records, ends = _Reader(lines, separator, padded, width, guess), [], [0]
        for record in islice(reader, HEAD_ROWS):
            records.append(record)
            ends.append(reader.lines_read)
        check_shape(0, max(map(len, records)), name)
        return find_layout(records, options.header), records, ends

    layout, records, ends = lay_out(0, None)  # no line has this width, so no quote is stray
    if ends[-1] > len(records):
        widths = Counter(len(_split(line, separator, padded)) for line in lines if line.strip())
        layout, records, ends = lay_out(widths.most_common(1)[0][0], layout)
    width = len(layout.header) if layout.header else max(map(len, records[layout.start :]))
    return _Sheet(path, name, encoding, separator, padded, layout, ends[layout.start], width)


def _records(lines: Any, separator: str, padded: bool, strict: bool = False) -> Any:
    if separator == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict)


def _split(line: str, separator: str, padded: bool) -> list[str]:
    """The cells of one line, in which a quote that does not enclose a cell is text."""
    line, mark = line.strip() if separator == " " else line.rstrip("\r\n"), re.escape(separator)
    if '"' not in line and not padded:
        return line.split(separator)
    cell = rf'{" *" * padded}(?:"((?:[^"]|"")*+)"|([^{mark}]*)){mark}'
    return [
        quoted.replace('""', '"') or bare for quoted, bare in re.findall(cell, line + separator)
    ]


@dataclass
class _Reader:
    """A csv.reader that keeps the rows after a stray quote, which would all become one cell."""

    lines: Iterable[str]
    separator: str
    padded: bool
    width: int
    layout: Layout | None = None
    lines_read: int = 0
    first_stray: int = 0  # a line number
    first_doubt: int = 0  # the same for a quote that was taken as one, and may be stray
    unclosed: bool = False  # whether the lines ended inside a quote

    def __iter__(self) -> Iterator[list[str]]:
        rest, again, taken = iter(self.lines), deque[str](), list[str]()

        def feed() -> Iterator[str]:
            while line := again.popleft() if again else next(rest, ""):
                taken.append(line)
                yield line
                if len(taken) == _LOOKAHEAD_LINES and self._is_stray(taken):
                    return
            self.unclosed = bool(taken)

        reader = _records(feed(), self.separator, self.padded)
        while (record := next(reader, None)) is not None:
            if (len(taken) > 1 or self.unclosed) and self._is_stray(taken):
                record = _split(taken[0], self.separator, self.padded)
                again.extendleft(taken[:0:-1])
                del taken[1:]
                self.first_stray, self.unclosed = self.first_stray or self.lines_read + 1, False
                reader = _records(feed(), self.separator, self.padded)
            elif not self.first_doubt and (len(taken) > 1 or len(record) < self.width):
                self.first_doubt = (self.lines_read + 1) * self._is_doubtful(taken, record)
            self.lines_read += len(taken)
            taken.clear()
            yield record

    def share_of_rows(self, lines: list[str]) -> float:
        """The share of the first lines that are rows on their own; 0 if the very first is not."""
        fits = []
        for line in filter(str.strip, lines[:_LOOKAHEAD_LINES]):
            row = _split(line, self.separator, self.padded)
            fits.append(len(row) == self.width and (not self.layout or self.layout.fits(row)))
            if not fits[0]:
                break
        return sum(fits) / max(len(fits), 1)

    def _is_stray(self, lines: list[str]) -> bool:
        """Whether the lines that a quote has joined are rows, and not the lines of one cell."""
        if 0 < self._unspaced("".join(lines)) == self.width - 1 and not self.unclosed:
            return False  # the usual case: one row's separators, and punctuation
        if (share := self.share_of_rows(lines)) <= 0.5:
            return False
        # A quote still open is closed here, so that only a misplaced one fails.
        closing = ['"'] if self.unclosed or len(lines) == _LOOKAHEAD_LINES else []
        if (record := self._strictly(lines + closing)) is None or (
            self.unclosed and self.first_stray
        ):
            return True
        if share < 0.9 or self.width == 1:
            return False
        if self.padded or self.unclosed:
            return len(lines) > 2 + 3 * self.padded
        # This is valid CSV, so it takes separators that are not spaced as punctuation is.
        joined = " ".join(cell for cell in record if re.search("[\r\n]", cell))
        tight = re.findall(rf"(?<=\S){re.escape(self.separator)}(?=[\w.+-])", joined)
        return len(tight) >= max(len(lines) / 2, 1 + (self.separator == ","))

    def _is_doubtful(self, lines: list[str], record: list[str]) -> bool:
        """Whether quotes may have joined cells or rows, where it is too unsure to part them."""
        if len(record) < self.width and any(map(self._unspaced, record)):
            return True
        if len(lines) > 1 and self._strictly(lines) is None:
            return True
        breaks = ((cell, len(re.findall("[\r\n]+", cell))) for cell in record)
        return any(0 < n * (self.width - 1) <= self._unspaced(cell) for cell, n in breaks)

    def _unspaced(self, text: str) -> int:
        """How many separators are not followed by a space, as punctuation is."""
        return text.count(self.separator) - text.count(f"{self.separator} ")

    def _strictly(self, lines: list[str]) -> list[str] | None:
        """The first record, or None if it is not valid CSV."""
        try:
            return next(_records(lines, self.separator, self.padded, strict=True))
        except csv.Error:
            return None


def _separator(lines: list[str]) -> str:
    """The candidate that cuts most lines into the same number of fields.

    csv.Sniffer is misled by title rows and decimal commas, which this has to see past.
    """

    @cache
    def agreement(separator: str) -> float:
        if not any(separator in line for line in lines):
            return 0
        records = list(_records(lines, separator, True))
        if len(records) == len(lines):
            return score(records)
        # A stray quote may have joined the lines.
        return max(score(records), score(_split(x, separator, True) for x in lines if x.strip()))

    def score(records: Iterable[list[str]]) -> float:
        widths = Counter(len(record) for record in records if record)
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
            batches: Iterator[Any] = chain(_regular_batches(sheet, schema, at_once), [None])
            for batch, later in pairwise(batches):
                if _may_hide_rows(batch, sheet) or (later is None and _ends_open(batch, sheet)):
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


def _ends_open(batch: pa.RecordBatch, sheet: _Sheet) -> bool:
    """Whether a quote that never closes may have swallowed the last lines into the last cell."""
    if not len(batch) or not re.search("[\r\n]", cell := batch[-1][-1].as_py() or ""):
        return False
    with sheet.path.open("rb") as file:
        file.seek(max(sheet.path.stat().st_size - 16, 0))
        return cell.isspace() or not re.search(rb'[^"]"\s*$', file.read())


def _may_hide_rows(batch: pa.RecordBatch, sheet: _Sheet) -> bool:
    """Whether a stray quote may have swallowed rows into a cell."""
    reader = _Reader([], sheet.separator, sheet.padded, sheet.width, sheet.layout)
    mark = rf"\x{ord(sheet.separator):02x}"
    text = rf"[^{mark}\r\n]*"
    value = rf"(?: *[^{mark}\s]* *|{text}\d{text})"
    measured = set(sheet.layout.measured)
    fields = [value if j in measured else text for j in range(sheet.width)]
    for j, cells in enumerate(batch.columns):
        # Searching the raw bytes for line ends is many times faster than searching cell by cell.
        if np.frombuffer(cells.buffers()[2] or b"", np.uint8).min(initial=255) > ord("\r"):
            continue
        if 0 < j == sheet.width - 1 and b'"' in bytes(batch[0].buffers()[2] or b""):
            # A stray quote here ends at the opening quote of the next row's cell of several lines,
            # whose closing quote is then left over.
            left_over = matches(batch[0][1:], r'^[^"\r\n]*(""[^"\r\n]*)*"$')
            if matches(cells[:-1].filter(left_over), r"[\r\n]").any():
                return True
        if not (batch[-1][0].as_py() or "").startswith(" "):  # then ", " is only punctuation
            cells = cells.filter(matches(cells, f"{mark}([^ ]|$)"))
        # The end of a row, and then the start of one or, a few lines on at most, a whole one.
        end, start, whole = (mark.join(part) for part in (fields[j:], fields[: j + 1], fields))
        shape = rf"^{end}[\r\n]+(?:{start}$|(?:[^\r\n]+[\r\n]+){{0,2}}{whole}[\r\n])"
        suspects = cells.filter(matches(cells, shape if sheet.width < 100 else r"[\r\n]"))
        before, after = sheet.separator * j, sheet.separator * (sheet.width - 1 - j)
        for cell in suspects.to_pylist():
            if reader.share_of_rows(re.split("[\r\n]+", before + cell + after)) > 0.5:
                return True
    return False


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
        lines = islice(file, sheet.skipped_lines, None)
        reader = _Reader(lines, sheet.separator, sheet.padded, sheet.width, sheet.layout)
        line, noted = sheet.skipped_lines + 1, False
        for record in reader:
            if reader.unclosed:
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
            if reader.first_stray == line - sheet.skipped_lines:
                notes.append(f"Line {line:,} has a stray quote. Such quotes are read as text.")
            if reader.first_doubt == line - sheet.skipped_lines:
                notes.append(
                    f"Line {line:,} may have a stray quote that joins cells or rows. Check it, "
                    "and the quotes after it."
                )
            if record:
                yield (record + [""] * sheet.width)[: sheet.width]
            line = sheet.skipped_lines + reader.lines_read + 1
