"""The encoded table that every tabular family learns from."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from automl.schema.cells import subsample

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


# A model file names nothing that fewer training rows than this have in common.
MIN_SHARED_ROWS = 3

ColumnGroup = Literal["original", "text score", "target encodings", "arithmetic"]


@dataclass(frozen=True)
class Features:
    """A feature matrix.

    `values` is float32 and free of infinities; NaN means missing. Column `j` is a number where
    `levels[j]` is 0. Otherwise it holds a category's code, from 0 to `levels[j] - 1` with the
    commonest first, and NaN for a missing one. `text` holds the TF-IDF weighted n-grams of all
    free text. `added` names the group of each column that follows the original ones.

    Learners get `values` row-major. Fitted models predict faster from column-major ones.
    """

    values: np.ndarray
    levels: np.ndarray
    text: csr_matrix | None = None
    added: tuple[ColumnGroup, ...] = ()

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: np.ndarray | slice) -> Self:
        text = None if self.text is None else self.text[rows]
        return replace(self, values=self.values[rows], text=text)

    def select(self, columns: np.ndarray | slice) -> Features:
        """Some of the columns, column-major."""
        return Features(self.values.T[columns].T, self.levels[columns], self.text)

    def sample(self, max_rows: int) -> np.ndarray:
        """The values of up to `max_rows` evenly spaced rows."""
        return self.values[subsample(len(self), max_rows)]

    def in_group(self, group: ColumnGroup) -> np.ndarray:
        """A mask of the group's columns."""
        return np.array(("original",) * (len(self.levels) - len(self.added)) + self.added) == group

    def with_columns(self, columns: np.ndarray, group: ColumnGroup) -> Features:
        values = np.empty((len(self), len(self.levels) + columns.shape[1]), np.float32)
        np.concatenate([self.values, columns], axis=1, out=values)
        levels = np.concatenate([self.levels, np.zeros(columns.shape[1], int)])
        return Features(values, levels, self.text, self.added + (group,) * columns.shape[1])
