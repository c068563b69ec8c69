"""The forecasting task, in which backtests take the place of folds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from automl.checks.timeseries import check_columns, find_test_overlap
from automl.errors import Finding, SettingsError, count, listing
from automl.families import Family, Params, Stage
from automl.families.forecasting import MIN_VALUES, LocalFamily, PanelShape, TrainingData
from automl.io.read import read_table
from automl.metrics import Metric
from automl.metrics.custom import choose_metric
from automl.metrics.forecasting import METRICS, ForecastTruth
from automl.settings import Settings
from automl.tasks import Plan, Task, digest
from automl.tasks.backtests import Backtests, StoredBacktests, against_actuals, scales
from automl.timeseries.discovery import discover
from automl.timeseries.grid import build_panel, history_ends, identify
from automl.timeseries.layout import Layout
from automl.timeseries.observations import Observations
from automl.timeseries.panel import Cutoffs, Panel

# Up to this many steps of history, a global model is trained twice, to see more of it.
CHEAP_HISTORY = 5000
# With this many backtest forecasts, fitted weights are as good as an average of the best trials.
EVEN_ODDS_FORECASTS = 15
_WITHOUT_SEASON = {"season": "last", "profile": "level"}  # what these anchors amount to
_TABLE_OPTIONS = (
    "group_column",
    "fold_column",
    "weight_column",
    "threshold",
    "positive_class",
    "monotone",
    "embeddings",
)


@dataclass
class Forecasting(Task):
    name = "forecasting"
    family_package = "forecasting"

    layout: Layout
    observations: Observations
    panel: Panel
    backtests: Backtests
    truth: ForecastTruth
    shape: PanelShape
    metric: Metric
    findings: list[Finding]
    level: float
    seed: int
    overlap: np.ndarray  # the table positions of the rows that the test table took away
    held_out: pd.DataFrame | None = None

    def __post_init__(self) -> None:
        backtests = self.backtests
        self.metrics = {name: m for name, m in METRICS.items() if name != self.metric.name}
        self.folds = backtests.points(backtests.fold_windows)
        self.validation = (
            f"{len(backtests.training_ends)} backtests of {backtests.window_steps} steps"
        )
        self.refits = True
        self.shrinkage = EVEN_ODDS_FORECASTS / (EVEN_ODDS_FORECASTS + self.shape.cutoffs)

    @classmethod
    def plan(
        cls,
        table: pd.DataFrame,
        settings: Settings,
        layout: Layout | None = None,
        windows: StoredBacktests | None = None,
    ) -> Self:
        """A stored run's `layout` and `windows` are used as they are, without any check."""
        settings.refuse(_TABLE_OPTIONS, "forecasts")
        if settings.test_fraction:
            raise SettingsError(
                "A forecast cannot be tested on a random share of rows: "
                "put the last steps in a table of their own and pass it as --test."
            )
        findings: list[Finding] = []
        stored = layout is not None
        if layout is None:
            layout, rows, findings = discover(table, settings)
        else:
            rows = layout.parse(table, settings, layout.schema.names)
        held_out, overlap = None, np.empty(0, np.intp)
        if settings.test is not None:
            held_out = read_table(settings.test, settings)
        if windows is not None:
            overlap = windows.overlap
        elif held_out is not None and not stored:
            overlap = find_test_overlap(rows, layout.read(held_out, settings, []), layout)
        if len(overlap):
            table = _without(table, overlap)
            rows = layout.parse(table, settings, [])
            message = (
                f"The test table starts within the history, so training leaves out "
                f"{count(len(overlap), 'row')} from its first step on, and keeps {len(table):,}."
            )
            findings.append(Finding("test_overlap", [], message))
        if not stored:
            checked, leaks = check_columns(table, rows, layout, settings)
            layout, findings = layout.without(leaks), checked + findings
        observations = layout.observe(rows).with_values()
        panel = build_panel(observations, layout, history_ends(observations, layout))
        if windows is None:
            backtests = Backtests.plan(panel, layout.horizon, settings.folds)
        else:
            backtests = windows.backtests(panel)
        truth = backtests.scored.truth()
        shape = PanelShape(
            rows=int(panel.lengths.sum()),
            columns=panel.known.shape[1] + panel.past.shape[1],
            outputs=panel.horizon,
            series=len(panel.lengths),
            cutoffs=len(backtests.scored.cutoffs),
            seasons=panel.seasons,
            zero_share=float(np.sum(panel.values == 0) / np.sum(~np.isnan(panel.values))),
        )
        metric = choose_metric(settings, METRICS, _default_metric(shape, truth))
        findings += _unusual_series(panel, observations, layout)
        if held_out is not None:
            # A test table that cannot be scored should say so before the search.
            against_actuals(layout, observations, held_out, settings)
        return cls(
            *(layout, observations, panel, backtests, truth, shape, metric, findings),
            level=settings.level,
            seed=settings.seed,
            overlap=overlap,
            held_out=held_out,
        )

    def to_plan(self) -> Plan:
        hashed = digest(self.panel.values, self.panel.known, self.panel.past, self.truth.values)
        return Plan(self.layout, [StoredBacktests.of(self.backtests, self.overlap)], hashed)

    def describe(self) -> list[str]:
        layout, panel = self.layout, self.panel
        bounds = np.array([panel.first_steps.min(), panel.latest().steps.max() - 1])
        first, last = map(layout.show, layout.frequency.times(bounds))
        seasons = " and ".join(str(season) for season in layout.seasons if season > 1)
        zone = f", on the clock of {layout.clock.zone}" if layout.clock.zone else ""
        lines = [
            f"Forecasting {layout.target!r} {layout.horizon:,} steps ahead, "
            f"for {self.shape.series:,} series from {first} to {last}.",
            f"Frequency: {layout.frequency}{zone} (--frequency). "
            f"Seasons: {f'{seasons} steps' if seasons else 'none'} (--seasons).",
        ]
        history = self.observations.steps < panel.latest().steps[self.observations.series]
        absent = max(self.shape.rows - int(history.sum()), 0)
        meaning = "zero" if layout.gaps == "zero" else "unknown"
        lines.append(f"Absent rows ({absent:,}) count as {meaning} (--gaps {layout.gaps}).")
        if len(self.overlap):
            lines.append(f"Left out for the test: {count(len(self.overlap), 'row')}.")
        treatments = {
            "Static": layout.columns("static"),
            "Known in advance": layout.columns("known"),
            "Past only (--known-columns if you will have their future)": layout.columns("past"),
        }
        lines += [f"{how}: {listing(names, 30)}." for how, names in treatments.items() if names]
        return lines + ([f"Holidays: {layout.holidays}."] if layout.holidays else [])

    def without_test_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table that was planned, as far as it is trained on."""
        return _without(table, self.overlap)

    def normalise(self, params: Params) -> Params:
        seasons, same = self.panel.seasons, dict(params)
        if seasons[0] == 1 and "anchor" in same:
            same["anchor"] = _WITHOUT_SEASON.get(same["anchor"], same["anchor"])
        if seasons[0] == 1 and "seasonal" in same:
            same["seasonal"] = False
        if same.get("season") == "main" and len(seasons) == 1 and "form" in same:
            same["season"] = "all"
        return same

    def one_input(self) -> Cutoffs:
        return self.panel.latest().take(slice(1))

    def fits(self, family: Family) -> list[slice]:
        return self.backtests.points(self._fit_windows(family))

    def _fit_windows(self, family: Family) -> list[int]:
        folds = self.backtests.fold_windows
        if isinstance(family, LocalFamily) or self.shape.rows > CHEAP_HISTORY:
            return [0, folds[-1]]
        return [0, folds[len(folds) // 2], folds[-1]]

    def train(
        self, family: Family, params: Params, fit: int | None, threads: int
    ) -> Iterator[Stage]:
        if fit is None:
            history, scored = self.panel.latest(), self.backtests.between(0, 0)
        else:
            first, stop = self._fit_windows(family)[fit : fit + 2]
            history = self.panel.before(self.backtests.training_ends[first])
            scored = self.backtests.between(first, stop)
        squared, weights = self.metric.surrogate == "squared", np.ones(len(history))
        if (unit := getattr(self.metric, "unit", None)) and not isinstance(family, LocalFamily):
            weights = _inverse(scales(history)[unit]) ** (0.5 if squared else 1)
        data = TrainingData(history, scored.cutoffs, weights, squared, self.seed, threads)
        for stage in family.fit(data, family.config(params).model):
            yield Stage(stage.predictions[scored.mask.ravel()], stage.freeze)

    def loss_weights(self) -> np.ndarray | None:
        unit = getattr(self.metric, "unit", None)
        if unit is None:
            return None
        weights = _inverse(getattr(self.truth, unit))
        # Every series counts alike, however many of its values are known.
        weights /= np.bincount(self.truth.series)[self.truth.series]
        return weights / weights.mean() if weights.any() else None

    def validation_table(self, predictions: np.ndarray) -> pd.DataFrame:
        scored = self.backtests.scored
        series, steps = self.truth.series, scored.spread(scored.cutoffs.steps)
        sizes = [fold.stop - fold.start for fold in self.folds]
        columns = {
            "fold": np.repeat(np.arange(len(sizes)) + 1, sizes),
            "steps_ahead": scored.steps_ahead + 1,
            "actual": self.truth.values,
            "prediction": predictions[:, 0],
        }
        rows = identify(self.layout, self.observations, series, steps + scored.steps_ahead)
        return pd.concat([rows, pd.DataFrame(columns)], axis=1)


def _without(table: pd.DataFrame, positions: np.ndarray) -> pd.DataFrame:
    return table.iloc[np.delete(np.arange(len(table)), positions)]


def _inverse(scale: np.ndarray) -> np.ndarray:
    return 1 / np.where(scale > 0, scale, np.inf)


def _default_metric(shape: PanelShape, truth: ForecastTruth) -> str:
    if not (truth.absolute_scale > 0).any():
        return "mae"
    # Where most values are zero, MASE is best for a forecast of nothing.
    return "rmsse" if shape.zero_share > 0.5 else "mase"


def _unusual_series(panel: Panel, observations: Observations, layout: Layout) -> list[Finding]:
    latest = panel.latest()
    short = latest.observed < MIN_VALUES
    varied = ~short & ~latest.constant
    enough = min(2 * panel.seasons[0] + panel.horizon, np.median(panel.lengths) / 2)
    kinds = {
        "short": (short, f"have under {MIN_VALUES} values and are forecast by their mean"),
        "constant": (latest.constant & ~short, "never change and are forecast to stay so"),
        "new": (
            varied & (panel.lengths < enough),
            "began late, so their seasons may not show in their forecasts",
        ),
        "ended": (
            latest.steps < latest.steps.max(),
            "end before the others and are forecast from their own last value "
            "(--gaps zero if absent rows mean zero)",
        ),
        "intermittent": (
            varied & (latest.reduce(np.add, panel.values == 0) > latest.observed / 2),
            "are zero most of the time, so their forecasts are rates and not single sales",
        ),
    }
    return [
        Finding(
            f"{kind}_series",
            layout.id_columns,
            f"{chosen.sum():,} series {what}: {observations.names(np.flatnonzero(chosen))}.",
        )
        for kind, (chosen, what) in kinds.items()
        if chosen.any()
    ]
