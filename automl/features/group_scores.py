"""Group-by features: where a number stands among those of its category."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from automl.features.design import mean_and_std
from automl.features.interactions import Generator
from automl.features.matrix import Features

_SMOOTHING_ROWS = 3


@dataclass
class GroupScores(Generator):
    """Adds `(number - mean) * precision`, with the mean and 1 / spread of the row's category."""

    numbers: np.ndarray
    categories: np.ndarray
    starts: np.ndarray  # of each pair's levels in the tables; a missing category follows them
    means: np.ndarray
    precisions: np.ndarray
    group = "arithmetic"

    @classmethod
    def fit(cls, x: Features, pairs: Sequence[tuple[int, int]]) -> Self:
        numbers, categories = np.transpose(pairs)
        means, precisions = [], []
        for number, category in pairs:
            values = x.values[:, number].astype(float)
            known = ~np.isnan(values)
            (centre,), (spread,) = mean_and_std(values[:, None])
            codes = np.fmin(x.values[known, category], x.levels[category]).astype(int)
            gaps, size = (values[known] - centre) / (spread or 1), x.levels[category] + 1
            counts = np.bincount(codes, minlength=size) + _SMOOTHING_ROWS
            shifts = np.bincount(codes, gaps, size) / counts
            squares = np.square(gaps - shifts[codes])
            prior = _SMOOTHING_ROWS * (squares.sum() / max(len(squares), 1) + 1e-6)
            variances = (np.bincount(codes, squares, size) + prior) / counts
            means.append(centre + spread * shifts)
            precisions.append((np.sqrt(variances) * (spread or 1)).clip(1e-30) ** -1)
        starts = np.cumsum([0, *map(len, means)])
        tables = (np.concatenate(each, dtype=np.float32) for each in (means, precisions))
        return cls(numbers, categories, starts, *tables)

    @property
    def width(self) -> int:
        return len(self.numbers)

    @property
    def nanoseconds(self) -> float:
        return 4.0 * self.width

    def generate(self, x: Features) -> np.ndarray:
        codes = np.fmin(x.values.T[self.categories], np.diff(self.starts)[:, None] - 1, dtype="f4")
        places = codes.astype(np.intp) + self.starts[:-1, None]
        with np.errstate(over="ignore"):
            scores = (x.values.T[self.numbers] - self.means[places]) * self.precisions[places]
        scores[np.isinf(scores)] = np.nan
        return scores.T
