"""What the kernel families share: synthetic centres in place of training rows."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from automl.families.base import Predictor
from automl.families.design import Design

# How far a centre moves along the lines from its row to the nearest two other rows.
_STEPS = np.array([0.4, -0.15])
_BLOCK_ROWS = 64


@dataclass
class KernelModel(Predictor):
    """Compares a row with `vectors`: its centres, stored in float32."""

    design: Design
    vectors: np.ndarray
    are_rows: bool = field(default=True, kw_only=True)  # as they were in format 1

    @property
    def keeps_training_rows(self) -> bool:
        return self.are_rows

    @cached_property
    def precise_vectors(self) -> np.ndarray:
        """So that a row gets the same prediction alone as in a batch."""
        return self.vectors.astype(np.float64)


def secret_generator(values: np.ndarray) -> np.random.Generator:
    """Seeded by the training rows, so that a reader of the model cannot repeat its draws."""
    return np.random.default_rng(list(hashlib.sha256(values.tobytes()).digest()))


def synthetic_centres(points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each point, a random affine combination of it and its two nearest distinct points.

    Plain means of three would all move inwards, which costs a kernel model accuracy.
    """
    as_bytes = np.ascontiguousarray(points).view(f"V{points[0].nbytes}")[:, 0]
    _, first, own = np.unique(as_bytes, return_index=True, return_inverse=True)
    distinct = points[first]
    across, lengths = -2 * distinct.T, np.square(distinct).sum(axis=1)
    nearest = np.empty((len(distinct), len(_STEPS)), int)
    for start in range(0, len(distinct), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        remoteness = distinct[rows] @ across
        remoteness += lengths
        each = np.arange(len(remoteness))
        taken = start + each
        for rank in range(len(_STEPS)):
            remoteness[each, taken] = np.inf
            nearest[rows, rank] = taken = remoteness.argmin(axis=1)
    steps = _STEPS * random.uniform(0.7, 1.3, (len(points), len(_STEPS)))
    steps *= random.choice([-1, 1], (len(points), 1))
    moves = np.einsum("ij,ijk->ik", steps, distinct[nearest[own]] - points[:, None])
    return (points + moves).astype(points.dtype)
