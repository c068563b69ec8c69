"""automl sweep"""

import argparse

from automl.cli.options import add_options, given
from automl.settings.sweep import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "automl sweep DATA --target COLUMN [options]"
    parser.add_argument("data", metavar="DATA", help="a file, URL, sample's name, or - for stdin")
    parser.add_argument("--config", metavar="FILE", help="a TOML file of options; flags win")
    add_options(parser, Settings)


def run(args: argparse.Namespace) -> None:
    settings = Settings.with_config(given(args, Settings), args.config)

    from automl.cli.summary import print_summary
    from automl.controller import start_sweep

    print_summary(start_sweep(args.data, settings, args.started))
