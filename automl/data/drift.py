"""Notices when a column to predict on looks unlike the training data."""

import numpy as np

from automl.data.cells import Cells, as_series, canonical
from automl.data.codings import CategoryCoding, Coding, NumberCoding
from automl.data.schema import Column
from automl.data.style import Style
from automl.phrases import listing

_NOTABLE_SHARE = 0.1
_NOTABLE_SHIFT = 0.25


def drift_warning(column: Column, coding: Coding, cells: Cells, style: Style) -> str | None:
    values = np.asarray(coding.encode(column, cells, style)[0], np.float64)
    missing = ~np.isfinite(values)
    if isinstance(coding, CategoryCoding):
        missing |= values == coding.other_code
        labels = map(canonical, as_series(cells)[missing] if missing.any() else ())
        unseen = [label for label in labels if label is not None]
        if _exceeds(len(unseen), len(values), coding.novel):
            rare = "that were rare or " * coding.pooled
            return (
                f"Column {column.name!r} has values {rare}never seen in training in "
                f"{len(unseen) / len(values):.0%} of rows: {listing(dict.fromkeys(unseen), 3)}."
            )
        blanks = int(missing.sum()) - len(unseen)
    else:
        blanks = int(missing.sum())
    if _exceeds(blanks, len(values), coding.missing):
        return (
            f"Column {column.name!r} is missing in {blanks / len(values):.0%} of rows, "
            f"against {coding.missing:.0%} in training."
        )
    if isinstance(coding, NumberCoding) and coding.quantiles and not missing.all():
        return _number_warning(column.name, values[~missing] + coding.origin, coding)
    return None


def _exceeds(count: int, rows: int, expected: float) -> bool:
    """Whether a share is above the expected one by more than chance, and by enough to matter."""
    chance = 4 * np.sqrt(expected * (1 - expected) / rows)
    return bool(count / rows > expected + chance + _NOTABLE_SHARE)


def _number_warning(name: str, values: np.ndarray, coding: NumberCoding) -> str | None:
    quantiles, show = np.array(coding.quantiles), coding.show
    low, high = quantiles[0], quantiles[-1]
    margin = 0.1 * (high - low)
    outside = int(((values < low - margin) | (values > high + margin)).sum())
    if _exceeds(outside, len(values), 0):
        return (
            f"Column {name!r} is outside its training range, {show(low)} to {show(high)}, in "
            f"{outside / len(values):.0%} of rows. Check its unit."
        )
    # The gap between the two distribution functions, allowing for tied values.
    values, shares = np.sort(values), np.linspace(0, 1, len(quantiles))
    below = np.searchsorted(values, quantiles, "left") / len(values)
    up_to = np.searchsorted(values, quantiles, "right") / len(values)
    gap = max((below - shares).max(), (shares - up_to).max())
    if gap > _NOTABLE_SHIFT + 2 / np.sqrt(len(values)):
        return (
            f"Column {name!r} has shifted: its median is {show(np.median(values))}, against "
            f"{show(np.median(quantiles))} in training."
        )
    return None
