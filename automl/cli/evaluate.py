"""automl evaluate"""

import argparse

from automl.cli.options import add_options, add_trust, given
from automl.cli.output import print_json, print_table
from automl.settings.predicting import PredictOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file or run folder")
    parser.add_argument("data", metavar="DATA", help="rows with the target")
    parser.add_argument("--format", choices=["table", "json"], default="table")
    add_trust(parser)
    add_options(parser, PredictOptions)


def run(args: argparse.Namespace) -> None:
    import pandas as pd

    from automl.model.file import load_model

    scores = load_model(args.model, args.trust).evaluate(args.data, **given(args, PredictOptions))
    if args.format == "json":
        print_json(scores)
    else:
        print_table(pd.DataFrame({"metric": scores.keys(), "score": scores.values()}))
