"""A forecaster's errors. A measured sample's outputs are the forecast, its bounds and deciles."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from automl.errors import DataError, SettingsError, did_you_mean
from automl.metrics.forecasting import ForecastTruth
from automl.model.forecaster import Forecaster
from automl.report import charts
from automl.report.blocks import Block, Chart, Section, Table, Widget
from automl.report.sample import Request, Sample
from automl.settings import PredictOptions
from automl.tasks.backtests import Scored
from automl.tasks.forecasting import Forecasting
from automl.timeseries.grid import future_rows, history_ends, require_future
from automl.timeseries.panel import Cutoffs, spans

BASELINE = "seasonal_naive"
_WORST = 15
_DRAWN_POINTS = 30_000  # of history, over all series in the page
_MIN_HISTORY = 150
_HORIZONS_OF_HISTORY = 7
_SERIES_TO_RESAMPLE = 10
_SLOW_SECONDS = 0.1
_NOUN = "forecast value"


@dataclass(kw_only=True)
class ForecastSample(Sample):
    scored: Scored
    level: float
    label: str  # for the scored forecasts, in a legend
    asked: Sequence[int] = ()  # series that the page has to offer
    max_series: float = np.inf  # that there is time to forecast
    onward: bool = False  # whether to draw the forecast from the end of the history too

    def resampled(self, points: np.ndarray, draws: np.ndarray) -> ForecastTruth:
        whole = cast(ForecastTruth, self.truth)
        truth = whole.take(points)
        # A series that was drawn twice has to count as two.
        return replace(truth, series=draws) if self.units is whole.series else truth


def sweep_sections(request: Request) -> list[Section]:
    model, task = cast(Forecaster, request.run.model), cast(Forecasting, request.job.task)
    origin = f"of {task.validation}, each made from the history before it"
    # A quick model's latency is the cost of a call, not of a series.
    latency = request.candidate.record.predict_ms / 1000
    seconds = max(request.deadline - time.monotonic(), _SLOW_SECONDS)
    sample = ForecastSample(
        task.truth,
        request.candidate.scored,
        origin,
        _NOUN,
        scored=task.backtests.scored,
        level=model.level,
        label="backtests",
        asked=_numbers(model, request.series),
        max_series=seconds / latency if latency > _SLOW_SECONDS else np.inf,
        onward=True,
    )
    return sections(model, sample, str(request.run.path))


def _numbers(model: Forecaster, names: Sequence[str]) -> list[int]:
    known = {_name(model, i): i for i in range(len(model.history.keys))} if names else {}
    for name in names:
        if name not in known:
            raise SettingsError(f"--series: the run has no {name!r}.{did_you_mean(name, known)}")
    return [known[name] for name in names]


def measure(model: Forecaster, table: pd.DataFrame, options: PredictOptions, origin: str) -> Sample:
    scored, outputs = model.forecast_actuals(table, options)
    truth, level = scored.truth(), options.level or model.level
    units = truth.series
    if len(np.unique(units)) < _SERIES_TO_RESAMPLE:
        # Errors at neighbouring steps are alike, so they are drawn in runs.
        units = np.arange(len(truth)) // round(np.sqrt(len(truth)))
    return ForecastSample(
        truth,
        outputs,
        origin,
        _NOUN,
        subject=f"{model.layout.target!r}, {model.layout.horizon} steps ahead,",
        metrics=model.metrics(),
        units=units,
        scored=scored,
        level=level,
        label="forecast",
    )


def sections(model: Forecaster, sample: ForecastSample, location: str) -> list[Section]:
    truth = cast(ForecastTruth, sample.truth)
    errors = sample.outputs[:, 0] - truth.values
    scaled = np.abs(errors) / np.where(truth.absolute_scale > 0, truth.absolute_scale, np.nan)
    mase, mae, bias, level = (
        _means(truth.series, values) for values in (scaled, np.abs(errors), errors, truth.values)
    )
    present = np.unique(truth.series)
    worst = present[np.lexsort((-mae[present], -np.nan_to_num(mase[present])))]
    steps, source = sample.scored.steps_ahead, sample.drawn_from()
    unit = "mean absolute scaled error" if np.isfinite(scaled).any() else "mean absolute error"
    by_step = _means(steps, scaled if np.isfinite(scaled).any() else np.abs(errors))
    ahead = {"tickformat": "d", "dtick": 1} if len(by_step) < 15 else {}
    blocks: list[Block] = [
        Chart(
            "Error by step",
            f"How the error grows with the distance ahead. {source}",
            [charts.line(np.arange(len(by_step)) + 1, by_step, mode="lines+markers")],
            charts.axes("steps ahead", unit, ahead, {"rangemode": "tozero"}),
            wide=len(worst) == 1,
            height=320 if len(worst) < 8 else 420,
        )
    ]
    if len(worst) > 1:
        rows = [[_name(model, i), mase[i], mae[i], bias[i], level[i]] for i in worst[:_WORST]]
        caption = (
            "A MASE of 1 is the error of repeating the last season in the series' own history; "
            f"a positive bias is a forecast too high. {source}"
        )
        columns = ["series", "MASE", "MAE", "bias", "mean actual"]
        blocks.append(Table("The worst series", caption, columns, rows, wide=False))
    return [Section("Forecasts", [_series_picker(model, sample, worst, mase, level), *blocks])]


def _means(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    known, size = np.isfinite(values), groups.max() + 1
    counts = np.bincount(groups[known], minlength=size)
    return np.bincount(groups[known], values[known], size) / np.where(counts, counts, np.nan)


def _name(model: Forecaster, series: int) -> str:
    return "/".join(model.history.keys[series]) or model.layout.target


def _series_picker(
    model: Forecaster, sample: ForecastSample, worst: np.ndarray, mase: np.ndarray, size: np.ndarray
) -> Widget:
    panel, scored = sample.scored.cutoffs.panel, sample.scored
    length = max(_MIN_HISTORY, _HORIZONS_OF_HISTORY * panel.horizon)
    room = int(max(min(_DRAWN_POINTS / min(length, panel.lengths.max()), sample.max_series), 2))
    largest = worst[np.argsort(-np.abs(size[worst]), kind="stable")]
    few = worst[: min(_WORST, room // 2)]
    listed = np.isin(largest, few) | (np.arange(len(largest)) < room - len(few))
    listed |= len(largest) <= room
    chosen = pd.unique(np.append(np.array(sample.asked, int), largest[listed]))
    mase = np.append(mase, np.full(len(model.history.keys), np.nan))  # some were never scored

    shown = np.minimum(panel.lengths[chosen], length)
    firsts = panel.first_steps[chosen] + panel.lengths[chosen] - shown
    steps = np.unique(spans(firsts, shown + panel.horizon))
    tested = np.isin(scored.cutoffs.series, chosen)
    cutoffs, mask = scored.cutoffs.take(tested), scored.mask[tested]
    forecasts = np.full(mask.shape, np.nan)
    forecasts[mask] = sample.outputs[scored.spread(tested), 0]
    groups: dict[str, tuple[Cutoffs, np.ndarray]] = {"scored": (cutoffs, forecasts)}
    caption = sample.drawn_from()
    if sample.onward and _knows_future(model):
        latest = panel.latest().take(chosen)
        groups["onward"] = latest, model.ensemble.predict(latest).reshape(len(latest), -1)
    elif sample.onward:
        caption += " The forecast itself needs future values of the known columns."
    if sample.onward:
        caption += " The bands were sized on these backtests."
    if len(chosen) < len(worst):
        caption += f" Listed: the largest and the worst, {len(chosen)} of {len(worst):,} series."
        caption += " `automl report --series` adds others." * sample.onward

    drawn: dict[int, dict[str, Any]] = {}
    for series, first, count in zip(chosen.tolist(), firsts, shown, strict=True):
        stop = panel.starts[series] + panel.lengths[series]
        drawn[series] = {
            "name": _name(model, series) + f" (MASE {mase[series]:.2f})" * bool(mase[series] >= 0),
            "start": int(np.searchsorted(steps, first)),
            "actual": charts.compact(panel.values[stop - count : stop]),
            "scored": [],
            "onward": [],
        }
    for kind, (cutoffs, forecasts) in groups.items():
        lines = np.stack([forecasts, *model.intervals.around(cutoffs, forecasts, sample.level)], 1)
        for series, step, line in zip(cutoffs.series.tolist(), cutoffs.steps, lines, strict=True):
            if step >= steps[drawn[series]["start"]]:
                start = int(np.searchsorted(steps, step))
                drawn[series][kind].append([start, *charts.compact(line)])
    times = model.layout.frequency.times(steps)
    if times.dtype.kind == "M":
        times = np.datetime_as_string(times, unit="auto")
    data = {
        "target": charts.short(model.layout.target),
        "level": sample.level,
        "horizon": panel.horizon,
        "label": sample.label,
        "times": times.tolist(),
        "series": list(drawn.values()),
    }
    title = "History, backtests and forecast" if sample.onward else "Forecasts and actual values"
    return Widget("series", title, caption, data)


def _knows_future(model: Forecaster) -> bool:
    layout, history = model.layout, model.history
    if not layout.columns("known"):
        return True
    ends = history_ends(history, layout)
    try:
        require_future(layout, history, ends, *future_rows(layout, history, ends)[:2])
    except DataError:
        return False
    return True
