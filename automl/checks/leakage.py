"""Target leakage: finds columns that give the target away, by how much of it each explains."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from automl.checks.quality import likely_marker
from automl.errors import Finding, listing
from automl.features.table_encoder import TableEncoder
from automl.schema.cells import factorize, subsample, take
from automl.schema.columns import Schema
from automl.settings import ColumnOptions

_ROWS_PER_BIN = 8
_MAX_BINS = 200
_SAMPLE_ROWS = 5000
_MIN_ROWS = 20  # with fewer, a perfect match may be luck
_RARE_CLASS_ROWS = 100
_COPY_OF_CLASSES = 0.95  # explained share; about one row in a hundred may disagree
_COPY_OF_AMOUNTS = 0.9995  # rank correlation
_SUSPICIOUS = 0.95
_SUSPICIOUS_FOR_TWO_CLASSES = 0.9
_SUSPICIOUS_AS_LABELS = 0.75  # for a column with about as many values as there are classes
_ORDER_MATTERS = 0.2


def ranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 0, with ties averaged."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts + 1) / 2)[codes]


def correlation(a: np.ndarray, b: np.ndarray) -> float:
    a, b = a - a.mean(dtype=np.float64), b - b.mean(dtype=np.float64)
    scale = np.sqrt((a @ a) * (b @ b))
    return float(a @ b / scale) if scale else 0.0


def bins_of(values: np.ndarray, is_category: bool) -> np.ndarray:
    """Codes from 1 for categories or for narrow ranges of numbers, and 0 for missing."""
    known = ~np.isnan(values)
    bins = np.zeros(len(values), np.intp)
    present = values[known]
    if is_category:
        bins[known] = present + 1
    elif len(present):
        ordered = np.sort(present)
        edges = ordered[np.append(True, ordered[1:] != ordered[:-1])]
        max_bins = int(np.clip(len(present) // _ROWS_PER_BIN, 2, _MAX_BINS))
        if len(edges) > max_bins:
            # A bin for each of the commonest values, even next to a spike such as zero.
            cuts = ordered[np.linspace(0, len(ordered) - 1, max_bins, dtype=int)]
            after = edges[np.minimum(np.searchsorted(edges, cuts, "right"), len(edges) - 1)]
            edges = np.union1d(cuts[:-1], after[:-1][cuts[:-1] == cuts[1:]])
        bins[known] = np.searchsorted(edges, present, "right")
    return bins


def explained(bins: np.ndarray, y: np.ndarray) -> float:
    """The share of the target's variance that other rows in the same bin explain.

    `y` is amounts as floats or classes as integers, whose variance is that of their indicators.
    No row helps to predict itself, so a column with many values earns nothing by that alone.
    """
    sizes = np.bincount(bins)
    squares: np.ndarray  # the error of guessing the overall mean, for a row alone in its bin
    if y.dtype.kind == "f":
        centred = y - y.mean()
        total = centred @ centred
        squares = np.bincount(bins, centred**2)
        within = squares - np.bincount(bins, centred) ** 2 / np.maximum(sizes, 1)
    else:
        width = int(y.max()) + 1
        shares = np.bincount(y) / len(y)
        total = len(y) * (1 - shares @ shares)
        squares = sizes * total / len(y)
        cells, counts = np.unique(bins * width + y, return_counts=True)
        within = sizes - np.bincount(cells // width, counts**2.0) / np.maximum(sizes, 1)
    if total <= 0:
        return 0.0
    errors = np.where(sizes > 1, within * (sizes / np.maximum(sizes - 1, 1)) ** 2, squares)
    return max(0.0, float(1 - errors.sum() / total))


@dataclass(frozen=True)
class Evidence:
    """A sample of the training rows, with one number for each column."""

    rows: np.ndarray
    y: np.ndarray
    columns: dict[str, np.ndarray]
    categories: set[str]
    scores: dict[str, float]  # the share of the target that each column explains alone
    markers: dict[str, float]  # by column, the target's too: numbers that may mean missing

    @classmethod
    def gather(
        cls,
        table: pd.DataFrame,
        encoder: TableEncoder,
        rows: np.ndarray,
        y: np.ndarray,
        options: ColumnOptions,
    ) -> Self:
        chosen = _sample(y)
        rows, y = rows[chosen], y[chosen]
        values = encoder.values(table, options, rows).T[encoder.first_outputs]
        columns = dict(zip(encoder.schema.names, values, strict=True))
        categories = {c.name for c in encoder.schema.columns if c.type == "category"}
        numbers = {c.name: columns[c.name] for c in encoder.schema.columns if c.type == "number"}
        if y.dtype.kind == "f":
            numbers = {str(options.target): y} | numbers
        markers = {n: mark for n, x in numbers.items() if (mark := likely_marker(x)) is not None}
        # A marker in the target would make every column that shares it look like a leak.
        if (real := y != markers.get(str(options.target), np.nan)).sum() < len(y):
            rows, y, columns = rows[real], y[real], {name: x[real] for name, x in columns.items()}
        scores = {name: explained(bins_of(x, name in categories), y) for name, x in columns.items()}
        return cls(rows, y, columns, categories, scores, markers)


def find_leaks(evidence: Evidence, keep: list[str]) -> tuple[list[Finding], list[str]]:
    """What to tell the user, and the columns to drop."""
    if len(y := evidence.y) < _MIN_ROWS:
        return [], []
    findings, dropped = [], []
    for name, values in evidence.columns.items():
        score, is_category = evidence.scores[name], name in evidence.categories
        known = ~np.isnan(values)
        is_copy = (score > 0.1 or len(y) < 200) and _is_copy(values, y, is_category, score)
        if is_copy and name in keep:
            message = "is a near-exact copy or transform of the target. --keep holds it in."
        elif is_copy and known.mean() >= 0.9:
            dropped.append(name)
            message = (
                "is a near-exact copy or transform of the target, so it is left out. "
                "If it is known before the target is, name it in --keep."
            )
        elif how := "matches the target wherever it is filled" * is_copy or _suspect(
            evidence, name
        ):
            message = f"{how}. It stays in; if it is only known after the target is, use --drop."
        else:
            continue
        findings.append(Finding("leakage", [name], f"Column {name!r} {message}"))
    if y.dtype.kind == "f" and not dropped and (terms := _terms_of_sum(evidence)):
        message = (
            f"The target is a weighted sum of {listing(terms)}. They stay in; if they are only "
            "known once the target is, name them in --drop."
        )
        findings.append(Finding("leakage", terms, message))
    return findings, dropped


def find_order(
    table: pd.DataFrame, schema: Schema, evidence: Evidence, planned: bool
) -> list[Finding]:
    """Whether an identifier, or a row's place in the file, predicts the target."""
    findings = []
    if len(evidence.y) < 2 * _MIN_ROWS:
        return []
    for column in schema.columns:
        if column.type == "identifier":
            order = _sort_order(take(table[column.name], evidence.rows))
            if (score := explained(bins_of(order, False), evidence.y)) >= _ORDER_MATTERS:
                message = (
                    f"Identifier {column.name!r} explains {score:.0%} of the target, so rows were "
                    "numbered by time, batch or outcome. It is left out; if rows come in "
                    "periods or batches, pass --time-column or --group-column."
                )
                findings.append(Finding("identifier", [column.name], message))
    score = explained(bins_of(evidence.rows.astype(float), False), evidence.y)
    if score >= _ORDER_MATTERS and not planned:
        message = (
            f"A row's place in the file explains {score:.0%} of the target. That is harmless if "
            "the file was just sorted. If rows follow time or come in batches, shuffled folds "
            "flatter the score: pass --time-column or --group-column."
        )
        findings.append(Finding("row_order", [], message))
    return findings


