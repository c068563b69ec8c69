"""Finds the subcommand, runs it, and turns a user's mistake into a short message."""

import argparse
import importlib
import os
import sys
import time
from typing import NoReturn

from automl.errors import AutoMLError
from automl.phrases import printable

# Each is a module here with `add_arguments(parser)` and `run(args)`, imported only when chosen.
COMMANDS = {
    "sweep": "search for the best model of a column",
    "resume": "go on with a stopped run, or give a finished one more time",
    "leaderboard": "show a run's ranked models",
    "predict": "score new rows, or forecast",
    "evaluate": "measure a model on rows whose answers are known",
    "profile": "describe a table and its traps, without training",
    "report": "write a run's page again, with every explanation",
    "export": "write a run's model as an automl file, ONNX or MLflow",
    "serve": "answer predictions over HTTP",
    "retrain": "fit a model's members on new data, without a search",
    "future": "write the future rows that a forecaster needs filled in",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{printable(message)}\nSee `{self.prog} --help`.\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print(version("automl-sweeper"))
        parser.exit()


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="automl", description="Find, compare and ship models of a table's column."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if arguments[:1] == [name]:
            module = importlib.import_module(f"automl.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser.parse_args(arguments or ["--help"])


def run(arguments: list[str], started: float | None = None) -> int:
    """Run a command line in this process, and return its exit status."""
    try:
        args = parse(arguments)
        args.started = started or time.monotonic()
        args.run(args)
        sys.stdout.flush()
    except AutoMLError as error:
        print("\n".join(map(printable, str(error).splitlines())), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    return 0


def main() -> NoReturn:
    # The budget covers the interpreter's start too, which is all processor time.
    status = run(sys.argv[1:], started=time.monotonic() - time.process_time())
    sys.stderr.flush()
    # Every file is closed by now. A normal exit would spend up to a second unloading libraries,
    # and could crash under a fit that was abandoned at the deadline.
    os._exit(status)
