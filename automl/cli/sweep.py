"""The commands sweep, resume and leaderboard."""

import argparse

from automl.cli.options import add_options, add_trust, given
from automl.settings import SearchOptions, Settings


def add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "automl sweep DATA --target COLUMN [options]"
    parser.add_argument("data", metavar="DATA", help="a file, URL, sample's name, or - for stdin")
    parser.add_argument("--config", metavar="FILE", help="a TOML file of options; flags win")
    add_options(parser, Settings)


def run_sweep(args: argparse.Namespace) -> None:
    settings = Settings.with_config(given(args, Settings), args.config)

    from automl.cli.output import print_summary
    from automl.controller import start_sweep

    print_summary(start_sweep(args.data, settings, args.started))


def add_resume_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="the run folder")
    add_trust(parser)
    add_options(parser, SearchOptions)


def run_resume(args: argparse.Namespace) -> None:
    from automl.cli.output import print_summary
    from automl.controller import resume_sweep

    print_summary(resume_sweep(args.folder, given(args, SearchOptions), args.trust, args.started))


def add_leaderboard_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="the run folder")
    parser.add_argument("--format", choices=["table", "csv", "json"], default="table")
    parser.add_argument("--by-family", action="store_true", help="only each family's best model")
    parser.add_argument(
        "--details",
        action="store_true",
        help="add other metrics, folds and parameters to the table",
    )


def run_leaderboard(args: argparse.Namespace) -> None:
    from automl.cli.output import print_json, print_rows
    from automl.io.write import write_table
    from automl.leaderboard.ranking import flat
    from automl.storage.run import Run

    opened = Run(args.folder)
    rows = opened.by_family if args.by_family else opened.leaderboard
    if args.format == "json":
        print_json(rows.to_dict("records"))
    elif args.format == "csv":
        write_table([flat(rows)], None)
    elif rows.empty:
        print("No trial has finished yet.")
    else:
        print_rows(opened, rows, args.details)
