"""Measures how much of the target a single column explains."""

import numpy as np

_ROWS_PER_BIN = 8
_MOST_BINS = 200


def ranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 0, with ties averaged."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts + 1) / 2)[codes]


def correlation(a: np.ndarray, b: np.ndarray) -> float:
    a, b = a - a.mean(dtype=np.float64), b - b.mean(dtype=np.float64)
    scale = np.sqrt((a @ a) * (b @ b))
    return float(a @ b / scale) if scale else 0.0


def bins_of(values: np.ndarray, is_category: bool) -> np.ndarray:
    """Codes from 1 for categories or for narrow ranges of numbers, and 0 for missing."""
    known = ~np.isnan(values)
    bins = np.zeros(len(values), np.intp)
    present = values[known]
    if is_category:
        bins[known] = present + 1
    elif len(present):
        ordered = np.sort(present)
        edges = ordered[np.append(True, ordered[1:] != ordered[:-1])]
        most = int(np.clip(len(present) // _ROWS_PER_BIN, 2, _MOST_BINS))
        if len(edges) > most:
            # A bin for each of the commonest values, even next to a spike such as zero.
            cuts = ordered[np.linspace(0, len(ordered) - 1, most, dtype=int)]
            after = edges[np.minimum(np.searchsorted(edges, cuts, "right"), len(edges) - 1)]
            edges = np.union1d(cuts[:-1], after[:-1][cuts[:-1] == cuts[1:]])
        bins[known] = np.searchsorted(edges, present, "right")
    return bins


def explained(bins: np.ndarray, y: np.ndarray) -> float:
    """The share of the target's variance that other rows in the same bin explain.

    `y` is amounts as floats or classes as integers, whose variance is that of their indicators.
    No row helps to predict itself, so a column with many values earns nothing by that alone.
    """
    sizes = np.bincount(bins)
    squares: np.ndarray  # the error of guessing the overall mean, for a row alone in its bin
    if y.dtype.kind == "f":
        centred = y - y.mean()
        total = centred @ centred
        squares = np.bincount(bins, centred**2)
        within = squares - np.bincount(bins, centred) ** 2 / np.maximum(sizes, 1)
    else:
        width = int(y.max()) + 1
        shares = np.bincount(y) / len(y)
        total = len(y) * (1 - shares @ shares)
        squares = sizes * total / len(y)
        cells, counts = np.unique(bins * width + y, return_counts=True)
        within = sizes - np.bincount(cells // width, counts**2.0) / np.maximum(sizes, 1)
    if total <= 0:
        return 0.0
    errors = np.where(sizes > 1, within * (sizes / np.maximum(sizes - 1, 1)) ** 2, squares)
    return max(0.0, float(1 - errors.sum() / total))
