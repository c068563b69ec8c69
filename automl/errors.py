"""The errors and findings that a user reads, and pieces of their messages."""

import difflib
import importlib.util
from collections.abc import Iterable
from dataclasses import dataclass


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


class DataWarning(UserWarning):
    """The rows to predict are usable, but unlike those that the model was trained on."""


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Fail with the install command when an optional dependency is absent."""
    if any(importlib.util.find_spec(module) is None for module in modules):
        raise SettingsError(
            f"{purpose} needs the {extra!r} extra. "
            f'From a clone of automl-sweeper, run: pip install ".[{extra}]"'
        )


def untrusted(risk: str) -> StorageError:
    """For a run or model that would run code of its maker's choosing."""
    return StorageError(f"{risk} If you trust its source, pass --trust (in Python, trust=True).")


@dataclass(frozen=True)
class Finding:
    """One entry of guardrails.json. The message states the problem and its remedy."""

    check: str
    columns: list[str]
    message: str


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


def printable(text: object) -> str:
    """Text from a user's table, with nothing in it that a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 or noun.endswith('s') else 's'}"