def _sample(y: np.ndarray) -> np.ndarray:
    chosen = subsample(len(y), _SAMPLE_ROWS)
    if y.dtype.kind == "f" or len(chosen) == len(y):
        return chosen
    # A handful of rows of a rare class could be told apart by luck.
    scarce = np.bincount(y[chosen], minlength=y.max() + 1) < _RARE_CLASS_ROWS
    extra = np.flatnonzero(scarce[y])
    limit = _RARE_CLASS_ROWS * min(int(scarce.sum()), 20)
    return np.union1d(chosen, extra[subsample(len(extra), limit)])


def _suspect(evidence: Evidence, name: str) -> str | None:
    """Why a column that is no copy of the target is still too good, if it is."""
    score, y = evidence.scores[name], evidence.y
    if score < 0.3:
        return None
    bins = bins_of(evidence.columns[name], name in evidence.categories)
    classes = 0 if y.dtype.kind == "f" else int(y.max()) + 1
    limit = _SUSPICIOUS_FOR_TWO_CLASSES if classes == 2 else _SUSPICIOUS
    if score >= (_SUSPICIOUS_AS_LABELS if len(np.unique(bins)) <= classes + 1 else limit):
        return f"alone explains {score:.0%} of the target"
    third_best = sorted([0.0, 0.0, *evidence.scores.values()])[-3]
    if classes != 2 or score < 3 * third_best:
        return None
    # An honest measure shades from one class into the other. A record of the outcome is certain
    # for some rows and says little about the rest.
    sizes = np.bincount(bins)
    for label in (0, 1):
        certain = ((np.bincount(bins, y == label) == sizes) & (sizes >= 10))[bins]
        share = certain.sum() / (y == label).sum()
        sudden = explained(certain.astype(np.intp), y) >= 0.85 * score
        if sudden and share >= 0.4 and certain.sum() >= _RARE_CLASS_ROWS:
            return f"gives the target away, without exception, for {share:.0%} of one class"
    return None


