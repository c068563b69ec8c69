"""The blocks of a report, as plain data, and the page that shows them."""

import functools
import importlib.util
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from automl.files import atomic_path, bundled

# No text of a user's can spell this, since its brackets would be escaped.
_PLOTLY_PLACE = b"<plotly/>"


def number(value: float, digits: int = 4) -> str:
    """A number as a person reads it; a dash where it is undefined."""
    if not math.isfinite(value):
        return "\N{EN DASH}"
    if max(10 ** (digits - 1), 10_000) <= abs(value) < 1e12:
        return f"{value:,.0f}"
    if 10 ** (digits - 1) <= abs(value) < 10_000:
        return f"{value:.0f}"  # it may be a year
    return f"{value + 0.0:.{digits}g}"


@dataclass
class Cell:
    text: str
    order: float | None = None  # what it sorts by, if not by its text
    bars: Sequence[float] = ()  # a small histogram, each from 0 to 1
    long: bool = False  # cut to one line until it is clicked
    opened: bool = False  # long, but shown whole from the start

    @classmethod
    def of(cls, value: Any) -> Cell:
        if isinstance(value, Cell):
            return value
        if isinstance(value, bool | str) or value is None:
            return cls("" if value is None else str(value))
        text = number(value) if isinstance(value, float) else f"{value:,}"
        return cls(text, float(value) if math.isfinite(value) else None)


@dataclass
class Table:
    title: str
    caption: str
    columns: list[str]
    rows: Sequence[Sequence[Any]]
    wide: bool = True
    marked: int | None = None  # a row to highlight

    def __post_init__(self) -> None:
        self.rows = [[Cell.of(value) for value in row] for row in self.rows]
        self.numeric = [
            any(row[index].order is not None for row in self.rows)
            for index in range(len(self.columns))
        ]


@dataclass
class Chart:
    """`traces` and `layout` are Plotly's. Every string in them is shown as text, not markup."""

    title: str
    caption: str  # says which rows it is drawn from
    traces: list[dict[str, Any]]
    layout: dict[str, Any]
    wide: bool = False
    height: int = 320


@dataclass
class Notes:
    lines: list[str]
    title: str = ""
    warning: bool = False


@dataclass
class Command:
    text: str
    caption: str = ""


@dataclass
class Tiles:
    """Headline figures: a label, a value and a detail for each."""

    tiles: list[tuple[str, str, str]]


@dataclass
class Widget:
    """Something interactive: reports/widgets/<name>.html, with its script, is given `data`."""

    name: str
    title: str
    caption: str
    data: dict[str, Any]


Block = Table | Chart | Notes | Command | Tiles | Widget


@dataclass
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)
    lead: str = ""


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(bundled("reports")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,
    )
    environment.filters["kind"] = lambda block: type(block).__name__.lower()
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def _plotly() -> bytes:
    package = importlib.util.find_spec("plotly")
    assert package is not None and package.origin is not None
    return Path(package.origin).with_name("package_data").joinpath("plotly.min.js").read_bytes()


def write_page(path: Path, kind: str, title: str, subtitle: str, sections: list[Section]) -> None:
    template = _templates().get_template("page.html")
    sections = [section for section in sections if section.blocks]
    html = template.render(kind=kind, title=title, subtitle=subtitle, sections=sections)
    before, after = html.encode(errors="replace").split(_PLOTLY_PLACE)
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.writelines([before, b"<script>", _plotly(), b"</script>", after])
