"""Describes a table: its columns, their relations and the guardrails, as data and as a page."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from automl.checks.duplicates import count_repeats
from automl.errors import count
from automl.features.encoders import texts
from automl.features.matrix import MIN_SHARED_ROWS
from automl.io.read import read_table
from automl.io.write import check_output
from automl.keywords import ProfileKeywords
from automl.report import charts
from automl.report.blocks import Block, Cell, Notes, Section, Table, Tiles, number, write_page
from automl.schema.cells import factorize, subsample
from automl.schema.columns import Column, Schema
from automl.schema.locale import Locale, hints
from automl.schema.target import Target
from automl.settings import ColumnOptions, with_options
from automl.tasks.dataset import describe_target, inspect

_SAMPLE_CELLS = 1_000_000
_SAMPLE_ROWS = (1000, 50_000)
_BINS = 20
_TOP_VALUES = 10
_CORRELATED_COLUMNS = 200
_CORRELATED_ROWS = 3000
_MAX_PAIRS = 20
_MIN_CORRELATION = 0.5
_MAX_COLUMNS = 1000
_BARS = 20
# A page is passed around, and columns with these roles tend to name people.
_HIDDEN_ROLES = ("unused", "group")


@with_options(ColumnOptions)
def profile(
    data: Any, out: Path | str | None = None, **options: Unpack[ProfileKeywords]
) -> dict[str, Any]:
    """Describe a table's columns, their relations and the guardrails' findings.

    Parameters
    ----------
    data : table, path or URL
        Anything that `automl.read_table` reads.
    out : path, optional
        An HTML page to write as well.

    Returns
    -------
    dict
        JSON-ready facts, with keys such as `rows`, `columns`, `correlations` and `guardrails`.

    Examples
    --------
    >>> automl.profile("penguins", target="species")["guardrails"]
    """
    page, given = None if out is None else Path(out), ColumnOptions.of(options)
    check_output(page, data, given.test, kind="page")
    facts = describe_table(read_table(data, given), given, whole=True)
    if page:
        write_profile_page(facts, page)
    return facts


def describe_table(
    table: pd.DataFrame, options: ColumnOptions, whole: bool = False
) -> dict[str, Any]:
    """A table's profile as JSON-ready facts; docs/data.md lists the keys.

    Unless `whole`, a large table is sampled, and every count is one of `profiled_rows`.
    """
    table = read_table(table)
    rows = len(table)
    limit = int(np.clip(_SAMPLE_CELLS // max(table.shape[1], 1), *_SAMPLE_ROWS))
    if rows > limit and not whole:
        table = table.iloc[subsample(rows, limit)]
    options = options.model_copy(update={"test_fraction": None})
    seen = inspect(table, options, with_text=False)
    schema = _every_column(table, seen.schema, seen.target)
    locale = Locale(table, options)
    used = {*seen.encoder.schema.names, *(c.name for c in seen.schema.columns if c.type == "text")}
    roles = options.roles()
    columns, numbers = [], {}
    for column in schema.columns:
        name, cells = column.name, table[column.name]
        if column.type in ("number", "boolean"):
            numbers[name] = column.parse(cells, locale)
            facts = _number_facts(numbers[name], column.type == "boolean")
        elif column.type == "date":
            facts = _date_facts(column.parse(cells, locale))
        else:
            facts = _label_facts(cells, column.type == "text")
        role = roles.get(name, "feature" if name in used else "unused")
        about = {"name": name, "type": column.type, "role": role}
        columns.append(about | facts | {"relevance": seen.relevance.get(name)})
    return {
        "source": hints(table).get("source"),
        "rows": rows,
        "profiled_rows": len(table),
        "duplicate_rows": count_repeats(table),
        "target": describe_target(seen.target, seen.y) if seen.target else None,
        "columns": columns,
        "correlations": _correlations(numbers),
        "guardrails": [asdict(finding) for finding in seen.findings],
    }


def _every_column(table: pd.DataFrame, typed: Schema, target: Target | None) -> Schema:
    columns = {column.name: column for column in typed.columns}
    if target is not None:
        amounts = Column(target.name, "number", target.convention)
        amounts = replace(amounts, markers=target.markers, notation=target.notation)
        columns[target.name] = Column(target.name, "category") if target.classes else amounts
    # A dropped column is shown as it is written: it may be the one that cannot be read.
    for name in set(table.columns) - columns.keys():
        columns[name] = Column(name, "number" if table[name].dtype.kind in "fiu" else "category")
    return Schema([columns[name] for name in table.columns])


def _number_facts(values: np.ndarray, is_boolean: bool) -> dict[str, Any]:
    known = np.sort(values[np.isfinite(values)]).clip(-1e150, 1e150)
    facts: dict[str, Any] = {"missing": len(values) - len(known), "distinct": 0}
    if not len(known):
        return facts
    facts["distinct"] = 1 + int((known[1:] != known[:-1]).sum())
    if is_boolean:
        counts = {"true": int((known != 0).sum()), "false": int((known == 0).sum())}
        return facts | {"top": [{"value": v, "count": n} for v, n in counts.items()]}
    positions = np.linspace(0, len(known) - 1, 5)
    quartiles = (known[np.floor(positions).astype(int)] + known[np.ceil(positions).astype(int)]) / 2
    low, high = quartiles[1], quartiles[3]
    # Tukey's far fences. Where most rows share one value there is no spread to judge by.
    far = (known < low - 3 * (high - low)) | (known > high + 3 * (high - low))
    edges = np.linspace(known[0], known[-1], min(_BINS, facts["distinct"]) + 1)
    ends = np.append(np.searchsorted(known, edges[:-1]), len(known))
    return facts | {
        "mean": float(known.mean()),
        "std": float(known.std(ddof=len(known) > 1)),
        **dict(zip(("min", "q25", "median", "q75", "max"), quartiles.tolist(), strict=True)),
        "outliers": int(far.sum()) if high > low else 0,
        "histogram": {"edges": edges.tolist(), "counts": np.diff(ends).tolist()},
    }


def _date_facts(moments: pd.DatetimeIndex) -> dict[str, Any]:
    clock = moments.tz_localize(None).to_numpy()
    facts = _number_facts((clock - np.datetime64("1970")) / np.timedelta64(1, "s"), False)

    def spelled(seconds: float) -> str:
        return str(np.datetime64(round(seconds), "s")).removesuffix("T00:00:00")

    if histogram := facts.get("histogram"):
        facts |= {key: spelled(facts[key]) for key in ("min", "median", "max")}
        facts["histogram"] = histogram | {"edges": list(map(spelled, histogram["edges"]))}
    keys = ("missing", "distinct", "outliers", "min", "median", "max", "histogram")
    return {key: facts[key] for key in keys if key in facts}


def _label_facts(cells: pd.Series, is_text: bool) -> dict[str, Any]:
    codes, labels = factorize(cells)
    counts = np.bincount(codes + 1, minlength=len(labels) + 1)
    facts: dict[str, Any] = {"missing": int(counts[0]), "distinct": len(labels)}
    if is_text:
        sample = texts(cells.iloc[subsample(len(cells), 2000)])
        return facts | {"mean_words": float(np.mean([len(t.split()) for t in sample if t] or 0))}
    top = np.argsort(-counts[1:], kind="stable")[:_TOP_VALUES]
    return facts | {
        "top": [{"value": labels[i].as_py()[:100], "count": int(counts[i + 1])} for i in top]
    }


def _correlations(numbers: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    """The strongest Spearman correlations; a missing value takes its column's middle rank."""
    names = list(numbers)[:_CORRELATED_COLUMNS]
    if len(names) < 2:
        return []
    rows = subsample(len(numbers[names[0]]), _CORRELATED_ROWS)
    ranks = pd.DataFrame({name: numbers[name][rows] for name in names}).rank()
    centred = (ranks - ranks.mean()).fillna(0).to_numpy()
    centred = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-12)
    first, second = np.triu_indices(len(names), 1)
    values = (centred.T @ centred)[first, second].clip(-1, 1)
    return [
        {"columns": [names[first[i]], names[second[i]]], "spearman": float(values[i])}
        for i in np.argsort(-np.abs(values), kind="stable")[:_MAX_PAIRS]
        if abs(values[i]) >= _MIN_CORRELATION
    ]


