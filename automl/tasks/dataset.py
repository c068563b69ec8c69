"""Prepares a table for training: column types, target, test rows, guardrails and encoding."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from automl.checks import quality
from automl.checks.duplicates import find_duplicates, find_overlap, join_groups
from automl.checks.leakage import Evidence, find_leaks, find_order
from automl.errors import DataError, Finding, count, listing
from automl.features.encoders import ENCODERS
from automl.features.matrix import Features
from automl.features.table_encoder import TableEncoder
from automl.io.limits import check_memory
from automl.io.read import read_table
from automl.schema.columns import Column, Schema
from automl.schema.locale import hints
from automl.schema.target import Target
from automl.settings import ColumnOptions, Settings
from automl.storage.archive import Component
from automl.tasks.embedding import with_embeddings
from automl.tasks.roles import Roles, feature_names, read_weights
from automl.tasks.split_check import SplitCheck
from automl.tasks.splits import hold_out, periods, strata_of

MIN_ROWS = 4


@dataclass(frozen=True)
class Preparation(Component):
    """What was decided about a table: how it is encoded, and which rows are used for what."""

    schema: Schema  # every candidate column, also those that the encoder leaves out
    encoder: TableEncoder
    target: Target | None
    trained: np.ndarray  # a mask over the table's rows
    held: np.ndarray  # the same for those of --test-fraction


@dataclass(frozen=True)
class Inspection:
    """A table after the guardrails, before its rows are encoded."""

    schema: Schema
    encoder: TableEncoder
    target: Target | None
    rows: np.ndarray
    held_rows: np.ndarray
    y: np.ndarray
    roles: Roles  # with a value for each of `rows`
    relevance: dict[str, float]
    findings: list[Finding]
    test: pd.DataFrame | None


@dataclass(frozen=True)
class Dataset:
    """The rows to learn from. Every array has one value for each of them."""

    preparation: Preparation
    features: Features
    y: np.ndarray  # int32 class indices or float64 amounts; zeros without a target
    rows: np.ndarray  # positions in the table
    roles: Roles
    held_out: pd.DataFrame | None
    findings: list[Finding] = field(default_factory=list)

    @property
    def encoder(self) -> TableEncoder:
        return self.preparation.encoder

    @property
    def target(self) -> Target | None:
        return self.preparation.target

    @property
    def weights(self) -> np.ndarray | None:
        return self.roles.weights

    def describe(self) -> list[str]:
        lines = [f"{len(self.y):,} rows, {count(len(self.encoder.encoders), 'column')} used"]
        if self.held_out is not None:
            lines[0] += f"; {len(self.held_out):,} more rows held out for one final test"
        if self.target is not None:
            lines.append(describe_target(self.target, self.y))
        return lines + self.preparation.schema.describe()


def prepare(table: pd.DataFrame, options: ColumnOptions) -> Dataset:
    """Inspect the table and encode its training rows."""
    table = read_table(table)
    seen = inspect(table, options)
    if isinstance(options, Settings) and options.task != "clustering":
        tables = [table] if seen.test is None else [table, seen.test]
        encoder, findings = with_embeddings(seen.encoder, tables, options)
        seen = replace(seen, encoder=encoder, findings=seen.findings + findings)
    dataset = encode(table, options, seen)
    if dataset.encoder.embedded and dataset.held_out is not None:
        dataset.encoder.ngrams(dataset.held_out)  # cached, so that the sweep's end is not late
    return dataset


def encode(table: pd.DataFrame, options: ColumnOptions, seen: Inspection) -> Dataset:
    encoder, rows = seen.encoder, seen.rows
    if not encoder.encoders:
        raise DataError(_nothing_to_learn_from(seen))
    check_memory(4 * len(rows) * len(encoder.names), "Encoding the table")
    trained, held = np.zeros((2, len(table)), bool)
    trained[rows] = held[seen.held_rows] = True
    return Dataset(
        Preparation(seen.schema, encoder, seen.target, trained, held),
        encoder.encode(table, options, rows),
        seen.y,
        rows,
        seen.roles,
        table.iloc[seen.held_rows] if len(seen.held_rows) else seen.test,
        seen.findings,
    )


def prepare_again(table: pd.DataFrame, options: ColumnOptions, stored: Preparation) -> Dataset:
    """The dataset of a stored run. Nothing is inferred, so no later rule can change it."""
    rows, held_rows = np.flatnonzero(stored.trained), np.flatnonzero(stored.held)
    y = _labels(_target_values(table, stored.target, options)[rows], stored.target)
    name = options.weight_column
    roles = Roles(weights=read_weights(table, name, options)[rows] if name else None)
    about = stored.schema, stored.encoder, stored.target
    seen = Inspection(*about, rows, held_rows, y, roles, {}, [], options.test)
    return encode(table, options, seen)


def inspect(
    table: pd.DataFrame,
    options: ColumnOptions,
    with_text: bool = True,
    known: Sequence[Column] = (),
) -> Inspection:
    """Type the columns that are not `known`, choose the training rows, and run the guardrails."""
    if not len(table):
        raise DataError(f"There are no rows in {hints(table).get('source', 'the table')}.")
    target = Target.infer(table, options) if options.target is not None else None
    supervised = target is not None and options.task != "clustering"
    names = feature_names(table, options)
    typed = {column.name for column in known}
    untyped = [name for name in names if name not in typed]
    new = Schema.infer(table, options, options.types, untyped, options.keep)
    schema = Schema([*known, *new.columns]).select(names)
    roles = Roles.read(table, options)
    usable, findings = roles.usable(len(table), options)
    findings += quality.check_reading(table, schema, options)

    values = _target_values(table, target, options)
    if target is not None and (unlabelled := np.isnan(values)).any():
        usable &= ~unlabelled
        findings.append(
            quality.left_out("missing_target", target.name, int(unlabelled.sum()), "target")
        )
    rows = _enough(np.flatnonzero(usable))
    used = Schema([column for column in schema.columns if column.type in ENCODERS])
    fitted = Schema([column for column in used.columns if with_text or column.type != "text"])
    test = None if options.test is None else read_table(options.test, options)
    if test is not None and supervised:
        rows = _without_test_rows(table, rows, test, schema, target, values, options, findings)
    y = _labels(values[rows], target)
    duplicates = find_duplicates(table, used, rows) if used.columns else None

    def learn(roles: Roles) -> tuple[Inspection, Evidence]:
        roles = _grouping_duplicates(roles.take(rows), duplicates)
        held = _held(y, roles.groups, roles.times, options)
        trained = _enough(rows[~held])
        encoder = TableEncoder.fit(table, fitted, options, trained)
        # In a clustering, a label's parts would only make its column weigh more.
        encoder = encoder if target else encoder.without_label_parts()
        evidence = Evidence.gather(table, encoder, trained, y[~held], options)
        leaks, dropped = find_leaks(evidence, options.keep) if supervised else ([], [])
        about = schema, encoder.without(dropped), target, trained, rows[held], y[~held]
        scores = evidence.scores if supervised else {}
        return Inspection(*about, roles.take(~held), scores, leaks, test), evidence

    seen, evidence = learn(roles)
    if supervised and options.split == "auto" and not roles.set_folds:
        originals = (
            slice(None) if duplicates is None else np.unique(duplicates, return_index=True)[1]
        )
        check = SplitCheck(table, options, seen.encoder, evidence, rows[originals], y[originals])
        if split := check.stricter_split():
            findings.insert(0, split.finding())
            roles = replace(roles, groups=split.groups, times=split.times, column=split.column)
            seen, evidence = learn(roles)
    if test is not None:
        with _naming_the_test_table():
            seen.encoder.values(test, options)
    if supervised:
        findings[:0] = find_order(table, schema, evidence, planned=roles.set_folds)
    if duplicates is not None:
        findings.append(_duplicates_finding(duplicates, roles))
    # No other finding may quote the values of a column that was left out.
    dropped = set(fitted.names) - set(seen.encoder.schema.names)
    findings = [each for each in findings if not dropped.intersection(each.columns)]
    markers = {name: x for name, x in evidence.markers.items() if name not in dropped}
    findings += quality.check_markers(markers)
    findings += quality.check_rows(seen.y, target if supervised else None)
    findings += quality.check_spellings(seen.encoder, target)
    return replace(seen, findings=seen.findings + findings)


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


def _target_values(
    table: pd.DataFrame, target: Target | None, options: ColumnOptions
) -> np.ndarray:
    return np.zeros(len(table)) if target is None else target.encode(table, options)


def _labels(values: np.ndarray, target: Target | None) -> np.ndarray:
    return values if target and target.classes is None else values.astype(np.int32)


def _enough(rows: np.ndarray) -> np.ndarray:
    if len(rows) < MIN_ROWS:
        raise DataError(f"Too few rows to learn from: {len(rows)}. At least {MIN_ROWS} are needed.")
    return rows


@contextmanager
def _naming_the_test_table() -> Iterator[None]:
    """The test table is checked now, so that a mistake in it does not cost a whole search."""
    try:
        yield
    except DataError as error:
        raise DataError(f"--test: {error}") from None


def _without_test_rows(
    table: pd.DataFrame,
    rows: np.ndarray,
    test: pd.DataFrame,
    schema: Schema,
    target: Target | None,
    values: np.ndarray,
    options: ColumnOptions,
    findings: list[Finding],
) -> np.ndarray:
    with _naming_the_test_table():
        if np.isnan(answers := _target_values(test, target, options)).all():
            raise DataError("It has no rows with a target.")
        overlap = find_overlap(table, rows, test, schema, (values[rows], answers), options)
        if (~overlap).sum() < MIN_ROWS:
            raise DataError("It holds the training rows themselves. Test on other rows.")
    if overlap.any():
        message = (
            f"{overlap.sum():,} of the training rows are also in --test. They are left out of "
            f"training, which leaves {count(int((~overlap).sum()), 'row')}."
        )
        findings.append(Finding("test_overlap", [], message))
    return rows[~overlap]


def _grouping_duplicates(roles: Roles, duplicates: np.ndarray | None) -> Roles:
    """Duplicate rows share a group, unless time or given folds already place each row."""
    if duplicates is None or roles.times is not None or roles.folds is not None:
        return roles
    groups = duplicates if roles.groups is None else join_groups(roles.groups, duplicates)
    return replace(roles, groups=groups)


def _duplicates_finding(duplicates: np.ndarray, roles: Roles) -> Finding:
    remedy = (
        "Copies share a fold, so they do not flatter the score; remove any accidental ones."
        if roles.times is None and roles.folds is None
        else "Copies in different folds flatter the score; remove them if they are accidental."
    )
    repeats = len(duplicates) - duplicates.max() - 1
    return Finding("duplicates", [], f"{repeats:,} rows repeat another row's features. {remedy}")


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


def _nothing_to_learn_from(seen: Inspection) -> str:
    reasons = {"identifier": "an identifier", "constant": "constant"}
    columns = [
        f"{column.name!r} is {reasons.get(column.type, 'a copy of the target')}"
        for column in seen.schema.columns[:5]
    ]
    if not columns:
        return "There is no column to learn from besides the target. Check --drop and --separator."
    return f"No column is left to learn from: {', '.join(columns)}. See --keep and --types."
