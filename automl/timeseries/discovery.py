"""Infers the layout of a table of time series from its content and the user's options."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from automl.errors import DataError, Finding, SettingsError, did_you_mean, listing
from automl.schema.columns import Column, Schema
from automl.schema.inference import written_type
from automl.settings import ColumnType, Settings, flag
from automl.timeseries.calendar import Clock, holiday_dates, local_zone
from automl.timeseries.frequency import find_frequency
from automl.timeseries.grid import future_rows, history_ends
from automl.timeseries.layout import Layout, Rows, find_covariate
from automl.timeseries.observations import Observations

MANY_ABSENT = 0.1
_USABLE_TYPES = ("number", "category", "boolean")


def discover(table: pd.DataFrame, settings: Settings) -> tuple[Layout, Rows, list[Finding]]:
    """The table's layout, its parsed rows, and what the user should know of them."""
    assert settings.target is not None and settings.horizon is not None
    _check_names(table, settings)
    target, ids = settings.target, settings.id_columns
    schema, time = _schema(table, settings)
    parsed = schema.parse(table, settings)
    clock = Clock.of(time, parsed[time.name])
    rows = Rows.of(table, parsed, ids, clock)
    valued = np.isfinite(rows.table[target].to_numpy(float, na_value=np.nan))
    if not valued.any():
        raise DataError(f"Target {target!r} holds no numbers, and only numbers can be forecast.")
    frequency = find_frequency(
        rows.times, rows.series, settings.frequency, bool(settings.aggregate)
    )

    layout = Layout(
        schema,
        target,
        ids,
        [],
        clock,
        frequency,
        tuple(dict.fromkeys(settings.seasons)) or frequency.seasons,
        settings.horizon,
        "missing",
        settings.aggregate,
        settings.holidays,
        holiday_dates(settings.holidays, rows.times) if settings.holidays else (),
    )
    observations = layout.observe(rows)
    known = {*settings.known_columns, *_given_ahead(layout, rows, observations)}
    # With one id column, the id says nothing that the series' own history does not.
    skipped = {target, time.name, *(ids if len(ids) == 1 else [])}
    covariates = [
        covariate
        for name, column in rows.table.items()
        if name not in skipped and (covariate := find_covariate(column, rows.series, name in known))
    ]
    used = {target, time.name, *ids, *(covariate.name for covariate in covariates)}
    gaps = settings.gaps or _gaps(observations.with_values())
    layout = replace(layout.without(set(schema.names) - used), covariates=covariates, gaps=gaps)

    findings = []
    waiting = rows.table[rows.times > rows.times[valued].max()]
    if early := [name for name in layout.columns("past") if waiting[name].notna().any()]:
        message = (
            f"The rows after the last value of {target!r} hold {listing(early)}, but not for the "
            "whole horizon, so those count as past only. If you will have their future values, "
            "name them in --known-columns."
        )
        findings.append(Finding("partial_future", early, message))
    if strays := [column.name for column in layout.schema.columns if column.lenient]:
        message = f"Cells of stray text count as blank in {listing(strays)}."
        findings.append(Finding("stray_text", strays, message))
    if untimed := len(table) - len(rows.series):
        message = f"{untimed:,} rows have no time in {time.name!r} and were left out."
        findings.append(Finding("missing_time", [time.name], message))
    if unused := [name for name in table.columns if name not in used | set(settings.drop)]:
        message = (
            f"Not used, being constant, text, dates or identifiers: {listing(unused)}. "
            "--types can make one a number or a category."
        )
        findings.append(Finding("unused_columns", unused, message))
    if len(partial := layout.partial_steps(rows)):
        times = listing(map(layout.show, frequency.times(partial)))
        message = (
            f"The table covers only part of the steps from {times}, so their sums are left out."
        )
        findings.append(Finding("partial_steps", [time.name], message))
    first, last = observations.extent()
    if len(empty := np.flatnonzero(first > last)):
        message = (
            f"{len(empty):,} series have no value, so no forecast: {observations.names(empty)}."
        )
        findings.append(Finding("empty_series", ids, message))
    return layout, rows, findings


