"""Makes flags of a group of options, and prepares a command's imports."""

import argparse
import inspect
import types
import typing
from collections.abc import Iterator
from typing import Any, Literal

from automl.settings import Options, flag


def _alternatives(annotation: Any) -> Iterator[Any]:
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        yield from (each for each in typing.get_args(annotation) if each is not type(None))
    else:
        yield annotation


def _metavar(name: str, kinds: list[Any]) -> str:
    origin = typing.get_origin(kinds[0])
    if origin is Literal:
        return "|".join(typing.get_args(kinds[0]))
    by_kind = {list: "A,B", dict: "A=X,B=Y", int: "N"}
    return by_kind.get(origin or kinds[0], name.rpartition("_")[2].upper())


def add_options(parser: argparse.ArgumentParser, options: type[Options]) -> None:
    """One flag a field, grouped in the help by the class that declares it."""
    for owner in options.__mro__:
        declared = inspect.get_annotations(owner)
        own = [name for name in options.model_fields if name in declared]
        if not own:
            continue
        group = parser.add_argument_group(
            owner.__name__.removesuffix("Options").lower() + " options"
        )
        for name in own:
            field = options.model_fields[name]
            kinds = list(_alternatives(field.annotation))
            how: dict[str, Any] = {"metavar": _metavar(name, kinds)}
            if kinds == [bool]:
                both = field.default is not False
                how = {"action": argparse.BooleanOptionalAction if both else "store_true"}
            text = (field.description or "").replace("%", "%%")
            group.add_argument(flag(name), default=argparse.SUPPRESS, help=text, **how)


def given(args: argparse.Namespace, options: type[Options]) -> dict[str, Any]:
    """The flags of the group that were on the command line."""
    return {name: value for name, value in vars(args).items() if name in options.model_fields}


def add_trust(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust", action="store_true", help="allow custom estimators and metrics, which run code"
    )
