"""automl future"""

import argparse
from pathlib import Path

from automl.cli.imports import import_lightgbm_alone
from automl.cli.options import add_options, given
from automl.errors import SettingsError
from automl.settings.forecasting import HistoryOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a forecaster's model file or run folder")
    parser.add_argument("--out", metavar="FILE", type=Path, help="default: CSV on standard output")
    add_options(parser, HistoryOptions)


def run(args: argparse.Namespace) -> None:
    from automl.data.outputs import check_output
    from automl.data.write import write_table
    from automl.model.file import load_model
    from automl.model.forecaster import Forecaster

    options = given(args, HistoryOptions)
    check_output(args.out, args.model, options.get("history"), kind="table")
    import_lightgbm_alone()
    model = load_model(args.model)
    if not isinstance(model, Forecaster):
        raise SettingsError(
            f"{args.model} is a {model.card.task} model. Only a sweep with --horizon has a future."
        )
    write_table([model.future(**options)], args.out)
