"""Permutation importance and partial dependence, on rows that the models did not train on."""

import math
import shlex
import time
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from automl.errors import count
from automl.features.encoders import CategoryEncoder, DateEncoder, NumberEncoder, TextEncoder
from automl.model.ensemble import Ensemble
from automl.model.explain import BLOCK_CELLS, Mixer
from automl.model.tabular import TabularModel
from automl.report import charts
from automl.report.blocks import Chart, Notes, Section
from automl.report.sample import Request, Score
from automl.storage.run import Run
from automl.storage.snapshot import Job
from automl.tasks.tabular import Tabular

_MIN_SECONDS = 0.1
_SECONDS_PER_COLUMN = 5e-4  # to encode it
_SAMPLE_ROWS = 4000
_ENCODED_PER_SECOND = 6000  # rows; leaves most of the time for predicting, even with text
_MAX_SHUFFLES = 5
_MIN_ROWS = 100  # an importance from fewer is noise
_TIMED_ROWS = 48
_MAX_COLUMNS = 150
_STORED_CELLS = 20_000_000
_IMPORTANCE_SHARE = 0.6  # of the time
_BARS = 20
_DEPENDENCE_COLUMNS = 6
_DEPENDENCE_ROWS = 400
_GRID = 14


@dataclass
class _Fold:
    ensemble: Ensemble  # the saved ensemble, with only the models of one fit
    rows: np.ndarray  # in the sample: those that this fit left out


def explanations(request: Request, score: Score, outputs: dict[int, str], unit: str) -> Section:
    """The section of explanations. Partial dependence shows the named `outputs`, in `unit`."""
    section = Section("Explanations", lead="What the saved model relies on, in your own columns.")
    needed = _MIN_SECONDS + _SECONDS_PER_COLUMN * request.job.task.shape.columns
    if request.deadline - time.monotonic() >= needed:
        explainer = _Explainer(request.run, request.job, request.deadline)
        if ranking := explainer.importance(score):
            section.blocks = [ranking[1], *explainer.dependence(ranking[0], outputs, unit)]
        if not explainer.cut_short:
            return section
    left_out = "These are from fewer rows or columns than usual" if section.blocks else "Left out"
    command = f"automl report {shlex.quote(str(request.run.path))}"
    section.blocks.append(Notes([f"{left_out}, to save time. `{command}` adds the rest."]))
    return section


