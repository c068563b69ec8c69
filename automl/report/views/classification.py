"""A classifier's errors: the confusion matrix, each class, and the curves."""

import shlex
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from automl.leaderboard import ranking
from automl.metrics import classification as metrics
from automl.metrics.classification import METRICS, ClassTruth, ranked_counts
from automl.model.supervised import Classifier
from automl.report import charts
from automl.report.blocks import Block, Chart, Section, Table, Widget
from automl.report.explanations import explanations
from automl.report.sample import Request, Sample, group_codes, validated
from automl.settings import PredictOptions

BASELINE = ranking.BASELINE
_SLIDER_STEPS = 1000
_MATRIX_CLASSES = 100
_LABELLED_CLASSES = 12  # up to here the matrix has its figures written in
_CURVE_CLASSES = 8
_RANKED_CELLS = 1_000_000
_RARE_ROWS = 200  # of the rarer of two classes, in a resample
_CURVE_CELLS = 400_000
_CURVE_POINTS = 200
_CALIBRATION_BINS = 10
_MIN_IN_BIN = 5
_RARE_BELOW = 0.5  # probabilities that never reach this get finer bins
_SHARE = {"range": [-0.02, 1.02]}
_LOG = {"type": "log", "minorloglabels": "complete", "nticks": 6}
_PERCENT = _SHARE | {"tickformat": ".0%", "hoverformat": ".1%"}


def sweep_sections(request: Request) -> list[Section]:
    model = cast(Classifier, request.run.model)
    task = request.job.task
    sample = Sample(task.truth, request.candidate.scored, validated(task.validation))
    shown = {index: str(model.classes_[index]) for index in _curve_classes(sample)}
    score = partial(task.metric.function, threshold=model.threshold)
    explained = explanations(request, score, shown, "probability")
    return [*sections(model, sample, str(request.run.path)), explained]


def measure(model: Classifier, table: pd.DataFrame, options: PredictOptions, origin: str) -> Sample:
    truth, outputs = model.labelled(table, options)
    cut, counts = model.cut(options), np.bincount(truth.values)
    positive, is_binary = model.target.positive, outputs.shape[1] == 2
    rarest = counts[counts > 0].min() if is_binary else len(truth)
    return Sample(
        truth,
        outputs,
        origin,
        subject=repr(model.target.name) + (f" = {model.classes_[positive]}" if is_binary else ""),
        metrics=model.metrics(options),
        units=group_codes(model, table, ~np.isnan(model.target.encode(table, options))),
        min_rows=_RARE_ROWS * len(truth) // int(rarest),
        threshold=cut,
    )


def sections(model: Classifier, sample: Sample, location: str) -> list[Section]:
    labels = [str(label) for label in model.classes_]
    threshold = model.threshold if sample.threshold is None else sample.threshold
    counts = metrics.confusion(cast(ClassTruth, sample.truth), sample.outputs, threshold)
    errors: list[Block] = (
        [_slider(sample, labels, counts, threshold, location)]
        if len(labels) == 2
        else [*_matrices(sample, labels, counts)]
    )
    errors.append(_by_class(sample, labels, counts, threshold))
    shown = {index: labels[index] for index in _curve_classes(sample)}
    if len(labels) == 2:
        lead = f"How well the probability of {labels[next(iter(shown))]!r} ranks the rows."
    else:
        some = "Each class" if len(shown) == len(labels) else f"The {len(shown)} commonest classes"
        lead = f"{some} against the rest."
    return [Section("Errors", errors), Section("Curves", [*curves(sample, shown)], lead)]


def _curve_classes(sample: Sample) -> list[int]:
    if sample.outputs.shape[1] == 2:
        return [cast(ClassTruth, sample.truth).positive]
    support = np.bincount(sample.truth.values)
    commonest = np.argsort(-support, kind="stable")[:_CURVE_CLASSES]
    return sorted(commonest[support[commonest] > 0].tolist())


def _slider(
    sample: Sample, labels: list[str], counts: np.ndarray, threshold: float, location: str
) -> Widget:
    truth = cast(ClassTruth, sample.truth)
    positive = truth.positive
    cuts = np.arange(_SLIDER_STEPS + 1) / _SLIDER_STEPS
    step = np.searchsorted(cuts, sample.outputs[:, positive], side="right") - 1
    cells = np.bincount(2 * step + (truth.values == positive), truth.weights, 2 * len(cuts))
    called_positive = cells.reshape(-1, 2)[::-1].cumsum(axis=0)[::-1]
    data = {
        "negative": labels[1 - positive],
        "positive": labels[positive],
        "alarms": called_positive[:, 0].tolist(),
        "hits": called_positive[:, 1].tolist(),
        "saved": {
            "threshold": threshold,
            "hits": counts[positive, positive],
            "alarms": counts[1 - positive, positive],
        },
        "command": f"automl predict {shlex.quote(location)} DATA --threshold",
    }
    caption = f"A row is called {labels[positive]!r} from this probability up."
    title = "Confusion matrix and threshold"
    return Widget("threshold", title, f"{caption} {sample.drawn_from()}", data)


