"""The curves that show how well probabilities rank rows, and whether they can be believed."""

from collections import defaultdict

import numpy as np

from automl.metrics.classification import ranked_counts
from automl.report import charts
from automl.report.blocks import Chart
from automl.report.sample import Sample

_CURVE_CELLS = 400_000
_CURVE_POINTS = 200
_CALIBRATION_BINS = 10
_FEWEST_IN_BIN = 5
_RARE_BELOW = 0.5  # probabilities that never reach this get finer bins
_SHARE = {"range": [-0.02, 1.02]}
_LOG = {"type": "log", "minorloglabels": "complete", "nticks": 6}
_PERCENT = _SHARE | {"tickformat": ".0%", "hoverformat": ".1%"}


def curves(sample: Sample, classes: dict[int, str]) -> list[Chart]:
    """One line in each chart for each of `classes`, against the rest."""
    points = sample.some(_CURVE_CELLS // len(classes))
    truth = sample.truth.take(points)
    weights = np.ones(len(points)) if truth.weights is None else truth.weights
    traces: dict[str, list[charts.Trace]] = defaultdict(list)
    for colour, (index, label) in zip(charts.COLOURS, classes.items(), strict=False):
        scores, is_positive = sample.outputs[points, index], truth.values == index
        name = label if len(classes) > 1 else ""
        for chart, (x, y) in _lines(is_positive, scores, weights).items():
            mode = "lines+markers" if chart in ("calibration", "scores") else "lines"
            traces[chart].append(charts.line(x, y, name, colour, mode=mode))
    top = min(max(max(trace["x"] + trace["y"], default=1) for trace in traces["calibration"]), 1)
    reach = _SHARE if top > _RARE_BELOW or not top else {"range": [-0.04 * top, 1.1 * top]}
    diagonal, source = charts.guide([0, 1], [0, 1]), sample.drawn_from(len(points))
    about = {
        "roc": (
            "ROC curve",
            "The nearer the top left corner, the better; the dashed line is guessing.",
            [diagonal],
            charts.axes("false positive rate", "true positive rate", _SHARE, _SHARE),
        ),
        "precision": (
            "Precision and recall",
            "What finding more of a class costs in false alarms.",
            [],
            charts.axes("recall", "precision", _SHARE, _SHARE),
        ),
        "gains": (
            "Cumulative gains",
            "How much of a class is among the rows that score highest.",
            [diagonal],
            charts.axes("rows taken, likeliest first", "class found", _PERCENT, _PERCENT),
        ),
        "lift": (
            "Lift",
            "How many times commoner a class is among those rows than overall.",
            [charts.guide([0, 1], [1, 1])],
            charts.axes("rows taken, likeliest first", "lift", _PERCENT, {"rangemode": "tozero"}),
        ),
        "calibration": (
            "Calibration",
            "On the dashed line, a probability of 0.8 comes true 80% of the time.",
            [diagonal],
            charts.axes("predicted probability", "observed share", reach, reach),
        ),
        "scores": (
            "Predicted probabilities",
            "The rows behind each point of the calibration chart; near-empty bins are left out.",
            [],
            charts.axes("predicted probability", "rows", reach, _LOG),
        ),
    }
    return [
        Chart(title, f"{meaning} {source}", guides + traces[key], layout)
        for key, (title, meaning, guides, layout) in about.items()
        if traces[key]
    ]


def _lines(
    is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    top = scores.max() if 0 < scores.max() < _RARE_BELOW else 1
    bins = np.minimum(scores / top * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    rows, predicted, observed = (np.bincount(bins, weights * v) for v in (1, scores, is_positive))
    filled = (rows > 0) & (np.bincount(bins) >= min(_FEWEST_IN_BIN, len(bins) // 20))
    middles = predicted[filled] / rows[filled]
    lines = {
        "calibration": (middles, observed[filled] / rows[filled]),
        "scores": (middles, rows[filled]),
    }
    _, hits, alarms = ranked_counts(is_positive, scores, weights)
    if not (hits[-1] and alarms[-1]):
        return lines
    # Points evenly spaced along the ROC curve, so that a rare class keeps its steep start.
    way = hits / hits[-1] + alarms / alarms[-1]
    kept = np.unique(np.searchsorted(way, np.linspace(1e-12, 2, _CURVE_POINTS)))
    hits, alarms = hits[kept], alarms[kept]
    recall, taken = hits / hits[-1], (hits + alarms) / (hits[-1] + alarms[-1])
    precision = hits / (hits + alarms)
    return lines | {
        "roc": (np.append(0, alarms / alarms[-1]), np.append(0, recall)),
        "precision": (np.append(0, recall), np.append(precision[0], precision)),
        "gains": (np.append(0, taken), np.append(0, recall)),
        "lift": (taken, recall / taken),
    }
