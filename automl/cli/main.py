"""Finds the subcommand, runs it, and turns a user's mistake into a short message."""

import argparse
import errno
import gc
import importlib
import io
import os
import signal
import sys
import threading
import time
from contextlib import redirect_stdout, suppress
from typing import Any, NoReturn

from automl.errors import AutoMLError, printable

# Each one's module, which has `add_NAME_arguments` and `run_NAME`, and its summary.
COMMANDS = {
    "sweep": ("sweep", "search for the best model of a column"),
    "resume": ("sweep", "go on with a stopped run, or give a finished one more time"),
    "leaderboard": ("sweep", "show a run's ranked models"),
    "predict": ("predict", "score new rows, or forecast"),
    "evaluate": ("predict", "measure a model on rows whose answers are known"),
    "profile": ("report", "describe a table and its traps, without training"),
    "report": ("report", "write a run's page again, with every explanation"),
    "export": ("deploy", "write a run's model as an automl file, ONNX or MLflow"),
    "serve": ("deploy", "answer predictions over HTTP"),
    "retrain": ("deploy", "fit a model's members on new data, without a search"),
    "future": ("predict", "write the future rows that a forecaster needs filled in"),
}


class _Terminated(KeyboardInterrupt):
    """SIGTERM. It unwinds as Ctrl-C does, which removes whatever is unfinished."""


class _Parser(argparse.ArgumentParser):
    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        sys.stdout.flush()  # while a full disk can still be reported
        super().exit(status, message)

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
    for name, (home, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if arguments[:1] == [name]:
            module = importlib.import_module(f"automl.cli.{home}")
            getattr(module, f"add_{name}_arguments")(command)
            command.set_defaults(run=getattr(module, f"run_{name}"))
    return parser.parse_args(arguments or ["--help"])


def run(arguments: list[str], started: float | None = None) -> int:
    """Run a command line in this process, and return its exit status."""
    try:
        args = parse(arguments)
        args.started = started or time.monotonic()
        args.run(args)
        sys.stdout.flush()
    except AutoMLError as error:
        _say(str(error))
        return 2
    except _Terminated:
        raise
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except OSError as error:
        _say(_describe(error))
        return 2
    return 0


def _describe(error: OSError) -> str:
    if "libomp" in str(error):
        return "LightGBM needs the OpenMP library. Install it with: brew install libomp"
    if "libgomp" in str(error):
        return "LightGBM needs the OpenMP library. Install your system's libgomp1 or libgomp."
    # Whatever writes a file names it in an error of its own.
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"Cannot write {error.filename or 'to standard output'}: {error.strerror}."
    return str(error)


def _say(message: str) -> None:
    with suppress(OSError):
        print("\n".join(map(printable, message.splitlines())), file=sys.stderr, flush=True)


def main() -> NoReturn:
    # The budget covers the interpreter's start too, which is all processor time.
    started, terminated = time.monotonic() - time.process_time(), False

    def terminate(*_: object) -> None:
        nonlocal terminated
        terminated = True
        # A finaliser or a library may swallow the exception, so it is raised until it arrives.
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGTERM]).start()
        if not isinstance(sys.exception(), _Terminated):  # or the clean-up would be cut short
            raise _Terminated

    stdout = _safe_stdout()
    try:
        signal.signal(signal.SIGTERM, terminate)
        with redirect_stdout(stdout):
            status = run(sys.argv[1:], started)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    except BaseException as error:
        # Joining a cluster installs Ray's handler, which exits with the signal's number.
        if not terminated and getattr(error, "code", None) != signal.SIGTERM:
            raise
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _say("Stopped by SIGTERM.")
        status = 143
    if status:
        gc.collect()  # closes the readers that an error left open, with their temporary files
    with suppress(OSError):
        sys.stderr.flush()
    # Every file is closed by now. A normal exit would spend up to a second unloading libraries,
    # and could crash under a fit that was abandoned at the deadline.
    os._exit(status)


def _safe_stdout() -> Any:
    """Text that the encoding lacks is escaped. Tables are UTF-8 bytes, and JSON is ASCII."""
    stdout: Any = sys.stdout
    if isinstance(stdout.buffer, io.RawIOBase):
        # Under PYTHONUNBUFFERED, a write that only partly fits on the disk would raise nothing.
        buffered = io.BufferedWriter(stdout.buffer)
        stdout = io.TextIOWrapper(buffered, stdout.encoding, line_buffering=True)
    stdout.reconfigure(errors="backslashreplace")
    return stdout
