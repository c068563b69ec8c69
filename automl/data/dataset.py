"""Takes a raw table to encoded rows: types, target, held-out rows and guardrails."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from automl.data import quality
from automl.data.codings import CODINGS
from automl.data.copies import find_copies, join_groups
from automl.data.encoder import Encoder
from automl.data.features import Features
from automl.data.findings import Finding
from automl.data.leakage import Evidence, find_leaks, find_order
from automl.data.limits import check_memory
from automl.data.partition import hold_out, periods, strata_of
from automl.data.read import read_table
from automl.data.roles import Roles, feature_names
from automl.data.schema import Schema
from automl.data.style import hints
from automl.data.target import Target
from automl.errors import DataError
from automl.phrases import count, listing
from automl.settings.columns import ColumnOptions

LEAST_ROWS = 4


@dataclass(frozen=True)
class Dataset:
    """The rows to learn from. Every array has one entry for each of them."""

    schema: Schema  # every candidate column, also those that the encoder leaves out
    encoder: Encoder
    target: Target | None
    features: Features
    y: np.ndarray  # int32 class indices or float64 amounts; zeros without a target
    weights: np.ndarray | None
    rows: np.ndarray  # positions in the table
    groups: np.ndarray | None  # codes from 0: rows that must share a fold
    grouped_by: str | None  # the group column, or None if only copied rows are grouped
    given_folds: np.ndarray | None
    times: np.ndarray | None
    findings: list[Finding]
    held_out: pd.DataFrame | None

    def describe(self) -> list[str]:
        lines = [f"{len(self.y):,} rows, {count(len(self.encoder.codings), 'column')} used"]
        if self.held_out is not None:
            lines[0] += f"; {len(self.held_out):,} more rows held out for one final test"
        if self.target is not None:
            lines.append(describe_target(self.target, self.y))
        return lines + self.schema.describe()


@dataclass(frozen=True)
class Inspection:
    """A table after the guardrails, before its rows are encoded."""

    schema: Schema
    encoder: Encoder
    target: Target | None
    rows: np.ndarray
    held_rows: np.ndarray
    y: np.ndarray
    roles: Roles
    groups: np.ndarray | None
    relevance: dict[str, float]
    findings: list[Finding]


def prepare(table: pd.DataFrame, options: ColumnOptions) -> Dataset:
    table = read_table(table)
    seen = inspect(table, options)
    encoder, rows = seen.encoder, seen.rows
    if not encoder.codings:
        raise DataError(_nothing_to_learn_from(seen))
    check_memory(4 * len(rows) * len(encoder.names), "Encoding the table")
    held_out = table.iloc[seen.held_rows] if len(seen.held_rows) else None
    if options.test is not None:
        held_out = _read_test(encoder, seen.target, options)
    weights, folds, times = (
        None if role is None else role[rows]
        for role in (seen.roles.weights, seen.roles.folds, seen.roles.times)
    )
    return Dataset(
        schema=seen.schema,
        encoder=encoder,
        target=seen.target,
        features=encoder.encode(table, options, rows),
        y=seen.y,
        weights=weights,
        rows=rows,
        groups=seen.groups,
        grouped_by=options.group_column,
        given_folds=folds,
        times=times,
        findings=seen.findings,
        held_out=held_out,
    )


def inspect(table: pd.DataFrame, options: ColumnOptions, with_text: bool = True) -> Inspection:
    if not len(table):
        raise DataError(f"There are no rows in {hints(table).get('source', 'the table')}.")
    supervised = options.target is not None and options.task != "clustering"
    target = Target.infer(table, options) if options.target is not None else None
    names = feature_names(table, options)
    schema = Schema.infer(table, options, options.types, names, options.keep)
    roles = Roles.read(table, options)
    usable, findings = roles.usable(len(table), options)
    findings += quality.check_reading(table, schema, options)

    y = np.zeros(len(table)) if target is None else target.encode(table, options)
    if target is not None and (unlabelled := np.isnan(y)).any():
        usable &= ~unlabelled
        findings.append(quality.left_out("missing_target", target.name, unlabelled.sum(), "target"))
    rows = np.flatnonzero(usable)
    y = y[rows] if target and target.classes is None else y[rows].astype(np.int32)
    _require_rows(len(rows))

    used = Schema([column for column in schema.columns if column.type in CODINGS])
    groups = _groups(table, used, rows, roles, findings)
    held = _held(y, groups, None if roles.times is None else roles.times[rows], options)
    held_rows = rows[held]
    if len(held_rows):
        rows, y = rows[~held], y[~held]
        groups = None if groups is None else pd.factorize(groups[~held])[0]
        _require_rows(len(rows))

    fitted = Schema([column for column in used.columns if with_text or column.type != "text"])
    encoder = Encoder.fit(table, fitted, options, rows)
    evidence = Evidence.gather(table, encoder, rows, y, options)
    if supervised and target is not None:
        leaks, dropped = find_leaks(evidence, options.keep)
        encoder = encoder.without(dropped)
        findings = leaks + find_order(table, schema, evidence, options) + findings
    findings += quality.check_markers(evidence.markers) + quality.check_rows(
        y, target if supervised else None
    )
    findings += quality.check_spellings(encoder, target)
    scores = evidence.scores if supervised else {}
    return Inspection(schema, encoder, target, rows, held_rows, y, roles, groups, scores, findings)


def describe_target(target: Target, y: np.ndarray) -> str:
    if target.classes is None:
        few = len(pd.unique(y[:10_000])) <= 30
        hint = " (if these are classes, pass --task classification)" if few else ""
        return f"target {target.name!r}: amounts from {y.min():g} to {y.max():g}{hint}"
    line = f"target {target.name!r}: {len(target.classes)} classes, {listing(target.classes)}"
    if target.positive is not None:
        share = np.mean(y == target.positive)
        return f"{line}; {target.classes[target.positive]!r} is positive ({share:.1%})"
    if not isinstance(target.classes[0], str):
        line += " (if these are amounts, pass --task regression)"
    return line


def _require_rows(rows: int) -> None:
    if rows < LEAST_ROWS:
        raise DataError(f"Too few rows to learn from: {rows}. At least {LEAST_ROWS} are needed.")


def _groups(
    table: pd.DataFrame, used: Schema, rows: np.ndarray, roles: Roles, findings: list[Finding]
) -> np.ndarray | None:
    """The user's groups, and copied rows unless time or given folds already place each row."""
    groups = None if roles.groups is None else pd.factorize(roles.groups[rows])[0]
    copies = find_copies(table, used, rows) if used.columns else None
    if copies is None:
        return groups
    placed = roles.times is not None or roles.folds is not None
    remedy = (
        "Copies in different folds flatter the score; remove them if they are accidental."
        if placed
        else "Copies share a fold, so they do not flatter the score; remove any accidental ones."
    )
    message = f"{len(rows) - copies.max() - 1:,} rows repeat another row's features. {remedy}"
    findings.append(Finding("duplicates", [], message))
    if placed:
        return groups
    return copies if groups is None else join_groups(groups, copies)


