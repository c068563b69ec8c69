"""Cross-validation folds and holdouts that respect classes, groups, duplicates and time."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from automl.errors import DataError
from automl.storage.archive import Component

if TYPE_CHECKING:
    from automl.tasks.dataset import Dataset


_QUANTILE_STRATA = 20
_FEW_GROUPS = 3000
_FIRST_TRAINING_SHARE = 0.4  # forward-only folds score the rows after it


@dataclass(frozen=True)
class Splits:
    """A cross-validation plan."""

    fits: list[tuple[np.ndarray, np.ndarray]]  # the rows to train on, and the rows to predict
    folds: list[np.ndarray]  # the predicted rows again, by the fold that they are scored in
    description: str
    refits: bool = False  # whether the saved model is fitted again on all rows


@dataclass(frozen=True)
class StoredSplits(Component):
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
    """At most `folds` folds; with `holdout_rows`, one fit whose predictions are scored in folds."""
    if dataset.roles.folds is not None:
        if len((given := _k_fold(dataset.roles.folds, "given folds")).fits) < 2:
            raise DataError("--fold-column gives only one fold. It needs at least two values.")
        return given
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
        # Ensembles are cross-fitted over these folds, so groups stay whole in them if they can.
        inner = None if groups is None else np.unique(groups[valid], return_inverse=True)[1]
        inner = inner if inner is not None and inner.max() > 0 else None
        count = _affordable(folds, dataset.y[valid], inner)
        fold = deal(strata[valid], inner, count, seed)
        return _holdout(train, [valid[fold == k] for k in range(count)], together, False)
    count = _affordable(folds, dataset.y, groups)
    kind = "folds" if dataset.target is None else "stratified folds"
    return _k_fold(deal(strata, groups, count, seed), kind + together)


def halved(splits: Splits, dataset: Dataset, seed: int) -> Splits | None:
    """Twice the folds: each one's two halves, in order. None if a fold is a single group."""
    fold, strata = np.empty(len(dataset.y), int), strata_of(dataset.y)
    for index, rows in enumerate(splits.folds):
        groups = dataset.roles.groups
        groups = None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
        fold[rows] = 2 * index + deal(strata[rows], groups, 2, seed).astype(int)
    halves = replace(_k_fold(fold, ""), description=splits.description)
    return halves if len(halves.folds) == 2 * len(splits.folds) else None


