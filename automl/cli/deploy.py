"""The commands export, serve and retrain."""

import argparse
import time

from automl.cli.options import add_options, add_trust, given
from automl.cli.output import print_table, show, warn
from automl.errors import SettingsError, printable, require_extra
from automl.settings import ExportOptions, RetrainOptions, ServeOptions


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="RUN", help="a run folder or model file")
    add_trust(parser)
    add_options(parser, ExportOptions)


def run_export(args: argparse.Namespace) -> None:
    from automl.deploy.export import export_model

    options = given(args, ExportOptions)
    for line in export_model(args.source, trust=args.trust, **options):
        print(printable(line))


def add_serve_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Requests need the key in AUTOML_API_KEY; if it is unset, one is generated."
    parser.add_argument("model", metavar="MODEL", help="a model file or run folder")
    add_trust(parser)
    add_options(parser, ServeOptions)


def run_serve(args: argparse.Namespace) -> None:
    options = ServeOptions.of(given(args, ServeOptions))
    require_extra("serve", "Serving", "fastapi", "uvicorn")

    from automl.deploy.serve import serve

    serve(args.model, options, args.trust, warn)


def add_retrain_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file or run folder")
    parser.add_argument("data", metavar="DATA", help="all the rows to learn from")
    add_trust(parser)
    add_options(parser, RetrainOptions)


def run_retrain(args: argparse.Namespace) -> None:
    options = given(args, RetrainOptions)
    if "out" not in options:
        raise SettingsError("Say where to write the new model with --out.")

    from automl.deploy.retrain import retrain

    result = retrain(args.model, args.data, trust=args.trust, **options)
    if result.comparison is not None:
        print_table(result.comparison)
        print()
    metadata, seconds = result.model.metadata, time.monotonic() - args.started
    for line in [
        *result.notes,
        f"Retrained {metadata.name} in {seconds:.1f} s, {metadata.metric} {show(metadata.score)} "
        f"over {metadata.validation}: {args.out}",
    ]:
        print(printable(line))
