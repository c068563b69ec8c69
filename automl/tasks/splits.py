"""Lays out validation folds that respect classes, groups, copied rows and time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from automl.data.dataset import Dataset
from automl.data.partition import deal, hold_out, periods, strata_of
from automl.errors import DataError
from automl.parts import Part

_FIRST_TRAINING_SHARE = 0.4  # forward-only folds score the rows after it


@dataclass(frozen=True)
class Splits:
    fits: list[tuple[np.ndarray, np.ndarray]]  # the rows to train on, and the rows to predict
    folds: list[np.ndarray]  # the predicted rows again, in the parts that are scored
    description: str
    refits: bool = False  # whether the saved model is fitted again on all rows


@dataclass(frozen=True)
class StoredSplits(Part):
    """`Splits` in a few bytes a row."""

    fold: np.ndarray  # of each row; -1 for one that is never predicted
    training: np.ndarray  # for each fit, one bit a row
    description: str
    refits: bool

    @classmethod
    def of(cls, splits: Splits, rows: int) -> Self:
        fold, training = np.full(rows, -1, np.int16), np.zeros((len(splits.fits), rows), bool)
        for index, valid in enumerate(splits.folds):
            fold[valid] = index
        for index, (train, _) in enumerate(splits.fits):
            training[index, train] = True
        return cls(fold, np.packbits(training, axis=1), splits.description, splits.refits)

    def splits(self) -> Splits:
        folds = [np.flatnonzero(self.fold == index) for index in range(self.fold.max() + 1)]
        trains = [np.flatnonzero(np.unpackbits(bits)) for bits in self.training]
        valids = folds if len(trains) > 1 else [np.concatenate(folds)]
        return Splits(list(zip(trains, valids, strict=True)), folds, self.description, self.refits)


def plan_splits(dataset: Dataset, folds: int, seed: int, holdout_rows: int | None = None) -> Splits:
    """At most `folds` folds; with `holdout_rows`, one fit whose predictions are scored in parts."""
    if dataset.roles.folds is not None:
        fits = _each_against_the_rest(dataset.roles.folds)
        if len(fits) < 2:
            raise DataError("--fold-column gives only one fold. It needs at least two values.")
        return Splits(fits, [valid for _, valid in fits], f"{len(fits)} given folds")
    share = min(holdout_rows / len(dataset.y), 0.5) if holdout_rows else None
    if dataset.roles.times is not None:
        return _forward(dataset, dataset.roles.times, folds, share)
    strata, groups = strata_of(dataset.y), dataset.roles.groups
    if groups is not None and groups.max() == 0:
        raise DataError(f"{dataset.roles.column!r} has only one group. Folds need at least two.")
    together = ""
    if groups is not None:
        kept = f"each {dataset.roles.column!r}" if dataset.roles.column else "copied rows"
        together = f", keeping {kept} together"
    if share and (held := hold_out(strata, groups, share, seed)).sum() >= 2 * folds:
        train, valid = np.flatnonzero(~held), np.flatnonzero(held)
        # Ensembles are cross-fitted over these parts, so groups stay whole in them if they can.
        inner = None if groups is None else np.unique(groups[valid], return_inverse=True)[1]
        inner = inner if inner is not None and inner.max() > 0 else None
        count = _affordable(folds, dataset.y[valid], inner)
        part = deal(strata[valid], inner, count, seed)
        return _holdout(train, [valid[part == k] for k in range(count)], together, False)
    count = _affordable(folds, dataset.y, groups)
    fits = _each_against_the_rest(deal(strata, groups, count, seed))
    kind = "folds" if dataset.target is None else "stratified folds"
    return Splits(fits, [valid for _, valid in fits], f"{len(fits)} {kind}{together}")


def halved(splits: Splits, dataset: Dataset, seed: int) -> Splits | None:
    """Twice the folds: each one's two halves, in order. None if a fold is a single group."""
    part, strata = np.empty(len(dataset.y), int), strata_of(dataset.y)
    for index, rows in enumerate(splits.folds):
        groups = dataset.roles.groups
        groups = None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
        part[rows] = 2 * index + deal(strata[rows], groups, 2, seed).astype(int)
    fits = _each_against_the_rest(part)
    if len(fits) < 2 * len(splits.folds):
        return None
    return Splits(fits, [valid for _, valid in fits], splits.description)


def _affordable(folds: int, y: np.ndarray, groups: np.ndarray | None) -> int:
    """Few enough folds that each has two rows and, if it can, two classes."""
    most = len(y) // 2 if groups is None else min(len(y) // 2, groups.max() + 1)
    if y.dtype.kind != "f" and y.max() > 0:
        runner_up = np.argsort(np.bincount(y))[-2]
        members = np.flatnonzero(y == runner_up)
        most = min(most, len(members if groups is None else np.unique(groups[members])))
    return int(max(2, min(folds, most)))


def _each_against_the_rest(part: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    present = np.flatnonzero(np.bincount(part))
    return [(np.flatnonzero(part != k), np.flatnonzero(part == k)) for k in present]


def _holdout(train: np.ndarray, parts: list[np.ndarray], detail: str, refits: bool) -> Splits:
    """The last tenth of a big table adds less than a refit's time does, unless it is the newest."""
    valid = np.concatenate(parts)
    return Splits([(train, valid)], parts, f"a holdout of {len(valid):,} rows{detail}", refits)


def _forward(dataset: Dataset, times: np.ndarray, folds: int, share: float | None) -> Splits:
    folds = _affordable(folds, dataset.y[times >= np.quantile(times, _FIRST_TRAINING_SHARE)], None)
    start = 1 - share if share else _FIRST_TRAINING_SHARE
    period = periods(times, np.linspace(start, 1, folds + 1)[:-1])
    if period.max() < 2:  # ties swallowed the cuts, so cut by distinct time instead
        moments, rank = np.unique(times, return_inverse=True)
        period = np.maximum(rank - max(len(moments) - folds - 1, 0), 0)
    if period.max() < 2:
        raise DataError("--time-column needs at least three different times to validate forward.")
    parts = [np.flatnonzero(period == k) for k in range(1, period.max() + 1)]
    if share:
        train = _earlier(dataset, period == 0, np.concatenate(parts))
        return _holdout(train, parts, ", the latest", True)
    fits = [(_earlier(dataset, period <= k, valid), valid) for k, valid in enumerate(parts)]
    return Splits(fits, parts, f"{len(fits)} forward-only folds", refits=True)


def _earlier(dataset: Dataset, before: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The rows `before`, less those of any group that is to be predicted."""
    if dataset.roles.groups is not None:
        before = before & ~np.isin(dataset.roles.groups, dataset.roles.groups[valid])
        if before.sum() < 2:
            raise DataError(
                f"The groups of {dataset.roles.column!r} span the whole period, so no fold can be "
                "both later and of new groups. Give only --time-column or only --group-column."
            )
    return np.flatnonzero(before)
