"""Scores one model, or two on the same rows, with bootstrap intervals and a page."""

import copy
import os
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from automl.errors import SettingsError, count
from automl.io.read import read_table
from automl.io.sources import describe_source
from automl.io.write import check_output
from automl.keywords import EvaluateKeywords
from automl.model.base import Model
from automl.model.file import load_model
from automl.model.tabular import TabularModel
from automl.report.blocks import (
    Block,
    Cell,
    Chart,
    Notes,
    Section,
    Table,
    Tiles,
    Widget,
    number,
    write_page,
)
from automl.report.sample import LEVEL, Sample, bootstrap_intervals, point_scores, resampled_scores
from automl.report.views import view_of
from automl.settings import EvaluateOptions, import_named, with_options

_LETTERS = "AB"


@dataclass
class _Measured:
    location: str
    model: Model
    sample: Sample
    warnings: list[str] = field(default_factory=list)


@dataclass
class Evaluation:
    """The scores that `automl.evaluate` returns. `write_page(path)` saves them with charts.

    Attributes
    ----------
    table : pandas.DataFrame
        By metric: its `score`, `lower` and `upper`, and the `baseline`'s score. A second
        model adds `other` and `difference` (score less other), with bounds such as `other_lower`.
    warnings : list of str
        Drift in the rows, and whatever could not be scored.
    """

    table: pd.DataFrame
    source: str
    measured: list[_Measured]
    inputs: list[Any] = field(default_factory=list, repr=False)

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(text for each in self.measured for text in each.warnings))

    def _repr_html_(self) -> str:
        return self.table.to_html(float_format=number, border=0)

    def write_page(self, path: Path | str) -> None:
        """Write the scores and the charts of the errors as one offline HTML page."""
        check_output(Path(path), *self.inputs, kind="page")
        first = self.measured[0]
        view = view_of(first.model.metadata.task)
        each = [view.sections(m.model, m.sample, m.location) for m in self.measured]
        sections = each[0] if len(each) == 1 else list(map(_side_by_side, *each, strict=False))
        title = " against ".join(each.location for each in self.measured)
        subtitle = f"{self.source}: {count(len(first.sample), first.sample.noun)} scored"
        opening = [self._summary(), self._scores()]
        write_page(Path(path), "Evaluation", title, subtitle, opening + sections)

    def _interval(self, metric: str, column: str) -> str:
        prefix = "" if column == "score" else f"{column}_"
        low, high = self.table.loc[metric, [f"{prefix}lower", f"{prefix}upper"]]
        return "" if np.isnan(low) else f"{number(low)} to {number(high)}"

    def _summary(self) -> Section:
        metadata, table = self.measured[0].model.metadata, self.table
        metric = metadata.metric if metadata.metric in table.index else table.index[0]

        def tile(label: str, column: str) -> tuple[str, str, str]:
            interval = self._interval(metric, column)
            detail = f"{LEVEL}% interval: {interval}" if interval else ""
            return label, number(table.loc[metric, column]), detail

        if len(self.measured) == 1:
            score = number(table.score[metric])
            lead = f"The model, {metadata.name}, scores {metric} {score} here."
            swept = (f"{metadata.metric} in its sweep", number(metadata.score), metadata.validation)
            tiles = [tile(metric, "score"), swept]
        else:
            lead = " ".join(
                f"{letter} is {each.location} ({each.model.metadata.name})."
                for letter, each in zip(_LETTERS, self.measured, strict=True)
            )
            low, high = table.loc[metric, ["difference_lower", "difference_upper"]]
            if low > 0 or high < 0:
                lead += f" {_LETTERS[int(high < 0)]}'s {metric} is higher by more than chance."
            elif not np.isnan(low):
                lead += f" These rows cannot tell their {metric} apart."
            tiles = [tile(f"A: {metric}", "score"), tile(f"B: {metric}", "other")]
            tiles.append(tile("A less B", "difference"))
        blocks: list[Block] = [Tiles(tiles)]
        if self.warnings:
            blocks.append(Notes(self.warnings, "About these rows", warning=True))
        return Section("Summary", blocks, lead)

    def _scores(self) -> Section:
        shown = {"score": "score"}
        if len(self.measured) == 2:
            shown = {"score": "A", "other": "B", "difference": "A less B"}
        rows, baseline = [], ["baseline"] * ("baseline" in self.table)
        for metric, row in self.table.iterrows():
            pairs = [(row[name], Cell(self._interval(metric, name), long=True)) for name in shown]
            rows.append([metric, *(cell for pair in pairs for cell in pair), *row[baseline]])
        heads = [head for name in shown.values() for head in (name, f"{LEVEL}% interval")]
        caption = f"Intervals are by the bootstrap. {self.measured[0].sample.drawn_from()}"
        return Section("Scores", [Table("", caption, ["metric", *heads, *baseline], rows)])


