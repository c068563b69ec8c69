"""Data drift: warnings about columns that are unlike the training data."""

import numpy as np
import pandas as pd

from automl.errors import listing
from automl.features.encoders import CategoryEncoder, ColumnEncoder, NumberEncoder
from automl.features.table_encoder import TableEncoder
from automl.schema.cells import canonical, subsample
from automl.schema.locale import hints

DRIFT_ROWS = 5000
_MAX_WARNINGS = 8
_NOTABLE_SHARE = 0.1
_NOTABLE_SHIFT = 0.25
_MIN_ROWS_FOR_SHIFT = 8


def drift_warnings(encoder: TableEncoder, table: pd.DataFrame, encoded: np.ndarray) -> list[str]:
    """Notes on rows left out of the file, and on columns that are unlike the training data."""
    rows = subsample(len(table), DRIFT_ROWS)
    values, (low, high) = encoded[rows][:, encoder.first_outputs], encoder.usual_ranges
    # A single row is predicted in about the time that a look at each column would take.
    unusual = ~((low <= values) & (values <= high)).all(axis=0) | (len(rows) >= _MIN_ROWS_FOR_SHIFT)
    warnings = []
    for index in np.flatnonzero(unusual):
        cells, own = table[encoder.schema.columns[index].name], encoder.encoders[index]
        if warning := _warning(cells, rows, values[:, index].astype(float), own):
            warnings.append(warning)
    if (more := len(warnings) - _MAX_WARNINGS) > 0:
        warnings[_MAX_WARNINGS:] = [f"{more:,} more columns look unlike the training data."]
    return hints(table).get("notes", []) + warnings


def _warning(
    column: pd.Series, rows: np.ndarray, values: np.ndarray, encoder: ColumnEncoder
) -> str | None:
    missing, unseen = np.isnan(values), []
    if isinstance(encoder, CategoryEncoder):
        missing |= values == encoder.other_code
        labels = map(canonical, column.array[rows[missing]] if missing.any() else ())
        unseen = [label for label in labels if label is not None]
        if _exceeds(len(unseen), len(values), encoder.novel):
            rare = "that were rare or " * encoder.pooled
            return (
                f"Column {column.name!r} has values {rare}never seen in training in "
                f"{len(unseen) / len(values):.0%} of rows: {listing(dict.fromkeys(unseen), 3)}."
            )
    blanks = int(missing.sum()) - len(unseen)
    if _exceeds(blanks, len(values), encoder.missing):
        return (
            f"Column {column.name!r} is missing in {blanks / len(values):.0%} of rows, "
            f"against {encoder.missing:.0%} in training."
        )
    if isinstance(encoder, NumberEncoder) and encoder.quantiles and not missing.all():
        return _number_warning(str(column.name), values[~missing], encoder)
    return None


def _exceeds(count: int, rows: int, expected: float) -> bool:
    """Whether a share is above the expected one by more than chance, and by enough to matter."""
    chance = 4 * np.sqrt(expected * (1 - expected) / rows)
    return bool(count / rows > expected + chance + _NOTABLE_SHARE)


def _number_warning(name: str, values: np.ndarray, encoder: NumberEncoder) -> str | None:
    # Rounded as the values were, so that ties stay ties.
    quantiles = (np.array(encoder.quantiles) - encoder.origin).astype(np.float32).astype(float)

    def show(value: float) -> str:
        return encoder.show(value + encoder.origin)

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