class _Explainer:
    def __init__(self, run: Run, job: Job, deadline: float) -> None:
        self.model, self.task = cast(TabularModel, run.model), cast(Tabular, job.task)
        self.deadline, self.cut_short = deadline, False
        self.random = np.random.default_rng(0)
        self.names = self.model.encoder.schema.names
        members = self.model.ensemble.members
        # A refitted member has seen every row. The run still has the model that was validated.
        refitted = self.task.may_refit
        predictors = [
            run.folder.trial_predictors(m.name, run.trust) if refitted else m.predictors
            for m in members
        ]
        models = max(map(len, predictors))
        fit = self.task.left_out_by(models)
        usable = np.flatnonzero(fit >= 0)
        size = min(_SAMPLE_ROWS, BLOCK_CELLS // len(self.model.encoder.names), len(usable))
        if (encodable := (deadline - time.monotonic()) * _ENCODED_PER_SECOND) < size:
            size, self.cut_short = max(int(encodable), 1), True
        self.sample = self.random.choice(usable, size, replace=False)
        rows = self.task.dataset.rows[self.task.scored_rows[self.sample]]
        self.mixer = Mixer.of(self.model.encoder, (job.table.iloc[rows], job.settings))
        self.folds = []
        for index in np.unique(fit[self.sample]):
            own = [
                replace(m, predictors=[p[index * len(p) // models]])
                for m, p in zip(members, predictors, strict=True)
            ]
            ensemble = replace(self.model.ensemble, members=own)
            self.folds.append(_Fold(ensemble, np.flatnonzero(fit[self.sample] == index)))
        self.values = self.mixer.values[:, self.model.encoder.first_outputs]
        self.row_seconds = self.call_seconds = 0.0

    def predict(
        self, fold: _Fold, rows: np.ndarray, columns: np.ndarray, donors: np.ndarray
    ) -> np.ndarray:
        """(changes, rows, outputs), where change `i` takes `columns[i]` from `donors[i]`."""
        rows, columns, donors = np.broadcast_arrays(rows, columns[:, None], donors)
        model = replace(self.model, ensemble=fold.ensemble)
        size, outputs = BLOCK_CELLS // (self.mixer.row_cells + 100), []
        for start in range(0, rows.size, size):
            row, column, donor = (a.flat[start : start + size] for a in (rows, columns, donors))
            mixed = np.repeat(row[:, None], len(self.names), axis=1)
            mixed[np.arange(len(row)), column] = donor
            outputs.append(model.predict_encoded(self.mixer.mix(mixed)))
        return np.concatenate(outputs).reshape(*rows.shape, -1)

    def time_models(self) -> None:
        """Learn what a call costs, and what each of its rows adds."""
        fold, timings = self.folds[0], []
        for size in (_TIMED_ROWS, 1, 4 * _TIMED_ROWS):
            rows, started = np.resize(fold.rows, size), time.monotonic()
            self.predict(fold, rows, np.zeros(1, int), rows)
            timings.append(time.monotonic() - started)
            if time.monotonic() + 5 * timings[-1] * (size > 1) > self.deadline:
                self.row_seconds = math.inf
                return
        self.call_seconds = timings[1]
        self.row_seconds = max(timings[2] - timings[1], timings[2] / 4) / size

    def affordable(self, wanted: int, changes: int, share: float) -> list[tuple[_Fold, np.ndarray]]:
        """Up to `wanted` rows, by fold: as many as `share` of the time left can predict."""
        seconds = (self.deadline - time.monotonic()) * share
        calls = int(np.clip(seconds / 2 / (self.call_seconds + 1e-9), 1, len(self.folds)))
        folds = self.folds[:calls]
        seconds -= len(folds) * self.call_seconds
        rows = int(np.clip(seconds / (changes * self.row_seconds + 1e-12), 0, wanted))
        self.cut_short |= rows < wanted or len(folds) < len(self.folds)
        total = sum(len(fold.rows) for fold in folds)
        batches = [(f, np.resize(f.rows, round(rows * len(f.rows) / total))) for f in folds]
        return [(fold, batch) for fold, batch in batches if len(batch)]

    def importance(self, score: Score) -> tuple[list[int], Chart] | None:
        """The columns, most important first, and their chart."""
        if math.isfinite(self.deadline):
            self.time_models()
        columns = self.candidates()
        cells = len(columns) * self.task.shape.outputs
        wanted = min(_MAX_SHUFFLES * len(self.sample), _SAMPLE_ROWS, _STORED_CELLS // cells)
        used, outputs = [], []
        for fold, rows in self.affordable(wanted, len(columns) + 1, _IMPORTANCE_SHARE):
            if time.monotonic() > self.deadline:
                self.cut_short = True
                break
            donors = self.random.integers(len(self.sample), size=(len(columns), len(rows)))
            # The first change takes a row's own cell, and so gives the score to compare with.
            outputs.append(self.predict(fold, rows, np.r_[0, columns], np.vstack([rows, donors])))
            used.append(rows)
        if self.cut_short and sum(map(len, used)) < _MIN_ROWS:
            return None
        rows, metric = np.concatenate(used), self.task.metric
        truth = self.task.truth.take(self.sample[rows])
        scores = np.array([score(truth, each) for each in np.concatenate(outputs, axis=1)])
        harm = (scores[0] - scores[1:]) * (1 if metric.greater_is_better else -1)
        order = np.argsort(-harm, kind="stable")
        caption = f"How much worse {metric.name} gets when a column's values are shuffled. "
        if len(columns) < len(self.names):
            caption += f"Of the {len(columns)} columns most correlated with the target. "
        caption += "Columns that repeat each other share their importance. "
        chart = charts.bars(
            "Permutation importance",
            caption + self.drawn_from(rows),
            [self.names[column] for column in columns[order[:_BARS]]],
            harm[order[:_BARS]],
            f"harm to {metric.name}",
        )
        return columns[order].tolist(), replace(chart, wide=True)

    def candidates(self) -> np.ndarray:
        if len(self.names) <= _MAX_COLUMNS:
            return np.arange(len(self.names))
        strength = correlations(self.values, self.task.truth.values[self.sample])
        strength[list(self.mixer.ngrams)] = np.inf
        return np.argsort(-strength, kind="stable")[:_MAX_COLUMNS]

    def dependence(self, ranking: list[int], outputs: dict[int, str], unit: str) -> list[Chart]:
        grids = {column: self.grid(column) for column in ranking[: 3 * _DEPENDENCE_COLUMNS]}
        grids = dict([item for item in grids.items() if len(item[1]) > 1][:_DEPENDENCE_COLUMNS])
        if not grids:
            return []
        columns = np.repeat(list(grids), [len(grid) for grid in grids.values()])
        donors = np.concatenate(list(grids.values()))[:, None]
        batches = self.affordable(min(_DEPENDENCE_ROWS, len(self.sample)), len(columns), 0.9)
        if self.cut_short and sum(len(rows) for _, rows in batches) < _MIN_ROWS // 5:
            return []
        rows = np.concatenate([rows for _, rows in batches])
        predicted = np.concatenate([self.predict(*b, columns, donors) for b in batches], axis=1)
        weights = self.task.truth.take(self.sample[rows]).weights
        means = np.average(predicted, axis=1, weights=weights if np.any(weights) else None)
        if len(outputs) == 1:
            unit = f"{unit} of {charts.short(*outputs.values())}"
        caption = "The mean prediction if every row had this value. " + self.drawn_from(rows)
        drawn = []
        for column, grid in grids.items():
            traces, axis = self.curves(column, grid, means[columns == column], outputs)
            title = f"Partial dependence on {self.names[column]}"
            layout = charts.axes(charts.short(self.names[column]), unit, axis)
            drawn.append(Chart(title, caption, traces, layout, height=280))
        return drawn

    def grid(self, column: int) -> np.ndarray:
        """Rows whose cells step through the column's usual values."""
        encoder, values = self.model.encoder.encoders[column], self.values[:, column]
        known = np.flatnonzero(~np.isnan(values))
        if isinstance(encoder, TextEncoder) or not len(known):
            return known[:0]
        distinct, first = np.unique(values[known], return_index=True)
        if isinstance(encoder, CategoryEncoder) or len(distinct) <= _GRID:
            return known[first[:_GRID]]
        usual = np.quantile(values[known], np.linspace(0.02, 0.98, _GRID), method="nearest")
        if usual[0] == usual[-1]:
            usual = np.quantile(distinct, np.linspace(0, 1, _GRID), method="nearest")
        return known[first[np.unique(np.searchsorted(distinct, usual))]]

    def curves(
        self, column: int, grid: np.ndarray, means: np.ndarray, outputs: dict[int, str]
    ) -> tuple[list[charts.Trace], charts.Trace]:
        """A column's partial dependence for each output, and the settings of its axis."""
        encoder = self.model.encoder.encoders[column]
        x, axis = self.values[grid, column].astype(float), {}
        style: charts.Trace = {"mode": "lines+markers"}
        if isinstance(encoder, CategoryEncoder):
            labels = [*encoder.levels, "(rare values)"]
            x, axis = np.arange(len(x)), charts.ticks([labels[int(code)] for code in x])
            style = {"mode": "markers"}
        elif isinstance(encoder, NumberEncoder):
            x += encoder.origin
        elif isinstance(encoder, DateEncoder):
            dates = np.datetime64(encoder.origin) + (x * 86400).astype("m8[s]")
            style, axis = style | {"x": dates.astype(str).tolist()}, {"type": "date"}
        traces = [
            charts.line(x, means[:, index], label * (len(outputs) > 1), colour)
            | style
            | {"marker": {"size": 10 if style["mode"] == "markers" else 5, "color": colour}}
            for colour, (index, label) in zip(charts.COLOURS, outputs.items(), strict=False)
        ]
        return traces, axis

    def drawn_from(self, rows: np.ndarray) -> str:
        used = count(len(np.unique(rows)), "row")
        return f"From {used}, each predicted by the fold's models that did not train on it."


def correlations(values: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The size of each column's correlation with the target; a missing value counts as usual."""
    known = ~np.isnan(values)
    filled = np.where(known, values, 0).astype(float)
    centred = np.where(known, filled - filled.sum(axis=0) / known.sum(axis=0).clip(1), 0)
    return np.abs((target - target.mean()) @ centred) / np.linalg.norm(centred, axis=0).clip(1e-300)
