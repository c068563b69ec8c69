"""Prints results on standard output."""

import json
import math
import sys
from typing import TYPE_CHECKING, Any

from automl.phrases import printable

if TYPE_CHECKING:
    import pandas as pd


def show(value: Any) -> str:
    """A cell as a person reads it."""
    if isinstance(value, float):
        if not math.isfinite(value):
            return ""
        return f"{value:,.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:.5g}"
    if isinstance(value, bool):
        return "yes" * value
    return "" if value is None or str(value) == "<NA>" else printable(value)


def encodable(text: str) -> str:
    """The text as standard output shows it, with escapes for what its encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def print_table(frame: "pd.DataFrame") -> None:
    """Aligned columns, never cut to the terminal's width."""
    columns = []
    for name, cells in frame.items():
        texts = [encodable(text) for text in (printable(name), *map(show, cells.tolist()))]
        width = max(map(len, texts))
        align = str.rjust if cells.dtype.kind in "iuf" else str.ljust
        columns.append([align(text, width) for text in texts])
    for row in zip(*columns, strict=True):
        print("  ".join(row).rstrip())


def print_json(content: Any) -> None:
    """Strict JSON: an undefined number is null."""
    strict = json.loads(json.dumps(content, default=str), parse_constant=lambda _: None)
    print(json.dumps(strict, indent=2))


def warn(message: str) -> None:
    print(printable(message), file=sys.stderr)
