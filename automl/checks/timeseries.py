"""Guardrails for forecasts: leaking covariates, missing markers, and test rows in the history."""

from dataclasses import replace

import numpy as np
import pandas as pd

from automl.checks.leakage import Evidence, bins_of, correlation, explained, find_leaks
from automl.checks.quality import check_markers
from automl.errors import DataError, Finding
from automl.features.table_encoder import TableEncoder
from automl.schema.cells import subsample
from automl.settings import Settings
from automl.timeseries.layout import Layout, Rows
from automl.timeseries.observations import Observations

SAMPLE_ROWS = 5000
MIN_SERIES = 20
# How closely a column's changes must follow the target's for a match to count as a leak. Across
# series the bar is higher, since anything that grows with a series' size matches the target.
FOLLOWS_WITHIN_SERIES, FOLLOWS_ACROSS_SERIES = 0.3, 0.9


def check_columns(
    table: pd.DataFrame, rows: Rows, layout: Layout, settings: Settings
) -> tuple[list[Finding], list[str]]:
    """The leakage and missing-marker findings, and the known columns to leave out."""
    y, series, times = np.full((3, len(table)), np.nan)
    y[rows.positions] = rows.table[layout.target]
    series[rows.positions], times[rows.positions] = rows.series, np.arange(len(rows.series))
    valued = np.flatnonzero(np.isfinite(y))

    def gather(names: list[str], chosen: np.ndarray) -> Evidence:
        sample = chosen[subsample(len(chosen), SAMPLE_ROWS)]
        encoder = TableEncoder.fit(table, layout.schema.select(names), settings, sample)
        return Evidence.gather(table, encoder, sample, y[sample], settings)

    markers = check_markers(gather([each.name for each in layout.covariates], valued).markers)
    if not (known := layout.columns("known")):
        return markers, []
    # Whole series, so that each has enough rows to compare.
    numbers = pd.unique(series[valued])
    limit = max(len(numbers) * SAMPLE_ROWS // len(valued), MIN_SERIES)
    numbers = numbers[subsample(len(numbers), limit)]
    evidence = gather(known, valued[np.isin(series[valued], numbers)])
    leaks, dropped = _leaks(evidence, series[evidence.rows], times[evidence.rows], settings)
    return leaks + markers, dropped


def _leaks(
    evidence: Evidence, series: np.ndarray, times: np.ndarray, settings: Settings
) -> tuple[list[Finding], list[str]]:
    """`find_leaks` within each series and across all, for columns that move with the target.

    A trend alone is no leak: a step count ranks exactly as a meter's readings do.
    """
    target = str(settings.target)
    numbers = {n: x for n, x in evidence.columns.items() if n not in evidence.categories}
    values = pd.DataFrame(numbers | {target: evidence.y})
    changes = values.iloc[np.argsort(times)].groupby(pd.Series(series)).diff().sort_index()
    ranks, changes = (each.groupby(series).rank() for each in (values, changes))
    ranks, changes = (
        (each - 0.5) / each.groupby(series).transform("count") for each in (ranks, changes)
    )
    follows = {
        name: abs(correlation(*pairs.T)) if len(pairs) else 0
        for name in numbers
        for pairs in [changes[[name, target]].dropna().to_numpy()]
    }
    y, columns = ranks[target].to_numpy(), {name: ranks[name].to_numpy() for name in numbers}
    scores = {name: explained(bins_of(x, False), y) for name, x in columns.items()}
    within = replace(evidence, y=y, columns=columns, scores=scores)

    findings: dict[tuple[str, ...], Finding] = {}
    dropped: list[str] = []
    for view, min_correlation in (
        (within, FOLLOWS_WITHIN_SERIES),
        (evidence, FOLLOWS_ACROSS_SERIES),
    ):
        found, to_drop = find_leaks(view, settings.keep)
        for finding in found:
            name, *others = finding.columns
            if name not in dropped and (others or follows.get(name, 1) >= min_correlation):
                findings[tuple(finding.columns)] = finding
                dropped += [name] * (name in to_drop)
    return list(findings.values()), dropped


def find_test_overlap(rows: Rows, test: Observations, layout: Layout) -> np.ndarray:
    """The table positions of the rows at or after their series' first test step.

    There are none if the test table repeats the whole history: then only what follows is scored.
    """
    history = layout.observe(rows)
    first, last = history.extent()
    numbers, (starts, stops) = history.numbers_of(test), test.extent(valued=False)
    cuts = np.full(len(first), 2**62)
    cuts[numbers[numbers >= 0]] = starts[numbers >= 0]
    if not (tested := (first < cuts) & (cuts < 2**62)).any():
        return rows.positions[:0]
    steps = layout.frequency.steps(rows.times)
    if layout.gaps == "zero":
        # A series that stopped before the others would be taken to have sold nothing since.
        start = cuts[tested].min()
        skipped = (steps > start) & (steps <= stops.max()) & (steps < cuts[rows.series])
        if (skipped & rows.table[layout.target].notna()).any():
            time = layout.show(layout.frequency.times(np.array([start]))[0])
            raise DataError(
                f"--test starts at {time}, within the history, but lacks later rows of "
                f"{history.names(np.unique(rows.series[skipped]), 3)}, which would count as zero. "
                "Give it the rows of all series from that time on."
            )
        cuts = np.minimum(cuts, start)
    # Future rows that the test table only supplies the target for are no overlap.
    return rows.positions[(steps >= cuts[rows.series]) & (cuts <= last)[rows.series]]
