"""automl predict"""

import argparse
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from automl.cli.imports import import_lightgbm_alone
from automl.cli.options import add_options, add_trust, given
from automl.cli.output import warn
from automl.settings.predicting import PredictOptions

_PROGRESS_SECONDS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def run(args: argparse.Namespace) -> None:
    from automl.data.outputs import check_output
    from automl.data.write import write_table
    from automl.model.file import load_model
    from automl.model.scoring import Scorer

    options = given(args, PredictOptions)
    check_output(args.out, args.model, args.data, options.get("history"), kind="table")
    import_lightgbm_alone(args.trust)
    model = load_model(args.model, args.trust)
    scorer = Scorer(model, options, args.explain)
    with ExitStack() as stack:
        pieces: Any = scorer.pieces(args.data, lambda message: warn(f"Warning: {message}"))
        stack.enter_context(closing(pieces))
        scored: Any = map(scorer, pieces)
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
