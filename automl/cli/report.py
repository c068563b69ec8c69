"""automl report"""

import argparse

from automl.cli.options import add_options, add_trust, given
from automl.report.options import ReportOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="the run folder")
    add_trust(parser)
    add_options(parser, ReportOptions)


def run(args: argparse.Namespace) -> None:
    options = ReportOptions.of(given(args, ReportOptions))

    from automl.report.sweep import rewrite_report
    from automl.run.results import Run

    opened = Run(args.folder, args.trust)
    rewrite_report(opened, options)
    print(opened.folder.report_file)
