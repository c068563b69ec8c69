"""automl predict"""

import argparse
from pathlib import Path

from automl.cli.options import add_options, add_trust, given
from automl.cli.output import warn
from automl.settings.predicting import PredictOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file or run folder")
    parser.add_argument("data", metavar="DATA", nargs="?", help="the rows to score")
    parser.add_argument("--out", metavar="FILE", type=Path, help="default: CSV on standard output")
    add_trust(parser)
    add_options(parser, PredictOptions)


def run(args: argparse.Namespace) -> None:
    from automl.data.read import read_table
    from automl.data.write import write_table
    from automl.model.file import load_model

    options = given(args, PredictOptions)
    model = load_model(args.model, args.trust)
    rows = None if args.data is None else read_table(args.data, PredictOptions.of(options))
    scored = model.predict_table(rows, **options)
    for message in model.warnings(rows, **options):
        warn(f"Warning: {message}")
    write_table([scored], args.out)