def guardrail_notes(findings: list[dict[str, Any]]) -> Notes:
    lines = [f"{f['check'].replace('_', ' ').capitalize()}: {f['message']}" for f in findings]
    if not lines:
        return Notes(["The guardrails found nothing to warn of."])
    return Notes(lines, f"{count(len(lines), 'warning')} from the guardrails", warning=True)


def columns_table(facts: dict[str, Any], caption: str) -> Table:
    rows = []
    for column in facts["columns"][:_MAX_COLUMNS]:
        if column["role"] in _HIDDEN_ROLES or column["type"] == "identifier":
            column = {key: column[key] for key in ("name", "type", "role", "missing", "distinct")}
        missing = column["missing"] / facts["profiled_rows"]
        counts = column.get("histogram", {}).get("counts") or [
            value["count"] for value in column.get("top", [])
        ]
        rows.append(
            [
                *(column[key] for key in ("name", "type", "role")),
                Cell(f"{missing:.1%}", missing),
                column["distinct"],
                *(column.get(key) for key in ("outliers", "mean", "std")),
                Cell("", bars=[round(n / (max(counts) or 1), 2) for n in counts]),
                Cell(_values(column, facts["profiled_rows"]), long=True),
            ]
        )
    if len(rows) < len(facts["columns"]):
        caption += f" The first {len(rows):,} columns."
    names = ["column", "type", "role", "missing", "distinct", "outliers", "mean", "std"]
    return Table("Columns", caption, [*names, "distribution", "values"], rows)


