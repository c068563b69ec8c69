"""The rows of a forecast: which they are, how they are named, and what they must supply."""

import numpy as np
import pandas as pd

from automl.errors import DataError
from automl.phrases import listing
from automl.series.layout import Layout
from automl.series.observations import Observations
from automl.series.panel import spans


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
