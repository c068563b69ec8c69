"""automl report"""

import argparse

from automl.cli.imports import import_lightgbm_alone
from automl.cli.options import add_options, add_trust, given
from automl.reporting import write_report
from automl.settings.reporting import ReportOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="the run folder")
    add_trust(parser)
    add_options(parser, ReportOptions)


def run(args: argparse.Namespace) -> None:
    import_lightgbm_alone(args.trust)
    print(write_report(args.folder, trust=args.trust, **given(args, ReportOptions)))