def _values(column: dict[str, Any], rows: int) -> str:
    if "median" in column:
        low, middle, high = (
            value.replace("T", " ") if isinstance(value := column[key], str) else number(value, 5)
            for key in ("min", "median", "max")
        )
        return f"{low} to {high}, median {middle}"
    if "mean_words" in column:
        return f"about {column['mean_words']:.0f} words"
    top = [each for each in column.get("top", [])[:3] if each["count"] >= MIN_SHARED_ROWS]
    return ", ".join(f"{charts.short(each['value'])} ({each['count'] / rows:.0%})" for each in top)


def write_profile_page(facts: dict[str, Any], path: Path) -> None:
    """Write the page of the `facts` that `describe_table` gives."""
    columns, rows = facts["columns"], facts["profiled_rows"]
    source = f"From {count(rows, 'row')}."
    missing = sum(column["missing"] for column in columns) / (rows * len(columns))
    used = sum(column["role"] == "feature" for column in columns)
    tiles = [
        ("Rows", f"{facts['rows']:,}", ""),
        ("Columns", f"{len(columns):,}", f"{used:,} to learn from"),
        ("Missing cells", f"{missing:.1%}", ""),
        ("Duplicate rows", f"{facts['duplicate_rows']:,}", ""),
    ]
    relations: list[Block] = []
    relevant = sorted(
        (column for column in columns if column["relevance"] is not None),
        key=lambda column: -column["relevance"],
    )[:_BARS]
    sampled = "From the table's rows, or a sample of a large one."
    if relevant:
        names, scores = ([column[key] for column in relevant] for key in ("name", "relevance"))
        caption = f"How well each column alone predicts the target, from 0 to 1. {sampled}"
        relations.append(charts.bars("Relevance", caption, names, scores, "relevance"))
    if pairs := facts["correlations"]:
        cells = [[*pair["columns"], pair["spearman"]] for pair in pairs]
        heads = ["column", "with", "Spearman's correlation"]
        relations.append(Table("Strongest correlations", sampled, heads, cells, wide=False))
    lead = facts["target"][0].upper() + facts["target"][1:] + "." if facts["target"] else ""
    sections = [
        Section("Summary", [Tiles(tiles), guardrail_notes(facts["guardrails"])], lead),
        Section("Data", [columns_table(facts, source)]),
        Section("Relations", relations),
    ]
    source = facts["source"] or "the table"
    write_page(path, "Data profile", Path(source).name, source, sections)
