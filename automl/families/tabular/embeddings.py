"""Trains a network's embeddings of numbers and categories, after RealMLP (Holzmüller et al., 2024).

A number's embedding is a mix of cosines with learned frequencies. It is computed at fixed knots
only, and interpolated. So it is a table like a category's, and as quick to train and to apply.
"""

from typing import Self

import numpy as np

from automl.families import Params
from automl.families.tabular.soap import SOAP
from automl.features.design import KNOTS, Design, Embeddings
from automl.features.matrix import Features

COSINES = 16
MAX_NUMBER_OUTPUTS = 300
# Categories with fewer levels are one-hot, which is an embedding of the first layer's size.
MIN_LEVELS, MAX_LEVELS, MAX_CATEGORIES = 49, 4000, 16
VECTORS_PER_CATEGORY = 2


class EmbeddingLayer:
    @classmethod
    def of(
        cls, design: Design, matrix: np.ndarray, x: Features, params: Params, seed: int
    ) -> Self | None:
        """`matrix` is the design's of the training rows `x`. None if nothing is to be embedded."""
        size = params.get("embedding_size", 0)
        numbers = min(len(design.numbers), MAX_NUMBER_OUTPUTS // (size or 1))
        categories = np.flatnonzero(x.levels >= MIN_LEVELS)[:MAX_CATEGORIES]
        if not size or not (numbers or len(categories)):
            return None
        scaled = matrix[:, :numbers] / np.float32(design.soft_limit)
        return cls(scaled, x, categories.repeat(VECTORS_PER_CATEGORY), params, seed)

    def __init__(
        self, scaled: np.ndarray, x: Features, categories: np.ndarray, params: Params, seed: int
    ) -> None:
        random, numbers = np.random.default_rng([seed, 1]), scaled.shape[1]
        size, levels = params["embedding_size"], np.minimum(x.levels[categories], MAX_LEVELS)
        self.categories, self.width = categories, size * (numbers + len(categories))
        self.starts = np.cumsum([0, *[KNOTS] * numbers, *(levels + 1)])
        # A cosine's angle is `[knot, 1] @ wave`, for knots over the range of a squashed number.
        self.knots = np.column_stack([np.linspace(-3, 3, KNOTS), np.ones(KNOTS)]).astype("f4")
        frequencies = random.normal(0, params["embedding_frequency"], (numbers, COSINES))
        waves = 2 * np.pi * np.stack([frequencies, random.random(frequencies.shape)], axis=1)
        mixes = random.uniform(-0.25, 0.25, (numbers, COSINES, size))
        vectors = random.normal(0, 0.02, (self.starts[-1] - numbers * KNOTS, size))
        self.optimisers = [SOAP(a.astype(np.float32), False) for a in (waves, mixes, vectors)]

        # Each cell reads two neighbouring entries of the table, in these shares.
        knots = (scaled + 1).clip(0, 2 - 1e-5) * np.float32((KNOTS - 1) / 2)
        places = np.hstack([knots, np.fmin(x.values[:, categories], levels, dtype=np.float32)])
        self.entries = places.astype(np.int32) + self.starts[:-1].astype(np.int32)
        self.shares = places % 1

    def _table(self, waves: np.ndarray, mixes: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        self.angles = self.knots @ waves
        self.cosines = np.cos(self.angles)
        curves = (self.cosines @ mixes).reshape(-1, vectors.shape[1])
        return np.concatenate([curves, vectors, np.zeros((1, vectors.shape[1]), np.float32)])

    def forward(self, rows: np.ndarray) -> np.ndarray:
        from scipy.sparse import csr_array

        table = self._table(*(each.layer for each in self.optimisers))
        entries, shares = self.entries[rows].ravel(), self.shares[rows].ravel()
        pairs = (np.column_stack(p).ravel() for p in ((1 - shares, shares), (entries, entries + 1)))
        row_starts = np.arange(0, 2 * len(entries) + 1, 2, dtype=np.int32)
        self.reading = csr_array((*pairs, row_starts), shape=(len(entries), len(table)))
        return (self.reading @ table).reshape(len(rows), self.width)

    def gradients(self, error: np.ndarray) -> list[np.ndarray]:
        """From the gradient of the last `forward`'s outputs."""
        mixes = self.optimisers[1].layer
        numbers, _, size = mixes.shape
        table = self.reading.T @ error.reshape(-1, size)
        curves = table[: numbers * KNOTS].reshape(numbers, KNOTS, size)
        angles = -np.sin(self.angles) * (curves @ mixes.swapaxes(1, 2))
        vectors = table[numbers * KNOTS : -1]
        return [self.knots.T @ angles, self.cosines.swapaxes(1, 2) @ curves, vectors]

    def step(self, error: np.ndarray, rate: float, weight_decay: float) -> None:
        decays = 0, weight_decay, weight_decay
        for each, gradient, decay in zip(
            self.optimisers, self.gradients(error), decays, strict=True
        ):
            each.step(gradient, rate, decay)

    def averaged(self) -> Embeddings:
        table = self._table(*(each.average for each in self.optimisers))[:-1]
        return Embeddings(self.categories, self.starts, table)