def _given_ahead(layout: Layout, rows: Rows, observations: Observations) -> list[str]:
    """The columns that future rows fill up to the horizon, for most of the current series.

    Rows that stop short of it are history whose target is blank or has not been reported yet.
    """
    _, last = observations.extent()
    if observations.steps.max() <= last.max():
        return []
    ends = np.full(len(last), last.max() + 1)
    ends[last > -(2**62)] = history_ends(observations.with_values(), layout)
    series, steps, _ = future_rows(layout, observations, ends)
    current = (last > last.max() - layout.horizon)[series]
    wanted = pd.MultiIndex.from_arrays([series[current], steps[current]])
    ahead = np.flatnonzero((at := layout.frequency.steps(rows.times)) >= ends[rows.series])
    filled = rows.table.iloc[ahead].notna().groupby([rows.series[ahead], at[ahead]]).any()
    filled = filled.reindex(wanted, fill_value=False)
    final = filled.iloc[layout.horizon - 1 :: layout.horizon]
    return list(filled.columns[(filled.mean() > 0.5) & (final.mean() > 0.5)])


def _check_names(table: pd.DataFrame, settings: Settings) -> None:
    roles: dict[str, str] = {}
    for option in ("target", "time_column", "id_columns", "known_columns", "drop"):
        given = getattr(settings, option) or []
        for name in [given] if isinstance(given, str) else given:
            if name not in table.columns:
                hint = did_you_mean(name, map(str, table.columns))
                raise DataError(f"{flag(option)}: {name!r} is not a column of the table.{hint}")
            if name in roles:
                raise SettingsError(
                    f"{name!r} is named by {flag(roles[name])} and again by {flag(option)}: "
                    "a column can have one role."
                )
            roles[name] = option
    for name in [settings.time_column, *settings.id_columns]:
        if name in ("prediction", "lower", "upper"):
            raise DataError(f"A forecast has a column {name!r} of its own: rename the table's.")


def _schema(table: pd.DataFrame, settings: Settings) -> tuple[Schema, Column]:
    """The columns that a forecast can use, and the one among them that holds the time."""
    forced: dict[str, ColumnType] = {**settings.types, str(settings.target): "number"}
    forced |= dict.fromkeys(settings.id_columns, "category")
    if name := settings.time_column:
        forced.setdefault(name, "number" if written_type(table[name]) == "number" else "date")
    names = [name for name in table.columns if name not in settings.drop]
    keep = [*settings.keep, *settings.known_columns]
    columns = Schema.infer(table, settings, forced, names, keep).columns
    dates = [column for column in columns if column.type == "date"]
    times = [column for column in columns if column.name == name] if name else dates
    if len(times) != 1 or times[0].type not in ("date", "number"):
        hint = f" These hold dates: {listing(column.name for column in dates)}." if dates else ""
        raise SettingsError(f"Name the column of dates or step numbers with --time-column.{hint}")
    time = replace(times[0], markers=())  # step 999 is a time, whatever --missing says
    if time.type == "date":
        time = replace(time, zone=local_zone(table, time, settings, settings.time_zone))
    usable = [c for c in columns if c.type in _USABLE_TYPES and c.name != time.name]
    return Schema([time, *usable]), time


def _gaps(observations: Observations) -> Literal["zero", "missing"]:
    """Zero for what looks like a log of sales, which has no row for a step without one."""
    values = observations.values[~np.isnan(observations.values)]
    first, last = observations.extent()
    written = np.count_nonzero(observations.steps <= last[observations.series])
    many_absent = written <= (1 - MANY_ABSENT) * (last - first + 1).sum()
    return "zero" if many_absent and (values > 0).all() and (values % 1 == 0).all() else "missing"