def _held(
    y: np.ndarray, groups: np.ndarray | None, times: np.ndarray | None, options: ColumnOptions
) -> np.ndarray:
    share = options.test_fraction
    if not share:
        return np.zeros(len(y), bool)
    if times is None:
        held = hold_out(strata_of(y), groups, share, options.seed)
    else:
        held = periods(times, np.array([1 - share])) == 1
        if groups is not None:
            held = np.isin(groups, groups[held])
    if not held.any() or held.all():
        raise DataError(
            f"--test-fraction {share:g} cannot be held out: the table has too few rows, "
            "separate groups or times."
        )
    return held


def _read_test(encoder: Encoder, target: Target | None, options: ColumnOptions) -> pd.DataFrame:
    """The test table, checked now so that a mistake in it does not cost a whole search."""
    table = read_table(options.test, options)
    try:
        encoder.values(table, options)
        if not len(table) or (target and np.isnan(target.encode(table, options)).all()):
            raise DataError("It has no rows with a target.")
    except DataError as error:
        raise DataError(f"--test: {error}") from None
    return table


def _nothing_to_learn_from(seen: Inspection) -> str:
    reasons = {"identifier": "an identifier", "constant": "constant"}
    columns = [
        f"{column.name!r} is {reasons.get(column.type, 'a copy of the target')}"
        for column in seen.schema.columns[:5]
    ]
    if not columns:
        return "There is no column to learn from besides the target. Check --drop and --separator."
    return f"No column is left to learn from: {', '.join(columns)}. See --keep and --types."