def _side_by_side(first: Section, second: Section) -> Section:
    blocks: list[Block] = []
    for pair in zip_longest(first.blocks, second.blocks):
        for letter, block in zip(_LETTERS, pair, strict=True):
            if isinstance(block, Chart | Table | Widget):
                block = replace(block, title=f"{letter}: {block.title}")
                blocks.append(replace(block, wide=False) if isinstance(block, Chart) else block)
    leads = first.lead if first.lead == second.lead else f"A: {first.lead} B: {second.lead}"
    return Section(first.title, blocks, leads)


@with_options(EvaluateOptions)
def evaluate(
    model: Any,
    rows: Any,
    against: Any = None,
    *,
    trust: bool = False,
    **options: Unpack[EvaluateKeywords],
) -> Evaluation:
    """Score a model on rows whose target is known, with bootstrap confidence intervals.

    Parameters
    ----------
    model : Model or path
        A model, a model file or a run's folder.
    rows : table, path or URL
        Anything that `automl.read_table` reads.
    against : Model or path, optional
        A second model to compare on the same rows.
    trust : bool, default False
        Whether a model file may import code that it names, such as a custom metric.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> automl.evaluate("model.automl", "test.csv").table
    """
    given = EvaluateOptions.of(options)
    models = [_opened(each, trust) for each in (model, against) if each is not None]
    if len(tasks := {each.metadata.task for _, each in models}) > 1:
        raise SettingsError(f"Models of {' and '.join(sorted(tasks))} cannot be compared.")
    table, source = read_table(rows, given), describe_source(rows)
    predicting = {name: v for name, v in options.items() if name not in ("resamples", "metric")}
    custom = tuple(metric for _, each in models for metric in each.custom_metrics)
    if given.metric is not None:
        custom += (import_named(given.metric) if isinstance(given.metric, str) else given.metric,)
    for _, opened in models:
        opened.custom_metrics = custom
    measure = view_of(tasks.pop()).measure
    measured = [_Measured(at, m, measure(m, table, given, f"of {source}")) for at, m in models]
    for each in measured:
        if isinstance(each.model, TabularModel):
            each.warnings = each.model.warnings(table, **predicting)
            if unscored := len(table) - len(each.sample):
                each.warnings.append(f"Not scored, for lack of a target: {count(unscored, 'row')}.")
        if (metric := each.model.metadata.metric) not in each.sample.metrics:
            named = each.model.metadata.settings.get("metric")
            remedy = "it cannot be imported here; name it with --metric"
            each.warnings.append(
                f"The model's own metric {metric}, {named}, is left out: "
                f"{remedy if trust else 'pass --trust'}."
            )
    samples = [each.sample for each in measured]
    if samples[0].subject != samples[-1].subject or len(samples[0]) != len(samples[-1]):
        raise SettingsError(
            f"The two models cannot be compared: the first predicts {samples[0].subject} on "
            f"{len(samples[0]):,} rows, the second {samples[1].subject} on {len(samples[1]):,}."
        )
    results = [
        (point_scores(each), resampled_scores(each, given.resamples, samples[0]))
        for each in samples
    ]
    if against is not None:
        results.append((results[0][0] - results[1][0], results[0][1] - results[1][1]))
    columns: dict[str, np.ndarray] = {}
    for name, (scores, resampled) in zip(("score", "other", "difference"), results, strict=False):
        prefix = "" if name == "score" else f"{name}_"
        lower, upper = bootstrap_intervals(resampled)
        columns |= {name: scores, f"{prefix}lower": lower, f"{prefix}upper": upper}
    scored = pd.DataFrame(columns, pd.Index(list(samples[0].metrics), name="metric"))
    if baseline := models[0][1].baseline_scores(table, **predicting):
        scored["baseline"] = pd.Series(baseline)
    return Evaluation(scored, source, measured, [model, rows, against, given.history])


def _opened(model: Model | str | os.PathLike[str], trust: bool) -> tuple[str, Model]:
    if isinstance(model, Model):
        return "MODEL", copy.copy(model)
    return os.fspath(model), load_model(os.fspath(model), trust)
