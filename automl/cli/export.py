"""automl export"""

import argparse

from automl.cli.imports import import_lightgbm_alone
from automl.cli.options import add_options, add_trust, given
from automl.phrases import printable
from automl.settings.exporting import ExportOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="RUN", help="a run folder or model file")
    add_trust(parser)
    add_options(parser, ExportOptions)


def run(args: argparse.Namespace) -> None:
    from automl.exporting import export_model

    options = given(args, ExportOptions)
    # Fitting needs every learner's library loaded, to limit its threads.
    if not options.keys() & {"refit", "model"}:
        import_lightgbm_alone(args.trust)
    for line in export_model(args.source, trust=args.trust, **options):
        print(printable(line))
