"""Finds the table inside a sheet: its header, and the titles, notes and blanks around it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from automl.schema.cells import (
    CENSORED,
    LOGICAL_WORDS,
    MISSING_WORDS,
    arrow_text,
    canonical,
    is_missing,
    is_text,
    matches,
)
from automl.schema.dates import DATE_SHAPE
from automl.schema.locale import add_hints

HEAD_ROWS = 200
_MAX_TITLE_ROWS = 50
_MAX_NOTE_ROWS = 30
_INSPECTED_COLUMNS = 100  # at each end
_IS_NUMBER = re.compile(r"[-+($€£¥\u2212 ]*[.,]?\d[\d.,:' \u00a0\u202f]*(?:[eE][-+]?\d+)?[%$€£) ]*")
_IS_CENSORED = re.compile(CENSORED + _IS_NUMBER.pattern)
_IS_DATE = re.compile(DATE_SHAPE)
_IS_REMARK = re.compile(r"\S \S+ \S|: |^#|^\W{3,}$")
_IS_TOTAL = re.compile(r"(?i)(?:grand )?totals?:?|sum|summe|gesamt")

Row = Sequence[Any]


@dataclass(frozen=True)
class Layout:
    """Where a sheet's table starts, and what its rows are like."""

    start: int  # the first row of data
    header: list[str] | None
    measured: list[int]  # the columns that hold numbers or dates
    filled: float  # how many cells a usual row fills
    titles: int  # rows with text above the table

    def fits(self, row: Row) -> bool:
        """Whether a row has no words where the table has numbers or dates."""
        return all(_kind(row[j].strip('"')) != "word" for j in self.measured if j < len(row))


def unique_names(names: Iterable[Any]) -> list[str]:
    """Names as text. A blank one is col<position>, and a repeated one gets _2, _3 and so on."""
    given = [str(name) for name in names]
    taken, seen, unique = set(given), set(), []
    for position, name in enumerate(given, 1):
        base, number = name or f"col{position}", 1
        candidate = base
        while candidate in seen or (candidate != name and candidate in taken):
            number += 1
            candidate = f"{base}_{number}"
        seen.add(candidate)
        unique.append(candidate)
    return unique


