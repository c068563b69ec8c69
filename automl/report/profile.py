"""A table's profile, as a page of its own and as a section of a sweep's."""

from pathlib import Path
from typing import Any

from automl.data.features import MIN_SHARED_ROWS
from automl.phrases import count
from automl.report import charts
from automl.report.blocks import Block, Cell, Notes, Section, Table, Tiles, number
from automl.report.page import write_page

_MOST_COLUMNS = 1000
_BARS = 20
# A page is passed around, and columns with these roles tend to name people.
_HIDDEN_ROLES = ("unused", "group")


def guardrail_notes(findings: list[dict[str, Any]]) -> Notes:
    lines = [f"{f['check'].replace('_', ' ').capitalize()}: {f['message']}" for f in findings]
    if not lines:
        return Notes(["The guardrails found nothing to warn of."])
    return Notes(lines, f"{count(len(lines), 'warning')} from the guardrails", warning=True)


def columns_table(facts: dict[str, Any], caption: str) -> Table:
    rows = []
    for column in facts["columns"][:_MOST_COLUMNS]:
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
    """`facts` come from `automl.data.profile.profile`."""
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