def _matrices(sample: Sample, labels: list[str], counts: np.ndarray) -> list[Chart]:
    support = counts.sum(axis=1)
    kept = np.sort(np.argsort(-support, kind="stable")[:_MATRIX_CLASSES])
    names, cells = [labels[index] for index in kept], np.ix_(kept, kept)
    shares = counts / np.where(support > 0, support, np.nan)[:, None]
    few = len(kept) <= _LABELLED_CLASSES
    marks = charts.ticks(names, len(kept) // 26 + 1) | {"showgrid": False}
    layout = charts.axes("predicted", "true", marks, marks | {"autorange": "reversed"})
    cut = f"The {len(kept)} commonest classes. " if len(kept) < len(labels) else ""

    def matrix(title: str, about: str, values: np.ndarray, style: str) -> Chart:
        trace = {
            "type": "heatmap",
            "z": charts.compact(values[cells], 9 if values is counts else 4),
            "zmin": 0,
            "colorscale": [[0, "#f5f8fd"], [1, "#1b4a99"]],
            "showscale": not few,
            "colorbar": {"thickness": 10, "outlinewidth": 0, "tickformat": style},
            "xgap": 2 * few,
            "ygap": 2 * few,
            "meta": {"labels": names},  # page.js names each cell's pair from these
            "texttemplate": f"%{{z:{style}}}" if few else "",
            "hovertemplate": f"%{{text}}: %{{z:{style}}}<extra></extra>",
        }
        caption = f"{about} {cut}{sample.drawn_from()}"
        return Chart(title, caption, [trace], layout, height=340 if few else 520)

    return [
        matrix("Confusion matrix", "Correct predictions lie on the diagonal.", counts, ",.7~r"),
        matrix("Confusion matrix, as shares", "Each true class adds up to 100%.", shares, ".1~%"),
    ]


def _by_class(sample: Sample, labels: list[str], counts: np.ndarray, threshold: float) -> Table:
    some = sample.some(_RANKED_CELLS // len(labels))
    truth, outputs = sample.truth.take(some), sample.outputs[some]

    def against_rest(index: int) -> list[float]:
        two = replace(truth, values=(truth.values == index).astype(int), positive=1)  # type: ignore[call-arg]
        scores = outputs[:, [index, index]]
        return [METRICS[name].function(two, scores) for name in ("roc_auc", "average_precision")]

    rates = (metrics.precisions, metrics.recalls, metrics.specificities, metrics.f1_scores)
    figures = np.column_stack([counts.sum(axis=1), counts.sum(axis=0), *(f(counts) for f in rates)])
    rows = [[label, *figures[i].tolist(), *against_rest(i)] for i, label in enumerate(labels)]
    caption = f"At the threshold {threshold:.4g}. " * (len(labels) == 2) + sample.drawn_from()
    if len(some) < len(sample):
        caption += f" The last two columns are from {len(some):,} of them."
    columns = ["class", "rows", "predicted", "precision", "recall", "specificity", "F1"]
    return Table("Each class", caption, [*columns, "ROC AUC", "average precision"], rows)


def curves(sample: Sample, classes: dict[int, str]) -> list[Chart]:
    """One line in each chart for each of `classes`, against the rest."""
    some = sample.some(_CURVE_CELLS // len(classes))
    truth = sample.truth.take(some)
    weights = np.ones(len(some)) if truth.weights is None else truth.weights
    traces: dict[str, list[charts.Trace]] = defaultdict(list)
    for colour, (index, label) in zip(charts.COLOURS, classes.items(), strict=False):
        scores, is_positive = sample.outputs[some, index], truth.values == index
        name = label if len(classes) > 1 else ""
        for chart, (x, y) in _lines(is_positive, scores, weights).items():
            mode = "lines+markers" if chart in ("calibration", "scores") else "lines"
            traces[chart].append(charts.line(x, y, name, colour, mode=mode))
    top = min(max(max(trace["x"] + trace["y"], default=1) for trace in traces["calibration"]), 1)
    reach = _SHARE if top > _RARE_BELOW or not top else {"range": [-0.04 * top, 1.1 * top]}
    diagonal, source = charts.guide([0, 1], [0, 1]), sample.drawn_from(len(some))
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
    filled = (rows > 0) & (np.bincount(bins) >= min(_MIN_IN_BIN, len(bins) // 20))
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