def find_layout(rows: Sequence[Row], header: bool | None) -> Layout:
    """Lay out a sheet from its first rows, of which at least one has content."""
    kinds = {i: _kinds(row) for i, row in enumerate(rows)}
    kinds = {i: cells for i, cells in kinds.items() if cells}
    body = list(kinds.values())[len(kinds) // 4 or len(kinds) > 1 :]
    filled = median(map(len, body))
    values = Counter(j for cells in body for j, kind in cells.items() if kind == "value")
    words = Counter(j for cells in body for j, kind in cells.items() if kind == "word")
    measured = [j for j in values if values[j] > 2 * words[j]]
    full = [i for i, cells in kinds.items() if len(cells) > filled / 2]

    def is_data(i: int) -> bool:
        found = [kinds[i].get(j) for j in measured]
        # "Exported, 2024-05-01" is no data if a wider row of nothing but words comes after it.
        later = (kinds.get(k, {}) for k in range(i + 1, i + 10))
        headed = any(len(c) > len(kinds[i]) and set(c.values()) == {"word"} for c in later)
        return "value" in found and "word" not in found and not headed

    first_data = next((i for i in full if is_data(i)), _MAX_TITLE_ROWS + 1)
    above = [i for i in full if i < first_data]
    if first_data > _MAX_TITLE_ROWS:  # all words: only a blank row can set a wide title apart
        above = full[:1] if full[0] + 1 in kinds else full[:2]
    top = _likeliest_header(above, kinds) if above else full[0]
    if header is None:
        if measured and not above:
            header = _counts_up(rows[top])
        else:
            header = bool(measured) or not _recurs(rows[top], rows[top + 1 :])
    if not header:
        # Without a header to start from, only a lone phrase is sure to be a title.
        top = next(i for i, cells in kinds.items() if i == top or list(cells.values()) != ["word"])
    names = [" ".join(_spelled(cell).split()) for cell in rows[top]] if header else None
    below = [kinds.get(top + 1, {}).get(j) for j in measured]
    has_units = bool(header) and len(body) > 2 and "value" not in below and below.count("word") > 1
    start = top + bool(header) + has_units
    return Layout(start, names, measured, filled, sum(i < top for i in kinds) + has_units)


def tidy(frames: Iterable[pd.DataFrame], layout: Layout) -> Iterator[pd.DataFrame]:
    """Name the columns of the rows below the header, and drop what is not part of the table."""
    notes = [f"Skipped {_rows(layout.titles)} above the table."] if layout.titles else []
    kept: list[int] = []
    previous = None
    for frame in frames:
        if previous is None:
            header = layout.header or []
            header = [*header, *[""] * frame.shape[1]][: frame.shape[1]]
            kept = [j for j, name in enumerate(header) if _is_column(name, frame[j], layout)]
        frame = _without_blank_rows(frame[kept], layout.header)
        if previous is not None and len(frame) > _MAX_NOTE_ROWS and len(previous):
            yield _named(previous, header, notes)
            notes = []
        elif previous is not None:
            frame = pd.concat([previous, frame], ignore_index=True)
        previous = frame
    if previous is not None:
        if count := _note_rows(previous, layout):
            first = next(filter(None, map(canonical, previous.iloc[-count])))
            notes.append(f"Skipped {_rows(count)} below the table, from {first[:40]!r}.")
        yield _named(previous.iloc[: len(previous) - count], header, notes)


def _rows(count: int) -> str:
    return f"{count} row{'s' * (count != 1)} of titles, units, notes or totals"


def _spelled(cell: Any) -> str:
    return cell if isinstance(cell, str) else canonical(cell) or ""


def _kind(cell: Any) -> str | None:
    if not isinstance(cell, str):
        return None if is_missing(cell) else "value"
    text = cell.strip()
    if text.lower() in MISSING_WORDS:
        return "missing" if text else None
    if _IS_NUMBER.fullmatch(text) or text.lower() in LOGICAL_WORDS or _IS_DATE.match(text):
        return "value"
    if _IS_CENSORED.fullmatch(text):  # <5 may name a column or be a value, so it shows neither
        return "missing"
    return "word" if text.strip(",;") else None


def _kinds(row: Row) -> dict[int, str]:
    columns = range(len(row))
    ends = sorted({*columns[:_INSPECTED_COLUMNS], *columns[-_INSPECTED_COLUMNS:]})
    return {j: kind for j in ends if (kind := _kind(row[j]))}


def _likeliest_header(candidates: list[int], kinds: dict[int, dict[int, str]]) -> int:
    """The first row that is full, but for an index column, and not cut off by a blank row."""

    def width(i: int) -> int:
        return len(kinds[i].keys() - {0}) if len(kinds[i]) > 1 else 0

    widest = max(map(width, candidates))
    full = [i for i in candidates if width(i) == widest]
    wordy = [i for i in full if "value" not in kinds[i].values()]
    if wordy and candidates[-1] - full[0] < 10 and wordy[0] == full[0] + 1 == candidates[-1]:
        return wordy[0]
    attached = [i for i in full if all(k in kinds for k in range(i, full[-1]))]
    return attached[0] if attached[0] in wordy else full[0]


def _counts_up(row: Row) -> bool:
    """Whether a row of numbers is a header: 0, 1, 2... as pandas writes, or a run of years."""
    numbers = [int(text) for cell in row if (text := _spelled(cell).strip()).isdecimal()]
    if len(numbers) < 3 or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        return False
    return (numbers[0] == 0 and len(numbers) >= len(row) - 1) or 1900 <= numbers[0] <= 2100


def _recurs(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row of words is data, since most of them come again in their columns."""
    others = [other for other in below if list(other) != list(row)]
    again = [
        any(other[j : j + 1] == [cell] for other in others) for j, cell in enumerate(row) if cell
    ]
    return sum(again) >= len(again) / 2


def _is_column(name: str, cells: pd.Series, layout: Layout) -> bool:
    if layout.header is None or name.strip(",; "):
        return True
    return bool(matches(arrow_text(cells), r"[^,;\s]").any())


def _without_blank_rows(frame: pd.DataFrame, header: list[str] | None) -> pd.DataFrame:
    """Also without repeats of the header, which joining files leaves behind."""
    blank = np.ones(len(frame), bool)
    repeat = np.full(len(frame), header is not None and frame.shape[1] > 1)
    for j in frame.columns:
        cells = frame[j]
        if blank.any():
            text = pc.utf8_trim_whitespace(arrow_text(cells))
            blank &= pc.equal(text, "").fill_null(True).to_numpy()
        if repeat.any() and header and j < len(header) and header[j]:
            repeat &= (cells == header[j]).to_numpy(bool) if is_text(cells) else cells == header[j]
        if not (blank.any() or repeat.any()):
            return frame
    return frame[~(blank | np.asarray(repeat))]


def _note_rows(frame: pd.DataFrame, layout: Layout) -> int:
    """How many of the last rows are notes or totals."""
    tail = frame.iloc[-_MAX_NOTE_ROWS:].to_numpy(object)[1:][::-1]
    measured = {position for position, j in enumerate(frame.columns) if j in layout.measured}
    count, remarks_stand_out = 0, bool(measured) and layout.filled > 2
    for seen, row in enumerate(tail, 1):
        kinds = _kinds(row)
        first = _spelled(row[min(kinds, default=0)]).strip()
        in_measured = {kind for j, kind in kinds.items() if j in measured}
        if _IS_TOTAL.fullmatch(first) and "value" in in_measured:
            # A total has no other words, and no row like it further up.
            column = frame.iloc[:, min(kinds)]
            if list(kinds.values()).count("word") > 1 or (column == first).sum() > 1:
                break
            count = seen
        elif len(kinds) > max(1, layout.filled / 3) or layout.filled < 2 or "value" in in_measured:
            break
        elif "word" in in_measured or (remarks_stand_out and _IS_REMARK.search(first)) or count:
            count = seen
    return count


def _named(frame: pd.DataFrame, header: list[str], notes: list[str]) -> pd.DataFrame:
    frame = frame.set_axis(unique_names(header[j] for j in frame.columns), axis=1)
    add_hints(frame, notes=notes)
    return frame
