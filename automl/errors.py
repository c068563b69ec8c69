"""The errors a user can cause. The command prints them without a traceback and exits 2."""

import difflib
import importlib.util
from collections.abc import Iterable


class AutoMLError(Exception):
    """Root of every error that this package raises on purpose."""


class SettingsError(AutoMLError, ValueError):
    """An option or a search space is not valid."""


class DataError(AutoMLError, ValueError):
    """A table cannot be read or used as asked."""


class SearchError(AutoMLError):
    """The search could not run, or produced no model."""


class StorageError(AutoMLError):
    """A model file, run folder or output cannot be read or written."""


def did_you_mean(name: str, options: Iterable[str]) -> str:
    """A sentence, with its leading space, that offers the nearest option or lists them."""
    choices = list(options)
    by_lower_case = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return f" Did you mean {by_lower_case[close[0]]!r}?"
    return f" Choose from: {listing(choices, 20)}." if choices else ""


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quoted items for a message, cut to the first few."""
    shown = [repr(item) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Fail with the install command when an optional dependency is absent."""
    if any(importlib.util.find_spec(module) is None for module in modules):
        raise SettingsError(
            f"{purpose} needs the {extra!r} extra. "
            f'From a clone of automl-sweeper, run: pip install ".[{extra}]"'
        )


def printable(text: object) -> str:
    """Text from a user's table, with nothing in it that a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))
