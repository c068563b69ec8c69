"""What the clusters are like. Outputs are a row's cluster, its silhouette and its known class."""

from typing import cast

import numpy as np
import pandas as pd

from automl.metrics import clustering
from automl.metrics.base import Truth
from automl.model.clusterer import Clusterer
from automl.report import charts
from automl.report.blocks import Block, Cell, Chart, Section, Table
from automl.report.request import Request
from automl.report.sample import Sample, Score
from automl.settings.predicting import PredictOptions
from automl.tasks.clustering import Clustering

BASELINE = ""
_SILHOUETTE_ROWS = 4000
_PROJECTED_COLUMNS = 300


def sweep_sections(request: Request) -> list[Section]:
    model, points = cast(Clusterer, request.run.model), cast(Clustering, request.job.task).scored
    origin = "of the table, which the clusters describe"
    (section,) = sections(model, Sample(Truth(points), model.vote.predict(points), origin), "")
    for title, table in model.tables().items():
        rows = [
            [
                Cell(value, long=True, opened=True) if isinstance(value, str) else value
                for value in row
            ]
            for row in table.itertuples(index=False)
        ]
        section.blocks.append(Table(title, "From all rows.", list(table.columns), rows))
    return [section]


def measure(model: Clusterer, table: pd.DataFrame, options: PredictOptions, origin: str) -> Sample:
    from sklearn.metrics import silhouette_samples

    points = model.design.apply(model.encoder.values(table, options), np.float32)
    outputs = np.full((len(points), 3), np.nan)
    outputs[:, 0] = model.vote.predict(points)[:, 0]
    some = np.random.default_rng(0).permutation(len(points))[:_SILHOUETTE_ROWS]
    is_defined = 1 < len(np.unique(outputs[some, 0])) < len(some)
    outputs[some, 1] = silhouette_samples(points[some], outputs[some, 0]) if is_defined else 0
    if model.target is not None and model.target.name in table.columns:
        outputs[:, 2] = model.target.encode(table, options)
    metrics: dict[str, Score] = {
        "silhouette": lambda _, rows: float(pd.Series(rows[:, 1]).mean()),
        "sum_of_squares": lambda t, rows: clustering.sum_of_squares(
            t.values, rows[:, 0].astype(int)
        ),
    }
    if not np.isnan(outputs[:, 2]).all():
        metrics["adjusted_rand"] = _agreement
    subject = f"clusters, scored by {', '.join(metrics)},"
    return Sample(Truth(points), outputs, origin, subject=subject, metrics=metrics)


def _agreement(truth: Truth, outputs: np.ndarray) -> float:
    known = outputs[~np.isnan(outputs[:, 2])][:, [2, 0]].astype(int)
    return clustering.adjusted_rand(*known.T) if len(known) else np.nan


def sections(model: Clusterer, sample: Sample, location: str) -> list[Section]:
    some = sample.some(charts.MOST_DOTS)
    points, labels = sample.truth.values[some].astype(float), sample.outputs[some, 0]
    points = (points - points.mean(axis=0))[:, np.argsort(-points.var(axis=0))[:_PROJECTED_COLUMNS]]
    directions = np.linalg.eigh(points.T @ points)[1][:, ::-1]
    x, y = np.pad(points @ directions[:, :2], [(0, 0), (0, 1)]).T[:2]
    present, sizes = np.unique(sample.outputs[:, 0].astype(int), return_counts=True)
    names, traces = [f"cluster {label}" for label in present], []
    for label, name in zip(present.tolist(), names, strict=True):
        turn, colour = divmod(label, len(charts.COLOURS))
        trace = charts.dots(x[labels == label], y[labels == label], name, charts.COLOURS[colour])
        traces.append(
            trace | {"marker": trace["marker"] | {"symbol": turn, "size": 6, "opacity": 0.6}}
        )
    flat = "The two directions in which the rows differ most; clusters may part in others."
    layout = charts.axes("first principal component", "second principal component")
    blocks: list[Block] = [
        Chart(
            "Map of the clusters",
            f"{flat} {sample.drawn_from(len(some))}",
            traces,
            layout,
            height=400,
        ),
        charts.bars("Cluster sizes", sample.drawn_from(), names, sizes, "rows"),
    ]
    return [Section("Clusters", blocks)]
