"""What the clusters are like. Outputs are a row's cluster, its silhouette and its known class."""

from typing import cast

import numpy as np
import pandas as pd

from automl.leaderboard.ranking import TrialRecord
from automl.metrics import Truth, clustering
from automl.model.clusterer import Clusterer
from automl.report import charts
from automl.report.blocks import Block, Cell, Chart, Section, Table
from automl.report.sample import Request, Sample
from automl.settings import PredictOptions
from automl.tasks.clustering import Clustering

BASELINE = ""
_PROJECTED_COLUMNS = 300


def sweep_sections(request: Request) -> list[Section]:
    model, points = cast(Clusterer, request.run.model), cast(Clustering, request.job.task).scored
    origin = "of the table, which the clusters describe"
    (section,) = sections(model, Sample(Truth(points), model.ensemble.predict(points), origin), "")
    section.blocks += _against_count(request.run.records, request.job.task.validation)
    for title, table in model.tables().items():
        rows = [
            [Cell(v, long=True, opened=True) if isinstance(v, str) else v for v in row]
            for row in table.itertuples(index=False)
        ]
        section.blocks.append(Table(title, "From all rows.", list(table.columns), rows))
    return [section]


def measure(model: Clusterer, table: pd.DataFrame, options: PredictOptions, origin: str) -> Sample:
    truth, outputs = model.measured(table, options)
    metrics = clustering.metrics_for(outputs)
    subject = f"clusters, scored by {', '.join(metrics)},"
    return Sample(truth, outputs, origin, subject=subject, metrics=metrics)


def _against_count(records: list[TrialRecord], validation: str) -> list[Chart]:
    """The best of each score among the trials that found a number of clusters."""
    trials = pd.DataFrame(record.metrics for record in records if record.status == "ok")
    by_count = trials.groupby(trials["clusters"].round())
    shown = {
        "Sum of squares": (by_count["sum_of_squares"].min(), "Look for a bend: more add little."),
        "Silhouette": (by_count["silhouette"].max(), "Higher means better separated."),
    }
    return [
        Chart(
            f"{title} against the number of clusters",
            f"The best trial with each number. {meaning} From {validation}.",
            [charts.line(scores.index, scores, mode="lines+markers")],
            charts.axes("clusters", title.lower(), {"tickformat": "d", "dtick": 1}),
        )
        for title, (scores, meaning) in shown.items()
        if len(scores) > 1
    ]


def sections(model: Clusterer, sample: Sample, location: str) -> list[Section]:
    some = sample.some(charts.MAX_DOTS)
    points, labels = sample.truth.values[some].astype(float), sample.outputs[some, 0]
    points = (points - points.mean(axis=0))[:, np.argsort(-points.var(axis=0))[:_PROJECTED_COLUMNS]]
    directions = np.linalg.eigh(points.T @ points)[1][:, ::-1]
    x, y = np.pad(points @ directions[:, :2], [(0, 0), (0, 1)]).T[:2]
    present, sizes = np.unique(sample.outputs[:, 0].astype(int), return_counts=True)
    names = [f"cluster {label}" for label in present]
    traces = [
        charts.group_dots(x[labels == label], y[labels == label], name, label, size=6, opacity=0.6)
        for label, name in zip(present.tolist(), names, strict=True)
    ]
    flat = "The two directions in which the rows differ most; clusters may part in others."
    caption = f"{flat} {sample.drawn_from(len(some))}"
    layout = charts.axes("first principal component", "second principal component")
    blocks: list[Block] = [
        Chart("Map of the clusters", caption, traces, layout, height=400),
        charts.bars("Cluster sizes", sample.drawn_from(), names, sizes, "rows"),
    ]
    return [Section("Clusters", blocks)]
