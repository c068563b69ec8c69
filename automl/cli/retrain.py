"""automl retrain"""

import argparse
import time

from automl.cli.options import add_options, add_trust, given
from automl.cli.output import print_table, show
from automl.errors import SettingsError
from automl.phrases import printable
from automl.settings.exporting import RetrainOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file or run folder")
    parser.add_argument("data", metavar="DATA", help="all the rows to learn from")
    add_trust(parser)
    add_options(parser, RetrainOptions)


def run(args: argparse.Namespace) -> None:
    options = given(args, RetrainOptions)
    if "out" not in options:
        raise SettingsError("Say where to write the new model with --out.")

    from automl.retraining import retrain

    result = retrain(args.model, args.data, trust=args.trust, **options)
    if result.comparison is not None:
        print_table(result.comparison)
        print()
    card, seconds = result.model.card, time.monotonic() - args.started
    for line in [
        *result.notes,
        f"Retrained {card.name} in {seconds:.1f} s, {card.metric} {show(card.score)} "
        f"over {card.validation}: {args.out}",
    ]:
        print(printable(line))
