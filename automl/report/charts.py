"""Plotly traces as plain dicts. Importing Plotly's own classes would cost a sweep a second."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from automl.report.blocks import Chart

Trace = dict[str, Any]
COLOURS = ["#2563c9", "#e8803a", "#1f9d7a", "#b8479b", "#7a62c9", "#c9a227", "#3aa7c9", "#c94a4a"]
BLUE, ORANGE, GREY = COLOURS[0], COLOURS[1], "#98a2b3"
MAX_DOTS = 1500
_LABEL_LENGTH = 24


def compact(values: Any, digits: int = 5) -> list[Any]:
    """Numbers for JSON, with no more digits than a chart can show; None where undefined."""
    array = np.asarray(values, float)
    finite = np.isfinite(array)
    if finite.any() and 1e-15 < (span := np.ptp(array[finite]) or abs(array[finite][0])) < 1e300:
        array = array.round(digits - int(np.ceil(np.log10(span))))
    cells = array.astype(object)
    cells[~finite] = None
    return cells.tolist()


def short(label: object) -> str:
    text = str(label)
    return text if len(text) <= _LABEL_LENGTH else text[: _LABEL_LENGTH - 1] + "…"


def axes(x: str, y: str, xaxis: Trace | None = None, yaxis: Trace | None = None) -> Trace:
    return {
        "xaxis": {"title": {"text": x}} | (xaxis or {}),
        "yaxis": {"title": {"text": y}} | (yaxis or {}),
    }


def ticks(labels: Sequence[object], step: int = 1) -> Trace:
    """Labels at 0, 1, 2: as values, Plotly would read them as dates, or merge the cut ones."""
    positions = list(range(0, len(labels), step))
    return {"tickvals": positions, "ticktext": [short(labels[i]) for i in positions]}


def line(x: Any, y: Any, name: str = "", colour: str = BLUE, **more: Any) -> Trace:
    return {
        "x": compact(x),
        "y": compact(y),
        "mode": "lines",
        "name": short(name),
        "showlegend": bool(name),
        "line": {"color": colour, "width": 2},
    } | more


def guide(x: Any, y: Any) -> Trace:
    """A dashed line to compare with."""
    style = {"color": GREY, "width": 1.2, "dash": "dash"}
    return line(x, y, hoverinfo="skip", line=style)


def dots(x: Any, y: Any, name: str = "", colour: str = BLUE, **more: Any) -> Trace:
    crowded = len(x) > 200
    marker = {"color": colour, "size": 5 if crowded else 8, "opacity": 0.4 if crowded else 0.8}
    return line(x, y, name, colour, mode="markers", marker=marker) | more


def group_dots(x: Any, y: Any, name: str, group: int, **marker: Any) -> Trace:
    """Dots in a numbered group's colour, and in another symbol each time the colours run out."""
    symbol, colour = divmod(group, len(COLOURS))
    trace = dots(x, y, name, COLOURS[colour])
    return trace | {"marker": trace["marker"] | {"symbol": symbol} | marker}


def columns(x: Any, y: Any, colour: str = BLUE, **more: Any) -> Trace:
    trace = {"type": "bar", "x": compact(x), "y": compact(y), "name": "", "showlegend": False}
    return trace | {"marker": {"color": colour}} | more


def histogram(values: np.ndarray, weights: np.ndarray | None = None, **more: Any) -> Trace:
    low, high = float(values.min()), float(values.max())
    if high - low <= 1e-9 * abs(high):
        return columns([low], [len(values)], **more)
    bins = int(np.clip(np.sqrt(len(values)), 8, 50))
    counts, edges = np.histogram(values, bins, weights=weights)
    return columns((edges[:-1] + edges[1:]) / 2, counts, **more)


def bars(title: str, caption: str, labels: Sequence[object], values: Any, unit: str) -> Chart:
    """Named bars, the first on top."""
    trace = columns(values, range(len(labels)), orientation="h", hoverinfo="text+x")
    trace["hovertext"] = [str(label) for label in labels]
    return Chart(title, caption, [trace], rows_layout(labels, unit), height=rows_height(labels))


def rows_layout(labels: Sequence[object], unit: str) -> Trace:
    rows = ticks(labels) | {"range": [len(labels) - 0.4, -0.6], "showgrid": False}
    return axes(unit, "", yaxis=rows) | {"bargap": 0.3}


def rows_height(labels: Sequence[object]) -> int:
    return max(70 + 26 * len(labels), 150)
