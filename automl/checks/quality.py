"""Data quality checks: too few rows, rare classes, misspelt labels and missing-value markers."""

import re

import numpy as np
import pandas as pd

from automl.errors import Finding, listing
from automl.features.encoders import CategoryEncoder, loosely
from automl.features.table_encoder import TableEncoder
from automl.schema.columns import Schema
from automl.schema.locale import Locale, hints
from automl.schema.target import Target
from automl.settings import ColumnOptions

_FEW_ROWS = 100
_MAX_SPELLINGS = 500
_RARE_ROWS = 10
_IMBALANCE = 0.2  # the rarest class's rows over the commonest's
_MARKER = re.compile(r"-1|-?9{2,}|-9|-[1-9]0{2,}|-?9{2,}[78]|-?9{2,}\.9+")


def check_reading(table: pd.DataFrame, schema: Schema, options: ColumnOptions) -> list[Finding]:
    """Whatever the reader skipped, and cells that are neither values nor known markers."""
    findings = [Finding("layout", [], note) for note in hints(table).get("notes", [])]
    locale = Locale(table, options)
    for column in schema.columns:
        if column.lenient and column.type in ("number", "boolean", "date"):
            reading = column.read(table[column.name], locale)
            message = (
                f"Column {column.name!r} holds {column.type}s, but {_rows(reading.unread_rows)} "
                f"other text, which counts as missing: {listing(reading.unread, 3)}. Correct "
                "those cells, or make the column a category with --types."
            )
            findings.append(Finding("unreadable_values", [column.name], message))
    return findings


def check_spellings(encoder: TableEncoder, target: Target | None) -> list[Finding]:
    """Labels that differ only in case or a full stop, and so were probably meant as one."""
    labels = {
        name: own.levels
        for name, own in zip(encoder.schema.names, encoder.encoders, strict=True)
        if isinstance(own, CategoryEncoder) and len(own.levels) <= _MAX_SPELLINGS
    }
    if target is not None and target.classes is not None:
        labels[target.name] = list(map(str, target.classes))
    findings = []
    for name, levels in labels.items():
        first = {loosely(level): level for level in reversed(levels)}
        if twin := next((level for level in levels if first[loosely(level)] != level), None):
            message = (
                f"Column {name!r} has both {first[loosely(twin)]!r} and {twin!r}, which count as "
                "different values. If they are the same, spell them alike."
            )
            findings.append(Finding("spellings", [name], message))
    return findings


def check_rows(y: np.ndarray, target: Target | None) -> list[Finding]:
    findings = []
    if len(y) < _FEW_ROWS:
        message = (
            f"There are only {len(y)} rows, so scores are rough and the ranking of models is "
            "largely chance. Add rows if you can, and prefer a simple model."
        )
        findings.append(Finding("few_rows", [], message))
    if target is None or target.classes is None:
        return findings
    counts = np.bincount(y, minlength=len(target.classes))
    if rare := [target.classes[code] for code in np.flatnonzero(counts < _RARE_ROWS)]:
        message = (
            f"Some classes have fewer than {_RARE_ROWS} rows, too few to learn or to score "
            f"well: {listing(rare)}. They are kept; add rows, or merge them with other classes."
        )
        findings.append(Finding("rare_classes", [target.name], message))
    if counts.min() < _IMBALANCE * counts.max():
        message = (
            f"Class {target.classes[counts.argmin()]!r} has {counts.min():,} of {len(y):,} "
            f"rows, and always answering {target.classes[counts.argmax()]!r} is "
            f"{counts.max() / len(y):.1%} accurate. Judge by --metric balanced_accuracy or "
            "f1, which also try class weights, rather than by accuracy."
        )
        findings.append(Finding("imbalance", [target.name], message))
    return findings


def check_markers(markers: dict[str, float]) -> list[Finding]:
    by_marker: dict[float, list[str]] = {}
    for name, marker in markers.items():
        by_marker.setdefault(marker, []).append(name)
    return [
        Finding(
            "missing_marker",
            names,
            f"{marker:g} recurs far from the other values of {listing(names, 5)}, and may "
            f"mean missing. It is used as a number; if it does, pass --missing={marker:g}.",
        )
        for marker, names in by_marker.items()
    ]


def left_out(check: str, name: str, count: int, what: str) -> Finding:
    message = f"{_rows(count)} no {what} in {name!r} and will not be used. Fill it in to use them."
    return Finding(check, [name], message)


def _rows(count: int) -> str:
    return "1 row has" if count == 1 else f"{count:,} rows have"


def likely_marker(values: np.ndarray) -> float | None:
    """A number such as -200 or 9999 that recurs and stands apart from the rest."""
    values = values[~np.isnan(values)]
    if not len(values):
        return None
    for end in (values.min(), values.max()):
        if not _MARKER.fullmatch(f"{end:g}"):
            continue
        rest = np.unique(values[values != end])
        if len(rest) < 4 or (values == end).sum() < max(3, 0.002 * len(values)):
            continue
        gap = min(abs(rest[0] - end), abs(rest[-1] - end))
        apart = gap > np.ptp(rest) / 2
        alone_below_zero = end < 0 <= rest[0] and len(rest) > 20
        if apart or (alone_below_zero and (end < -1 or gap > np.median(np.diff(rest)))):
            return float(f"{end:g}")
    return None
