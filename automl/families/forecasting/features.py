"""The inputs of the global models, computed from scaled windows.

A stored model depends on the order and meaning of these columns.
"""

from collections.abc import Iterator

import numpy as np

from automl.families.forecasting.windows import Windows, median
from automl.series.panel import known_mean


def features(windows: Windows, steps: np.ndarray, anchor: np.ndarray, waves: bool) -> np.ndarray:
    """A row for each origin in the window layout, otherwise for each origin and step.

    `waves` gives the calendar as sines and cosines, for learners that cannot split a range.
    """
    count = len(windows.age)
    if windows.recipe.layout == "window":
        blocks = [*_summary(windows), *_whole_window(windows, steps, anchor)]
        blocks += _calendar(windows.calendar[:, 0], waves)
        return np.vstack([np.reshape(block, (-1, count)) for block in blocks], dtype=np.float32).T
    columns = [*_summary(windows), *_recent(windows), *_each_step(windows, steps, anchor)]
    columns += [*_calendar(windows.calendar[:, steps], waves), *_known(windows, steps)]
    table = np.empty((len(columns), len(steps), count), np.float32)
    for row, column in zip(table, columns, strict=True):
        row[:] = column
    return table.T.reshape(-1, len(columns))


def _summary(windows: Windows) -> Iterator[np.ndarray]:
    """How noisy, old and sparse each window is, and the covariates that cannot look ahead."""
    recipe = windows.recipe
    recent = windows.history[-recipe.recent :]
    size = np.where(windows.size > 0, windows.size, np.nan)
    yield np.log(known_mean(np.abs(np.diff(recent, axis=0)), 0) / size + 1e-4)
    yield np.log(windows.scale / (1 if recipe.transform == "log" else size) + 1e-4)
    yield np.log(np.minimum(windows.age, recipe.context))
    yield (recent == 0).sum(axis=0) / np.minimum(windows.age, len(recent))
    scaled = windows.scaled[-recipe.recent :]
    changes = np.diff(scaled, axis=0)
    yield np.log(known_mean(np.abs(changes), 0) + 1e-2)
    yield np.log(known_mean(np.abs(changes[-recipe.span :]), 0) + 1e-2)
    yield known_mean(changes[1:] * changes[:-1], 0) / (known_mean(changes**2, 0) + 1e-6)
    yield windows.clip(median(scaled))
    yield windows.clip(np.fmin.reduce(scaled))
    yield windows.clip(np.fmax.reduce(scaled))
    for cycles in (2, 3, 5):
        yield windows.clip(windows.levels[max(recipe.context - (cycles - 1) * recipe.span, 0)])
    yield windows.clip(known_mean(windows.scaled, 0))
    yield from windows.static
    if recipe.layout != "recursive":
        for values in windows.past:
            usual = known_mean(values, 0)
            yield from values[-3 if len(windows.past) <= recipe.few_covariates else -1 :] - usual
            yield known_mean(values[-recipe.span :], 0) - usual


def _seasonal_changes(windows: Windows, season: int, count: int) -> np.ndarray:
    rows = np.arange(len(windows.scaled))[-count:]
    return windows.clip(windows.scaled[rows] - windows.scaled[np.maximum(rows - season, 0)])


def _recent(windows: Windows) -> Iterator[np.ndarray]:
    """The last values, and how they differ from those of the seasons before."""
    recipe, scaled = windows.recipe, windows.scaled
    yield windows.clip(scaled[-1])
    yield from windows.clip(scaled[-1 - min(recipe.lags // 6 + 1, 8) : -1] - scaled[-1])
    for count in (3, 6):
        yield windows.clip(known_mean(scaled[-count:], 0))
    for season in recipe.seasons:
        changes = _seasonal_changes(windows, season, max(recipe.span, 4))
        yield from changes[-2:]
        yield known_mean(changes[-4:], 0)
        yield known_mean(changes, 0)
        yield np.log(known_mean(np.abs(changes), 0) + 1e-2)


def _each_step(windows: Windows, steps: np.ndarray, anchor: np.ndarray) -> Iterator[np.ndarray]:
    """Simple forecasts of each step, as departures from the anchor."""
    yield np.log1p(steps)[:, None]
    yield windows.clip(anchor)
    yield windows.clip(windows.scaled[-1] - anchor)
    for season in windows.recipe.seasons:
        aligned = windows.aligned(season, steps)
        simple = [*aligned.values[:3], aligned.from_level[0], aligned.from_last[0]]
        simple += [aligned.neighbour(-1), aligned.neighbour(1)]
        if len(aligned.values) > 1:
            simple += [median(aligned.values), median(aligned.from_level)]
            simple += [known_mean(aligned.from_level, 0), known_mean(aligned.from_last, 0)]
            simple.append(known_mean(aligned.from_level[:3], 0))
            spread = np.abs(aligned.from_level - simple[-3])
            yield np.log(known_mean(spread, 0) + 1e-2)
        yield from (windows.clip(forecast - anchor) for forecast in simple)


def _known(windows: Windows, steps: np.ndarray) -> Iterator[np.ndarray]:
    """Each covariate at the step, beside what it was when the lags were observed."""
    recipe = windows.recipe
    rows = recipe.recent + steps
    for values in windows.known:
        now, usual = values[rows], known_mean(values[: recipe.recent], 0)
        yield now
        yield (now - usual) / (known_mean(np.abs(values[: recipe.recent]), 0) + np.abs(now) + 1e-12)
        yield now - known_mean(values[: recipe.recent][-recipe.span :], 0)
        if len(windows.known) > recipe.few_covariates:
            continue
        yield values[rows - 1] - now
        if recipe.layout != "recursive":
            yield values.take(rows + 1, axis=0, mode="clip") - now
        yield values[recipe.recent - 1] - usual
        before = np.maximum(rows - np.arange(recipe.span)[:, None], 0)
        yield known_mean(values[before], 0)
        for season in recipe.short_seasons:
            yield values[np.maximum(rows - (steps // season + 1) * season, 0)]


def _whole_window(windows: Windows, steps: np.ndarray, anchor: np.ndarray) -> Iterator[np.ndarray]:
    recipe = windows.recipe
    if recipe.anchor == "season" and recipe.short_seasons:
        yield _seasonal_changes(windows, recipe.span, recipe.lags)
        shape = windows.scaled[-recipe.span :]
        yield shape / (known_mean(np.abs(shape), 0) + 1)
    else:
        yield windows.clip(windows.scaled[-recipe.lags :] - anchor[0] * (recipe.anchor == "last"))
    for season in recipe.seasons:
        first = steps[: max(season, 8)]
        yield windows.clip(median(windows.aligned(season, first).from_level) - anchor[: len(first)])
    for values in windows.known:
        usual = known_mean(values[: recipe.recent], 0)
        yield usual
        yield values[max(recipe.recent - recipe.span, 0) :] - usual


def _calendar(phases: np.ndarray, waves: bool) -> list[np.ndarray]:
    if not waves:
        return list(phases)
    angles = [2 * np.pi * harmonic * phase for phase in phases for harmonic in (1, 2, 3)]
    return [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
