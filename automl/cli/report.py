"""The commands profile and report."""

import argparse
from pathlib import Path
from typing import Any

from automl.cli.options import add_options, add_trust, given
from automl.cli.output import encodable, print_json, print_table
from automl.settings import ColumnOptions, ReportOptions

_BARS, _ASCII_BARS = " ▁▂▃▄▅▆▇█", " .:-=+*#@"


def add_profile_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a file, URL, sample's name, or - for stdin")
    parser.add_argument("--format", choices=["table", "json"], default="table")
    parser.add_argument("--out", metavar="PAGE", type=Path, help="also write an HTML page")
    add_options(parser, ColumnOptions)


def run_profile(args: argparse.Namespace) -> None:
    options = given(args, ColumnOptions)
    ColumnOptions.of(options)  # refuses a mistyped option before the slow imports
    import pandas as pd

    from automl.report.profile import profile

    facts = profile(args.data, args.out, **options)
    if args.format == "json":
        print_json(facts)
        return
    print(
        f"{facts['source']}: {facts['rows']:,} rows, {len(facts['columns']):,} columns, "
        f"{facts['duplicate_rows']:,} duplicate rows"
    )
    print(f"{facts['target']}\n" if facts["target"] else "")
    columns = pd.DataFrame([_row(column, facts["rows"]) for column in facts["columns"]])
    print_table(columns if facts["target"] else columns.drop(columns="relevance"))
    if facts["correlations"]:
        print("\nStrongest rank correlations")
    for pair in facts["correlations"][:10]:
        print("  {:+.2f}  {!r} and {!r}".format(pair["spearman"], *pair["columns"]))
    print("\nGuardrails" if facts["guardrails"] else "\nGuardrails: nothing to report.")
    for finding in facts["guardrails"]:
        print(f"  {finding['check']}: {finding['message']}")


def _row(column: dict[str, Any], rows: int) -> dict[str, str]:
    return {
        "column": column["name"],
        "type": column["type"],
        "role": column["role"],
        "missing": f"{column['missing']:,}",
        "distinct": f"{column['distinct']:,}",
        "outliers": f"{column['outliers']:,}" if "outliers" in column else "",
        "relevance": "" if column["relevance"] is None else f"{column['relevance']:.2f}",
        "values": _values(column, rows),
    }


def _values(column: dict[str, Any], rows: int) -> str:
    if "histogram" in column:
        counts = column["histogram"]["counts"]
        counts = (
            [sum(counts[i : i + 2]) for i in range(0, len(counts), 2)] if counts[10:] else counts
        )
        heights = _BARS if encodable(_BARS) == _BARS else _ASCII_BARS
        bars = "".join(heights[-(-8 * count // max(counts))] for count in counts)
        low, high = (
            v if isinstance(v, str) else f"{v:.6g}" for v in (column["min"], column["max"])
        )
        return f"{low} {bars} {high}"
    if "mean_words" in column:
        return f"about {column['mean_words']:.0f} words"
    top = column.get("top", [])[:2]
    return ", ".join(f"{entry['value'][:16]!r} {entry['count'] / rows:.0%}" for entry in top)


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="the run folder")
    add_trust(parser)
    add_options(parser, ReportOptions)


def run_report(args: argparse.Namespace) -> None:
    from automl.report.sweep import write_report

    print(write_report(args.folder, trust=args.trust, **given(args, ReportOptions)))
