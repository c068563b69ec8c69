"""automl evaluate"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from automl.cli.imports import import_lightgbm_alone
from automl.cli.options import add_options, add_trust, given
from automl.cli.output import print_json, print_table, warn
from automl.phrases import printable
from automl.settings.reporting import EvaluateOptions

if TYPE_CHECKING:
    import pandas as pd


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file or run folder")
    parser.add_argument("data", metavar="DATA", help="rows with the target")
    parser.add_argument("--against", metavar="MODEL", help="a second model, to compare with")
    parser.add_argument("--out", metavar="PAGE", type=Path, help="also write an HTML page")
    parser.add_argument("--format", choices=["table", "json"], default="table")
    parser.add_argument(
        "--intervals", action="store_true", help="in JSON, give each metric's bounds beside it"
    )
    add_trust(parser)
    add_options(parser, EvaluateOptions)


def run(args: argparse.Namespace) -> None:
    from automl.data.outputs import check_output
    from automl.report.evaluation import evaluate

    options = given(args, EvaluateOptions)
    check_output(args.out, args.model, args.data, args.against, options.get("history"), kind="page")
    flat = args.format == "json" and not (args.intervals or args.against)
    if flat and not args.out:
        options["resamples"] = 0
    import_lightgbm_alone(args.trust)
    result = evaluate(args.model, args.data, args.against, trust=args.trust, **options)
    for message in result.warnings:
        warn(f"Warning: {message}")
    if args.out:
        result.write_page(args.out)
    if args.format == "json":
        print_json(result.table["score"].to_dict() if flat else result.table.to_dict("index"))
    else:
        _print_scores(result.table, args)


def _print_scores(table: "pd.DataFrame", args: argparse.Namespace) -> None:
    if args.against:
        print(printable(f"score: {args.model}; other: {args.against}; bounds are the difference's"))
        table = table.filter(regex="^(score|other|difference.*|baseline)$")
    table = table.dropna(axis="columns", how="all").reset_index()
    bounds = {"lower": "95% from", "upper": "to"}
    print_table(table.rename(columns=lambda name: bounds.get(name.rpartition("_")[2], name)))
