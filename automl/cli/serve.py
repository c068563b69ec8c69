"""automl serve"""

import argparse

from automl.cli.imports import import_lightgbm_alone
from automl.cli.options import add_options, add_trust, given
from automl.cli.output import warn
from automl.errors import require_extra
from automl.settings.serving import ServeOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Requests need the key in AUTOML_API_KEY; if it is unset, one is generated."
    parser.add_argument("model", metavar="MODEL", help="a model file or run folder")
    add_trust(parser)
    add_options(parser, ServeOptions)


def run(args: argparse.Namespace) -> None:
    options = ServeOptions.of(given(args, ServeOptions))
    require_extra("serve", "Serving", "fastapi", "uvicorn")

    from automl.serve.server import serve

    import_lightgbm_alone(args.trust)
    serve(args.model, options, args.trust, warn)
