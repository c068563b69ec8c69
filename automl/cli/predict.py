"""The commands predict, future and evaluate."""

import argparse
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from automl.cli.options import add_options, add_trust, given
from automl.cli.output import print_json, print_table, warn
from automl.errors import SettingsError, printable
from automl.settings import EvaluateOptions, HistoryOptions, PredictOptions

if TYPE_CHECKING:
    import pandas as pd


_PROGRESS_SECONDS = 2


def add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file or run folder")
    parser.add_argument("data", metavar="DATA", nargs="?", help="the rows to score")
    parser.add_argument("--out", metavar="FILE", type=Path, help="default: CSV on standard output")
    parser.add_argument(
        "--explain", action="store_true", help="add what each column contributes to each row"
    )
    parser.add_argument("--address", help="a Ray cluster to score on, as host:port or auto")
    parser.add_argument("--quiet", action="store_true", help="print no progress")
    add_trust(parser)
    add_options(parser, PredictOptions)


def run_predict(args: argparse.Namespace) -> None:
    from automl.io.write import check_output, write_table
    from automl.model.file import load_model
    from automl.model.interface import Scorer

    options = given(args, PredictOptions)
    check_output(args.out, args.model, args.data, options.get("history"), kind="table")
    model = load_model(args.model, args.trust)
    scorer = Scorer(model, options, args.explain)
    with ExitStack() as stack:
        pieces: Any = scorer.pieces(args.data, lambda message: warn(f"Warning: {message}"))
        stack.enter_context(closing(pieces))
        scored: Any = stack.enter_context(closing(scorer.overlapped(pieces)))  # type: ignore[type-var]
        if args.address:
            # Or Ray would answer SIGTERM with a stack dump.
            os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")
            from automl.execution.cluster import map_on_ray

            scored = stack.enter_context(closing(map_on_ray(scorer, pieces, args.address)))  # type: ignore[type-var]
        write_table(scored if args.quiet else _with_progress(scored), args.out)


def _with_progress(frames: Iterable[Any]) -> Iterator[Any]:
    started = shown = time.monotonic()
    rows, end = 0, "\r" if sys.stderr.isatty() else "\n"
    for frame in frames:
        yield frame
        rows += len(frame)
        if (now := time.monotonic()) - shown > _PROGRESS_SECONDS:
            shown = now
            print(f"[{now - started:5.1f} s] {rows:,} rows", end=end, file=sys.stderr, flush=True)
    if shown > started:
        warn(f"Scored {rows:,} rows in {time.monotonic() - started:.1f} s.")


def add_future_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a forecaster's model file or run folder")
    parser.add_argument("--out", metavar="FILE", type=Path, help="default: CSV on standard output")
    add_options(parser, HistoryOptions)


def run_future(args: argparse.Namespace) -> None:
    from automl.io.write import check_output, write_table
    from automl.model.file import load_model
    from automl.model.forecaster import Forecaster

    options = given(args, HistoryOptions)
    check_output(args.out, args.model, options.get("history"), kind="table")
    model = load_model(args.model)
    if not isinstance(model, Forecaster):
        raise SettingsError(
            f"{args.model} is a {model.metadata.task} model. "
            "Only a sweep with --horizon has a future."
        )
    write_table([model.future(**options)], args.out)


def add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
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


def run_evaluate(args: argparse.Namespace) -> None:
    from automl.io.write import check_output
    from automl.report.evaluation import evaluate

    options = given(args, EvaluateOptions)
    check_output(args.out, args.model, args.data, args.against, options.get("history"), kind="page")
    flat = args.format == "json" and not (args.intervals or args.against)
    if flat and not args.out:
        options["resamples"] = 0
    result = evaluate(args.model, args.data, args.against, trust=args.trust, **options)
    for message in result.warnings:
        warn(f"Warning: {message}")
    if args.out:
        result.write_page(args.out)
    if args.format == "json":
        print_json(result.table["score"].to_dict() if flat else result.table.to_dict("index"))
    else:
        _print_scores(result.table, args)


def _print_scores(table: pd.DataFrame, args: argparse.Namespace) -> None:
    if args.against:
        print(printable(f"score: {args.model}; other: {args.against}; bounds are the difference's"))
        table = table.filter(regex="^(score|other|difference.*|baseline)$")
    table = table.dropna(axis="columns", how="all").reset_index()
    bounds = {"lower": "95% from", "upper": "to"}
    print_table(table.rename(columns=lambda name: bounds.get(name.rpartition("_")[2], name)))