def _is_copy(values: np.ndarray, y: np.ndarray, is_category: bool, score: float) -> bool:
    known = ~np.isnan(values)
    x, y = values[known].astype(np.float64), y[known]
    if len(x) < _MIN_ROWS or np.ptp(y) == 0:
        return False
    if y.dtype.kind == "f" and not is_category:
        # Rows that share the commonest amount, often zero, would agree in rank by themselves.
        amounts, counts = np.unique(y, return_counts=True)
        rest = y != amounts[counts.argmax()]
        subsets = [slice(None), rest] if np.ptp(y[rest]) > 0 else [slice(None)]
        agreement = min(abs(correlation(ranks(x[rows]), ranks(y[rows]))) for rows in subsets)
        linear = abs(correlation(x, y)) >= 0.9999 and agreement >= 0.99
        return linear or (agreement >= _COPY_OF_AMOUNTS and len(x) >= 50)
    if score < 0.3:
        return False
    if not is_category and abs(correlation(x, y.astype(np.float64))) >= 0.99:
        return True
    # A renaming of the classes predicts them and is predicted by them. An honest measure that
    # separates the classes has many values within each.
    x_codes, y_codes = (np.unique(v, return_inverse=True)[1] for v in (x, y))
    return min(explained(x_codes, y_codes), explained(y_codes, x_codes)) >= _COPY_OF_CLASSES


def _terms_of_sum(evidence: Evidence) -> list[str]:
    """Two or three columns of which the target is an exact linear function, if there are such."""
    names = [
        name
        for name in sorted(evidence.scores, key=lambda name: -evidence.scores[name])
        if name not in evidence.categories and not np.isnan(evidence.columns[name]).any()
    ][: min(40, len(evidence.y) // 5)]
    if len(names) < 2:
        return []
    x = np.column_stack([evidence.columns[name] for name in names]).astype(np.float64)
    x, y = x - x.mean(axis=0), evidence.y - evidence.y.mean()
    x /= np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    weights = np.linalg.lstsq(x.T @ x, x.T @ y, rcond=1e-10)[0]
    terms = np.flatnonzero(np.abs(weights) > 1e-3 * np.linalg.norm(y))
    exact = np.linalg.norm(y - x @ weights) < 1e-3 * np.linalg.norm(y)
    return [names[j] for j in terms] if exact and 2 <= len(terms) <= 3 else []


def _sort_order(cells: pd.Series) -> np.ndarray:
    codes, labels = factorize(cells)
    text = pd.Series(labels, dtype="str")
    numbers = pd.to_numeric(text, errors="coerce")
    order = (text if numbers.hasnans else numbers).rank().to_numpy(float)
    return np.append(order, np.nan)[codes]