def strata_of(y: np.ndarray) -> np.ndarray:
    """Classes as they are; amounts by quantile."""
    if y.dtype.kind != "f":
        return y
    cuts = np.linspace(0, 1, _QUANTILE_STRATA + 1)[1:-1]
    return np.searchsorted(np.quantile(y[:: 1 + len(y) // 100_000], cuts), y)


def deal(strata: np.ndarray, groups: np.ndarray | None, folds: int, seed: int) -> np.ndarray:
    """Each row's fold, so that folds are alike in size and strata and no group is divided."""
    if groups is not None and groups.max() < _FEW_GROUPS:
        return _assign_groups(strata, groups, np.full(folds, 1 / folds), seed)
    order = _stratified_order(strata, groups, seed)
    fold = np.empty(len(order), np.int8)
    fold[order] = np.arange(len(order)) % folds
    return fold if groups is None else fold[groups]


def hold_out(strata: np.ndarray, groups: np.ndarray | None, share: float, seed: int) -> np.ndarray:
    """A mask of about `share` of the rows. Every stratum keeps a row outside it."""
    if groups is not None and groups.max() < _FEW_GROUPS:
        held = _assign_groups(strata, groups, np.array([1 - share, share]), seed) == 1
    else:
        order = _stratified_order(strata, groups, seed)
        held = np.empty(len(order), bool)
        held[order] = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
        held = held if groups is None else held[groups]
    present = np.bincount(strata)
    for stratum in np.flatnonzero(np.bincount(strata[held], minlength=len(present)) == present):
        if present[stratum]:
            row = (strata == stratum).argmax()
            held[row if groups is None else groups == groups[row]] = False
    return held


def periods(times: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each row's period, cut near the cumulative `shares`; equal times share one."""
    moments, counts = np.unique(times, return_counts=True)
    if len(moments) < 2:
        return np.zeros(len(times), np.intp)
    ends = np.cumsum(counts)[:-1] / len(times)
    cuts = np.unique([np.abs(ends - share).argmin() for share in shares])
    return np.searchsorted(moments[cuts], times)


def _stratified_order(strata: np.ndarray, groups: np.ndarray | None, seed: int) -> np.ndarray:
    """Rows, or groups, in random order but with like ones side by side."""
    keys = strata.astype(np.int16)  # short keys sort in linear time
    if groups is not None:
        sizes = np.bincount(groups)
        keys = np.zeros(len(sizes), np.int64)
        keys[groups] = strata
        keys = keys * (sizes.max() + 1) + sizes
    shuffled = np.random.default_rng(seed).permutation(len(keys))
    return shuffled[np.argsort(keys[shuffled], kind="stable")]


def _assign_groups(
    strata: np.ndarray, groups: np.ndarray, shares: np.ndarray, seed: int
) -> np.ndarray:
    """Give each group, largest first, to the fold that is shortest of its strata."""
    width = int(strata.max()) + 1
    cells = groups.astype(np.int64) * width + strata
    counts = np.bincount(cells, minlength=(int(groups.max()) + 1) * width).reshape(-1, width)
    portions = counts / np.maximum(counts.sum(axis=0), 1)
    sizes = counts.sum(axis=1) / len(groups)
    shuffled = np.random.default_rng(seed).permutation(len(counts))
    order = shuffled[np.argsort(-portions.max(axis=1)[shuffled], kind="stable")]
    order = order[sizes[order] > 0]
    filled, fold_sizes = np.zeros((len(shares), width)), np.zeros(len(shares))
    fold = np.zeros(len(counts), np.int8)
    for left, group in zip(range(len(order), 0, -1), order, strict=True):
        crowding = ((filled + portions[group] / 2) @ portions[group] + 1e-9 * fold_sizes) / shares
        if left <= (fold_sizes == 0).sum():  # no fold may stay empty
            crowding[fold_sizes > 0] = np.inf
        fold[group] = chosen = crowding.argmin()
        filled[chosen] += portions[group]
        fold_sizes[chosen] += sizes[group]
    return fold[groups]


def _affordable(folds: int, y: np.ndarray, groups: np.ndarray | None) -> int:
    """Few enough folds that each has two rows and, if it can, two classes."""
    limit = len(y) // 2 if groups is None else min(len(y) // 2, groups.max() + 1)
    if y.dtype.kind != "f" and y.max() > 0:
        runner_up = np.argsort(np.bincount(y))[-2]
        members = np.flatnonzero(y == runner_up)
        limit = min(limit, len(members if groups is None else np.unique(groups[members])))
    return int(max(2, min(folds, limit)))


def _k_fold(fold: np.ndarray, description: str) -> Splits:
    """Each fold against the rest. The description is given the number of folds."""
    present = np.flatnonzero(np.bincount(fold))
    fits = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in present]
    return Splits(fits, [valid for _, valid in fits], f"{len(fits)} {description}")


def _holdout(train: np.ndarray, valids: list[np.ndarray], detail: str, refits: bool) -> Splits:
    valid = np.concatenate(valids)
    return Splits([(train, valid)], valids, f"a holdout of {len(valid):,} rows{detail}", refits)


def _forward(dataset: Dataset, times: np.ndarray, folds: int, share: float | None) -> Splits:
    folds = _affordable(folds, dataset.y[times >= np.quantile(times, _FIRST_TRAINING_SHARE)], None)
    start = 1 - share if share else _FIRST_TRAINING_SHARE
    period = periods(times, np.linspace(start, 1, folds + 1)[:-1])
    if period.max() < 2:  # ties swallowed the cuts, so cut by distinct time instead
        moments, rank = np.unique(times, return_inverse=True)
        period = np.maximum(rank - max(len(moments) - folds - 1, 0), 0)
    if period.max() < 2:
        raise DataError("--time-column needs at least three different times to validate forward.")
    valids = [np.flatnonzero(period == k) for k in range(1, period.max() + 1)]
    if share:
        train = _earlier(dataset, period == 0, np.concatenate(valids))
        return _holdout(train, valids, ", the latest", True)
    fits = [(_earlier(dataset, period <= k, valid), valid) for k, valid in enumerate(valids)]
    return Splits(fits, valids, f"{len(fits)} forward-only folds", refits=True)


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
