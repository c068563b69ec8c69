"""The encoded table that every tabular family learns from."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from automl.schema.cells import subsample

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


# A model file names nothing that fewer training rows than this have in common.
MIN_SHARED_ROWS = 3


@dataclass(frozen=True)
class Features:
    """Rows as numbers.

    `values` is float32, row-major and free of infinities; NaN means missing. Column `j` is a
    number where `levels[j]` is 0. Otherwise it holds a category's code, from 0 to `levels[j] - 1`
    with the commonest first, and NaN for a missing one. `text` holds the TF-IDF weighted n-grams
    of all free text.
    """

    values: np.ndarray
    levels: np.ndarray
    text: "csr_matrix | None" = None

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: np.ndarray | slice) -> Self:
        text = None if self.text is None else self.text[rows]
        return replace(self, values=self.values[rows], text=text)

    def sample(self, most: int) -> np.ndarray:
        """The values of up to `most` evenly spaced rows."""
        return self.values[subsample(len(self), most)]
