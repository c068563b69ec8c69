"""A regressor's errors. A measured sample's outputs are the prediction, `lower` and `upper`."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd

from automl.leaderboard import ranking
from automl.model.supervised import Regressor
from automl.report import charts
from automl.report.blocks import Chart, Section
from automl.report.diagnostics import LINEAR_ROWS, linear_section, residual_charts
from automl.report.explanations import explanations
from automl.report.sample import Request, Sample, group_codes, validated
from automl.schema.cells import subsample
from automl.settings import PredictOptions
from automl.tasks.tabular import Tabular

BASELINE = ranking.BASELINE


@dataclass(kw_only=True)
class RegressionSample(Sample):
    # Some rows for the linear fit: encoded, their targets, their positions, and what they are.
    linear: tuple[np.ndarray, np.ndarray, np.ndarray, str]


def sweep_sections(request: Request) -> list[Section]:
    model, task = cast(Regressor, request.run.model), cast(Tabular, request.job.task)
    data = task.dataset
    some = subsample(len(data.y), LINEAR_ROWS)
    linear = data.features.values[some], data.y[some], data.rows[some], "of the training table"
    sample = RegressionSample(
        task.truth, request.candidate.scored, validated(task.validation), linear=linear
    )
    shown = {0: model.target.name}
    explained = explanations(request, task.metric.function, shown, "prediction")
    errors, linear_fit = sections(model, sample, str(request.run.path))
    return [errors, explained, linear_fit]


def measure(model: Regressor, table: pd.DataFrame, options: PredictOptions, origin: str) -> Sample:
    truth, outputs = model.labelled(table, options)
    known = ~np.isnan(model.target.encode(table, options))
    some = subsample(len(truth), LINEAR_ROWS)
    rows = np.flatnonzero(known)[some]
    return RegressionSample(
        truth,
        outputs,
        origin,
        subject=repr(model.target.name),
        metrics=model.metrics(options),
        units=group_codes(model, table, known),
        linear=(model.encoder.values(table, options, rows), truth.values[some], rows, origin),
    )


def sections(model: Regressor, sample: RegressionSample, location: str) -> list[Section]:
    true, predicted = sample.truth.values, sample.outputs[:, 0]
    residuals, weights = true - predicted, sample.truth.weights
    some = sample.some(charts.MAX_DOTS)
    source, name = sample.drawn_from(len(some)), charts.short(model.target.name)
    ends = [true.min(), true.max()]
    layout = charts.axes(
        f"true {name}", f"predicted {name}", {"anchor": "y2"}, {"domain": [0.22, 1]}
    )
    against_true = Chart(
        "Predicted against true",
        f"Exact predictions lie on the dashed line; below it, how many rows have each true value. "
        f"{source}",
        [
            charts.guide(ends, ends),
            charts.dots(true[some], predicted[some]),
            charts.histogram(true, weights, colour=charts.GREY, yaxis="y2"),
        ],
        layout | {"yaxis2": {"domain": [0, 0.18], "title": {"text": "rows"}, "nticks": 2}},
        wide=True,
        height=440,
    )
    histogram = Chart(
        "Residuals",
        f"A good model's errors gather narrowly around zero. {sample.drawn_from()}",
        [charts.histogram(residuals, weights)],
        charts.axes("true less predicted", "rows"),
    )
    standardized = (residuals[some] - residuals.mean()) / (residuals.std() or 1)
    more = residual_charts(predicted[some], residuals[some], standardized, "", source)
    return [
        Section("Errors", [against_true, histogram, *more]),
        linear_section(model.encoder, *sample.linear),
    ]
