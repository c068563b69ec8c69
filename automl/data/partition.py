"""Deals rows into parts that are alike, for validation folds and for held-out rows."""

import numpy as np

_QUANTILE_STRATA = 20
_FEW_GROUPS = 3000


def strata_of(y: np.ndarray) -> np.ndarray:
    """Classes as they are; amounts by quantile."""
    if y.dtype.kind != "f":
        return y
    cuts = np.linspace(0, 1, _QUANTILE_STRATA + 1)[1:-1]
    return np.searchsorted(np.quantile(y[:: 1 + len(y) // 100_000], cuts), y)


def deal(strata: np.ndarray, groups: np.ndarray | None, parts: int, seed: int) -> np.ndarray:
    """Each row's part, so that parts are alike in size and strata and no group is divided."""
    if groups is not None and groups.max() < _FEW_GROUPS:
        return _fill(strata, groups, np.full(parts, 1 / parts), seed)
    order = _line_up(strata, groups, seed)
    part = np.empty(len(order), np.int8)
    part[order] = np.arange(len(order)) % parts
    return part if groups is None else part[groups]


def hold_out(strata: np.ndarray, groups: np.ndarray | None, share: float, seed: int) -> np.ndarray:
    """A mask of about `share` of the rows. Every stratum keeps a row outside it."""
    if groups is not None and groups.max() < _FEW_GROUPS:
        held = _fill(strata, groups, np.array([1 - share, share]), seed) == 1
    else:
        order = _line_up(strata, groups, seed)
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


def _line_up(strata: np.ndarray, groups: np.ndarray | None, seed: int) -> np.ndarray:
    """Rows, or groups, in random order but with like ones side by side."""
    keys = strata.astype(np.int16)  # short keys sort in linear time
    if groups is not None:
        sizes = np.bincount(groups)
        keys = np.zeros(len(sizes), np.int64)
        keys[groups] = strata
        keys = keys * (sizes.max() + 1) + sizes
    shuffled = np.random.default_rng(seed).permutation(len(keys))
    return shuffled[np.argsort(keys[shuffled], kind="stable")]


def _fill(strata: np.ndarray, groups: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
    """Give each group, largest first, to the part that is shortest of its strata."""
    width = int(strata.max()) + 1
    cells = groups.astype(np.int64) * width + strata
    counts = np.bincount(cells, minlength=(int(groups.max()) + 1) * width).reshape(-1, width)
    portions = counts / np.maximum(counts.sum(axis=0), 1)
    sizes = counts.sum(axis=1) / len(groups)
    shuffled = np.random.default_rng(seed).permutation(len(counts))
    order = shuffled[np.argsort(-portions.max(axis=1)[shuffled], kind="stable")]
    order = order[sizes[order] > 0]
    filled, part_sizes = np.zeros((len(shares), width)), np.zeros(len(shares))
    part = np.zeros(len(counts), np.int8)
    for left, group in zip(range(len(order), 0, -1), order, strict=True):
        crowding = ((filled + portions[group] / 2) @ portions[group] + 1e-9 * part_sizes) / shares
        if left <= (part_sizes == 0).sum():  # no part may stay empty
            crowding[part_sizes > 0] = np.inf
        part[group] = chosen = crowding.argmin()
        filled[chosen] += portions[group]
        part_sizes[chosen] += sizes[group]
    return part[groups]
