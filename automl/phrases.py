"""Pieces of the messages that a user reads."""

import difflib
from collections.abc import Iterable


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
