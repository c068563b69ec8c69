"""The forecaster: an ensemble, the history that it forecasts from, and its intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from automl.families.forecasting.naive import SeasonalNaive
from automl.io.read import read_table
from automl.metrics.forecasting import DECILES, WITH_INTERVALS
from automl.model.base import Graph, Metadata, Model, Node, compute, warn_caller
from automl.model.ensemble import Ensemble
from automl.model.intervals import Intervals
from automl.settings import ForecastPredictOptions
from automl.tasks.backtests import Scored, against_actuals
from automl.tasks.forecasting import Forecasting
from automl.timeseries.grid import build_panel, future_rows, history_ends, identify, require_future
from automl.timeseries.layout import Layout
from automl.timeseries.observations import Observations
from automl.timeseries.panel import Cutoffs


@dataclass
class Forecaster(Model):
    """A fitted model that forecasts one or more time series."""

    layout: Layout
    history: Observations
    intervals: Intervals
    level: float

    @classmethod
    def build(
        cls, metadata: Metadata, ensemble: Ensemble, task: Forecasting, predictions: np.ndarray
    ) -> Self:
        scored = task.backtests.scored
        forecasts = np.full(scored.mask.shape, np.nan)
        forecasts[scored.mask] = predictions[:, 0]
        errors = scored.cutoffs.answers() - forecasts
        if task.layout.id_columns:
            intervals = Intervals.with_short_series(scored.cutoffs, forecasts, errors, ensemble)
        else:
            intervals = Intervals.calibrate(scored.cutoffs, forecasts, errors)
        return cls(metadata, ensemble, task.layout, task.observations, intervals, task.level)

    @property
    def graph(self) -> Graph:
        return {
            "encoder": Node(self._updated, ("rows", "options")),
            "ends": Node(lambda observed: history_ends(observed, self.layout), ("encoder",)),
            "features": Node(self._latest_cutoffs, ("encoder", "ends")),
            **self._ensemble_nodes("features"),
            "forecasts": Node(lambda x, y: y.reshape(len(x), -1), ("features", "combiner")),
            "intervals": Node(self.intervals.around, ("features", "forecasts", "level")),
        }

    def predict(self, rows: Any = None, **options: Any) -> pd.DataFrame:
        """Forecast every series over the horizon.

        Parameters
        ----------
        rows : DataFrame, path or URL, optional
            Newer history, or the future rows with the columns that are known in advance.

        Returns
        -------
        DataFrame
            The id columns, the time column, `prediction`, `lower` and `upper`.

        Examples
        --------
        >>> model.predict("future.csv", history="last_week.csv", level=95)
        """
        chosen = ForecastPredictOptions.of(options)
        # Read once, since a source may be a stream or a slow query.
        rows, options["history"] = (
            None if source is None else read_table(source, chosen)
            for source in (rows, chosen.history)
        )
        forecast = self.predict_quietly(rows, **options)
        warn_caller(self.warnings(rows, **options))
        return forecast

    predict_table = predict

    def predict_quietly(self, rows: Any = None, **options: Any) -> pd.DataFrame:
        chosen = ForecastPredictOptions.of(options)
        graph = self.graph
        values = {"rows": rows, "options": chosen, "level": chosen.level or self.level}
        observations, ends = (compute(graph, name, values) for name in ("encoder", "ends"))
        series, steps, times = future_rows(self.layout, observations, ends)
        require_future(self.layout, observations, ends, series, steps)
        forecasts = compute(graph, "forecasts", values)
        lower, upper = compute(graph, "intervals", values)
        cells = series, steps - ends[series]
        return identify(self.layout, observations, series, steps, times).assign(
            prediction=forecasts[cells], lower=lower[cells], upper=upper[cells]
        )

    def future(self, **options: Any) -> pd.DataFrame:
        """List the rows of the next forecast, to fill in and pass to `predict`.

        Returns
        -------
        DataFrame
            The id columns, the time column, and an empty column for each known in advance.

        Examples
        --------
        >>> model.predict(model.future().assign(price=9.99))
        """
        observations = self._updated(None, ForecastPredictOptions.of(options))
        ends = history_ends(observations, self.layout)
        table = identify(self.layout, observations, *future_rows(self.layout, observations, ends))
        return table.reindex(columns=[*table.columns, *self.layout.columns("known")])

    def evaluate(self, rows: Any, **options: Any) -> dict[str, float]:
        chosen = ForecastPredictOptions.of(options)
        scored, outputs = self.forecast_actuals(read_table(rows, chosen), chosen)
        truth = scored.truth()
        return {name: score(truth, outputs) for name, score in self.metrics().items()}

    def metrics(self) -> dict[str, Callable[..., float]]:
        return WITH_INTERVALS | self._custom_scores()

    def baseline(self) -> Self:
        return self._with_only("seasonal_naive", SeasonalNaive())

    def forecast_actuals(
        self, table: pd.DataFrame, options: ForecastPredictOptions
    ) -> tuple[Scored, np.ndarray]:
        """Forecast the table's values after the history: prediction, lower, upper and deciles."""
        scored = against_actuals(self.layout, self._updated(None, options), table, options)
        graph, values = self.graph, {"features": scored.cutoffs}
        forecasts = compute(graph, "forecasts", values)

        def around(level: float) -> tuple[np.ndarray, np.ndarray]:
            return compute(graph, "intervals", values | {"level": level})

        bounds = [around(100 - 200 * share) for share in DECILES[:4]]
        deciles = [*(low for low, _ in bounds), forecasts, *(high for _, high in bounds[::-1])]
        columns = [forecasts, *around(options.level or self.level), *deciles]
        return scored, np.column_stack([column[scored.mask] for column in columns])

    def self_test(self) -> np.ndarray:
        first = self.history.of_series(np.arange(len(self.history.keys)) < 3)
        return compute(self.graph, "combiner", {"encoder": first, "ends": first.extent()[1] + 1})

    def warnings(self, rows: Any = None, **options: Any) -> list[str]:
        chosen = ForecastPredictOptions.of(options)
        notes = []
        for source in (chosen.history, rows):
            if source is None:
                continue
            given = self._read(source, chosen, [])
            numbers, (first, last) = self.history.numbers_of(given), given.extent()
            if len(unknown := np.flatnonzero((numbers < 0) & (first > last))):
                notes.append(f"No history, so no forecast, for: {given.names(unknown)}.")
            if source is rows and self._only_covariates(given, chosen):
                if (first <= last).any():
                    notes.append(
                        f"The values of {self.layout.target!r} in the future rows were ignored. "
                        "To forecast from them, pass them as --history."
                    )
            elif (first <= last).any():
                absent = np.setdiff1d(np.arange(len(self.history.keys)), numbers[first <= last])
                if len(absent):
                    fate = "count as zero" if self.layout.gaps == "zero" else "stay as they were"
                    names = self.history.names(absent)
                    notes.append(f"These series have no newer history, and {fate}: {names}.")
        return notes

    def _latest_cutoffs(self, observations: Observations, ends: np.ndarray) -> Cutoffs:
        return build_panel(observations, self.layout, ends).latest()

    def _read(
        self, source: Any, options: ForecastPredictOptions, needed: list[str]
    ) -> Observations:
        return self.layout.read(read_table(source, options), options, needed)

    def _updated(self, rows: Any, options: ForecastPredictOptions) -> Observations:
        """The stored history, continued by `options.history` and by `rows`."""
        observations, known = self.history, self.layout.columns("known")
        if options.history is not None:
            needed = [self.layout.target, *known, *self.layout.columns("past")]
            observations = observations.continued_by(self._read(options.history, options, needed))
        if rows is not None:
            given = self._read(rows, options, known)
            if self._only_covariates(given, options):
                given = given.without_values()
            observations = observations.continued_by(given)
        return observations.with_values()

    def _only_covariates(self, given: Observations, options: ForecastPredictOptions) -> bool:
        """Whether rows that may have a target are just the steps to forecast, as in a test file."""
        if options.history is not None:
            return True
        ahead = given.steps - self._ends[self.history.numbers_of(given)[given.series]]
        inside = (ahead >= 0) & (ahead < self.layout.steps_ahead)
        return bool(self.layout.columns("known") and inside.all() and not self._reaches_on(given))

    def _reaches_on(self, given: Observations) -> bool:
        """Whether future rows for a forecast from the end of `given` are already stored."""
        return bool(self.history.steps.max() >= given.steps.max() + self.layout.horizon)

    @cached_property
    def _ends(self) -> np.ndarray:
        return history_ends(self.history, self.layout)
