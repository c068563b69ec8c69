"""Puts observations on a regular grid of steps, and turns steps back into table rows."""

import numpy as np
import pandas as pd

from automl.errors import DataError, listing
from automl.timeseries.calendar import calendar_phases, holiday_counts
from automl.timeseries.layout import Layout
from automl.timeseries.observations import Observations, by_series
from automl.timeseries.panel import Cutoffs, Panel, known_mean, spans

MAX_SLOTS = 200_000_000
MAX_STEPS = 20_000_000
MAX_SLOTS_PER_ROW = 1000  # in a panel of over a million slots


def history_ends(observations: Observations, layout: Layout) -> np.ndarray:
    """The first step to forecast, for each series.

    That is the step after the table's last value, unless the series' rows stop before the others'
    and absent rows are unknown. Then it has ended, and is forecast from its own last value.
    """
    _, last_value = observations.extent()
    _, last_row = observations.extent(valued=False)
    end = last_value.max()
    current = last_row >= min(last_row.max(), end + layout.horizon)
    return np.where(current | (layout.gaps == "zero"), end, last_value) + 1


def build_panel(observations: Observations, layout: Layout, ends: np.ndarray) -> Panel:
    first, _ = observations.extent()
    lengths, horizon = ends - first, layout.steps_ahead
    sizes = lengths + horizon
    _check_size(int(sizes.sum()), int(ends.max() - first.min()), observations, layout)
    starts = np.cumsum(sizes) - sizes
    positions = observations.steps - first[observations.series]
    inside = (positions >= 0) & (positions < sizes[observations.series])
    slots = (starts[observations.series] + positions)[inside]
    series = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    future = spans(starts + lengths, np.full(len(sizes), horizon))

    def spread(cells: np.ndarray, absent: float = np.nan) -> np.ndarray:
        spread = np.full((len(series), *cells.shape[1:]), absent, cells.dtype)
        spread[slots] = cells[inside]
        return spread

    def carried(cells: np.ndarray) -> np.ndarray:
        cells = spread(cells)
        return by_series(cells, series).ffill().to_numpy() if cells.size else cells

    values = spread(observations.values, 0 if layout.gaps == "zero" else np.nan)
    values[future] = np.nan
    steps = np.arange(first.min(), ends.max() + horizon)
    known = carried(observations.known)
    if layout.holidays:
        counts = holiday_counts(layout.holidays, layout.frequency, steps, layout.holiday_dates)
        known = np.column_stack([known, counts[spans(first - steps[0], sizes)]])
    panel = Panel(
        values=values,
        filled=values.copy(),
        known=np.ascontiguousarray(known),
        past=np.ascontiguousarray(carried(observations.past)),
        static=observations.static,
        starts=starts,
        lengths=lengths,
        first_steps=first,
        calendar=calendar_phases(layout.frequency, steps),
        horizon=horizon,
        seasons=layout.seasons,
    )
    unknown = np.isnan(values)
    unknown[future] = False
    if unknown.any():
        _fill(panel, series, np.flatnonzero(unknown))
    return panel


def _fill(panel: Panel, series: np.ndarray, slots: np.ndarray) -> None:
    """Estimate unknown values from earlier ones only: the last season's, moved by recent growth."""
    season, values = panel.seasons[0], panel.values
    positions = np.arange(len(values)) - panel.starts[series]
    estimates = pd.Series(values).groupby(series).ffill().to_numpy()[slots]
    if season > 1:
        phases = series.astype(np.int64) * season + positions % season
        seasonal = pd.Series(values).groupby(phases).ffill().to_numpy()[slots]
        changes = np.where(positions >= season, values - np.roll(values, season), np.nan)
        gaps = Cutoffs(panel, series[slots], positions[slots])
        growth = np.concatenate([known_mean(b.history(6, changes)) for b in gaps.batches(100_000)])
        moved = seasonal + np.nan_to_num(growth)
        moved = np.where(seasonal >= 0, np.maximum(moved, 0), moved)
        estimates = np.where(np.isnan(seasonal), estimates, moved)
    panel.filled[slots] = estimates


def _check_size(slots: int, steps: int, observations: Observations, layout: Layout) -> None:
    rows = len(observations.steps) + len(observations.keys) * layout.horizon
    if slots > min(MAX_SLOTS, max(MAX_SLOTS_PER_ROW * rows, 10**6)) or steps > MAX_STEPS:
        first, last = layout.frequency.times(np.sort(observations.steps)[[0, -1]])
        raise DataError(
            f"One step {layout.frequency} from {layout.show(first)} to {layout.show(last)} makes "
            f"{max(slots, steps):,} steps out of {len(observations.steps):,} rows, which is too "
            "many. Correct any stray time, or give a longer --frequency with --aggregate."
        )


def future_rows(
    layout: Layout, observations: Observations, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray, pd.Index]:
    """The series, step and time of each row of a forecast that starts at `ends`."""
    series = np.repeat(np.arange(len(ends)), layout.horizon)
    steps = spans(ends, np.full(len(ends), layout.horizon))
    if layout.steps_ahead == layout.horizon:
        return series, steps, _times(layout, observations, series, steps)
    # Count in real time from the last step, so that the clock may skip or repeat an hour.
    elapsed = (steps - ends[series] + 1) * layout.frequency.size
    times = _times(layout, observations, series, ends[series] - 1) + elapsed.astype("m8[us]")
    local = layout.frequency.steps(times.tz_localize(None).to_numpy())
    return series, np.maximum(local, ends[series]), times


def identify(
    layout: Layout,
    observations: Observations,
    series: np.ndarray,
    steps: np.ndarray,
    times: pd.Index | None = None,
) -> pd.DataFrame:
    """The id columns and the time column."""
    table = pd.DataFrame(observations.labels, columns=layout.id_columns).iloc[series]
    table[layout.clock.column] = (
        _times(layout, observations, series, steps) if times is None else times
    )
    return table.reset_index(drop=True)


def _times(
    layout: Layout, observations: Observations, series: np.ndarray, steps: np.ndarray
) -> pd.Index:
    starts = layout.frequency.times(steps)
    shifted = starts.astype(np.int64) + observations.shifts[series]
    return layout.clock.write(shifted.astype(starts.dtype))


def require_future(
    layout: Layout,
    observations: Observations,
    ends: np.ndarray,
    series: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Refuse to forecast rows whose known columns were not supplied.

    A series that has ended keeps its last values instead, since nobody plans for it any more.
    """
    if not (names := layout.columns("known")):
        return
    ahead = observations.steps - ends[observations.series]
    rows = (ahead >= 0) & (ahead < layout.steps_ahead)
    supplied = np.zeros((len(ends), layout.steps_ahead), bool)
    complete = ~np.isnan(observations.known[rows]).any(axis=1)
    supplied[observations.series[rows], ahead[rows]] = complete
    needed = (ends == ends.max()) | supplied.any(axis=1)
    lacking = np.flatnonzero(~supplied[series, steps - ends[series]] & needed[series])
    if not len(lacking):
        return
    first, last = map(layout.show, layout.frequency.times(np.sort(steps[lacking])[[0, -1]]))
    owners = observations.names(np.unique(series[lacking]), 3)
    raise DataError(
        f"The forecast needs {listing(names)} for {len(lacking):,} more rows, from {first} to "
        f"{last}{f', of {owners}' if layout.id_columns else ''}.\n"
        "`automl future MODEL --out future.csv` writes the rows: fill them in and pass that table."
    )
