"""The observed values and covariates of each series: at most one row a step, in order."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from automl.errors import listing
from automl.storage.archive import Component


@dataclass(frozen=True)
class Observations(Component):
    keys: list[list[str]]  # by series: its ids in canonical form,
    labels: list[list[Any]]  # its ids as they were given,
    shifts: np.ndarray  # how long after a step's start its rows are stamped, in microseconds,
    static: np.ndarray  # and its static covariates
    series: np.ndarray  # by row, from here on
    steps: np.ndarray
    values: np.ndarray  # NaN on a row that only supplies covariates
    known: np.ndarray
    past: np.ndarray

    def rows(self, chosen: np.ndarray) -> Self:
        names = ("series", "steps", "values", "known", "past")
        return replace(self, **{name: getattr(self, name)[chosen] for name in names})

    def of_series(self, chosen: np.ndarray) -> Self:
        """Only the series that the mask `chosen` marks."""
        if chosen.all():
            return self
        kept = self.rows(chosen[self.series])
        return replace(
            kept,
            keys=[key for key, keep in zip(self.keys, chosen, strict=True) if keep],
            labels=[label for label, keep in zip(self.labels, chosen, strict=True) if keep],
            shifts=self.shifts[chosen],
            static=self.static[chosen],
            series=(np.cumsum(chosen, dtype=np.int32) - 1)[kept.series],
        )

    def without_values(self) -> Self:
        """The rows as a source of what is known in advance, and nothing else."""
        return replace(self, values=self.values * np.nan, past=self.past * np.nan)

    def extent(self, valued: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Each series' first and last step with a value, or with a row; reversed if it has none."""
        rows = ~np.isnan(self.values) if valued else slice(None)
        first, last = np.full((2, len(self.keys)), [[2**62], [-(2**62)]])
        np.minimum.at(first, self.series[rows], self.steps[rows])
        np.maximum.at(last, self.series[rows], self.steps[rows])
        return first, last

    def with_values(self) -> Self:
        first, last = self.extent()
        return self.of_series(first <= last)

    def numbers_of(self, other: Observations) -> np.ndarray:
        """Where each series of `other` stands here; -1 if it does not."""
        numbers = {tuple(key): number for number, key in enumerate(self.keys)}
        return np.array([numbers.get(tuple(key), -1) for key in other.keys], np.int32)

    def merge(self, newer: Observations) -> Observations:
        """Both together, where the cells of `newer` win. New series come last."""
        numbers = self.numbers_of(newer)
        new = np.flatnonzero(numbers < 0)
        numbers[new] = len(self.keys) + np.arange(len(new))
        static = np.vstack([self.static, newer.static[new]])
        static[numbers] = np.where(np.isnan(newer.static), static[numbers], newer.static)
        series = np.concatenate([self.series, numbers[newer.series]])
        steps = np.concatenate([self.steps, newer.steps])
        order = np.lexsort((steps, series))
        series, steps = series[order], steps[order]
        earlier = np.flatnonzero((np.diff(series) == 0) & (np.diff(steps) == 0))

        def joined(old: np.ndarray, added: np.ndarray) -> np.ndarray:
            cells = np.concatenate([old, added])[order]
            later = cells[earlier + 1]
            cells[earlier + 1] = np.where(np.isnan(later), cells[earlier], later)
            return np.delete(cells, earlier, axis=0)

        return Observations(
            self.keys + [newer.keys[number] for number in new],
            self.labels + [newer.labels[number] for number in new],
            np.concatenate([self.shifts, newer.shifts[new]]),
            static,
            np.delete(series, earlier),
            np.delete(steps, earlier),
            joined(self.values, newer.values),
            joined(self.known, newer.known),
            joined(self.past, newer.past),
        )

    def continued_by(self, newer: Observations) -> Observations:
        """With newer history, at whose end each of its series now stops."""
        _, last = newer.extent()
        numbers = self.numbers_of(newer)
        given = (numbers >= 0) & (last > -(2**62))
        stops = np.full(len(self.keys), 2**62)
        stops[numbers[given]] = last[given]
        superseded = (self.steps > stops[self.series]) & ~np.isnan(self.values)
        return self.rows(~superseded).merge(newer)

    def names(self, series: np.ndarray, limit: int = 20) -> str:
        """The names of some series, for a message."""
        return listing(("/".join(self.keys[number]) or "the series" for number in series), limit)


def by_series(values: np.ndarray, series: np.ndarray) -> Any:
    return pd.DataFrame(values).groupby(series)
