"""automl leaderboard"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="the run folder")
    parser.add_argument("--format", choices=["table", "csv", "json"], default="table")
    parser.add_argument("--by-family", action="store_true", help="only each family's best model")
    parser.add_argument(
        "--details",
        action="store_true",
        help="add other metrics, folds and parameters to the table",
    )


def run(args: argparse.Namespace) -> None:
    from automl.cli.output import print_json
    from automl.cli.summary import print_rows
    from automl.data.write import write_table
    from automl.leaderboard.ranking import flat
    from automl.run.results import Run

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
