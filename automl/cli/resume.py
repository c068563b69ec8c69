"""automl resume"""

import argparse

from automl.cli.options import add_options, add_trust, given
from automl.settings.sweep import SearchOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="the run folder")
    add_trust(parser)
    add_options(parser, SearchOptions)


def run(args: argparse.Namespace) -> None:
    from automl.cli.summary import print_summary
    from automl.controller import resume_sweep

    print_summary(resume_sweep(args.folder, given(args, SearchOptions), args.trust, args.started))
