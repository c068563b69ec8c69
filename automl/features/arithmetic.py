"""Arithmetic features: sums, differences, products and ratios of two or three columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from automl.compiled import by_column
from automl.compiled.jit import kernel, processor
from automl.features.interactions import Generator
from automl.features.matrix import Features

if TYPE_CHECKING:
    from automl.compiled.ir import Array, Builder, Value

ADD, SUBTRACT, MULTIPLY, DIVIDE, NONE = range(5)
MAX_CROSSED_COLUMNS = 20

# a, operation, factor, b, operation, c
Formula = tuple[int, int, float, int, int, int]


@dataclass
class Crosses(Generator):
    """Adds `(a ? factor * b) ? c` for each formula, in float32; overflow becomes missing."""

    operands: np.ndarray  # for each formula, the columns a, b and c
    operations: np.ndarray  # its two; a second one of NONE leaves c out
    factors: np.ndarray
    group = "arithmetic"

    @staticmethod
    def of(formulas: Sequence[Formula]) -> Crosses:
        table = np.reshape(formulas, (len(formulas), 6))
        whole = table[:, [0, 3, 5, 1, 4]].astype(np.int32)
        return Crosses(whole[:, :3], whole[:, 3:], table[:, 2].astype(np.float32))

    @property
    def formulas(self) -> list[Formula]:
        (a, b, c), (first, second) = self.operands.T.tolist(), self.operations.T.tolist()
        return list(zip(a, first, self.factors.tolist(), b, second, c, strict=True))

    @property
    def width(self) -> int:
        return len(self.factors)

    @property
    def nanoseconds(self) -> float:
        return 0.5 * self.width

    @cached_property
    def _program(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns that are read, the formulas in terms of those, and the factors."""
        columns, places = np.unique(self.operands, return_inverse=True)
        parts = places.reshape(self.width, 3), self.operations.reshape(self.width, 2)
        table = np.ascontiguousarray(np.hstack(parts), np.int64)
        return columns, table, np.ascontiguousarray(self.factors, np.float32).reshape(self.width)

    def generate(self, x: Features) -> np.ndarray:
        columns, *program = self._program
        inputs = by_column(x.values.T[columns].T, processor().lanes)
        added = np.empty((self.width, inputs.shape[1]), np.float32)
        _compute(inputs, *program, added)
        return added[:, : len(x)].T


@kernel
def _compute(k: Builder, x: Array, formulas: Array, factors: Array, out: Array) -> None:
    lanes = k.processor.lanes

    def apply(operation: Value, left: Value, right: Value) -> Value:
        result = k.variable(left, left.dtype)
        for code, method in enumerate(["__add__", "__sub__", "__mul__", "__truediv__"]):
            with k.when(operation == code):
                result.set(getattr(left, method)(right))
        return result.get()

    for index in k.range(0, out.shape[0]):
        *operands, first, second = (formulas[index, field] for field in range(5))
        for row in k.range(0, out.shape[1], lanes):
            a, b, c = (x[operand].vector(row, lanes) for operand in operands)
            value = apply(second, apply(first, a, b * factors[index]), c)
            out[index, row] = k.where(k.math("fabs", value) < np.inf, value, np.nan)


def all_pairs(columns: np.ndarray) -> list[Formula]:
    """Each operation on each pair of the columns."""
    pairs = columns[np.array(np.triu_indices(len(columns), 1))].T.tolist()
    return [(a, operation, 1.0, b, NONE, a) for operation in range(NONE) for a, b in pairs]


def draw_crosses(columns: np.ndarray, count: int, seed: int) -> list[Formula]:
    """Up to `count` random pairs."""
    formulas = all_pairs(columns)
    return [formulas[i] for i in np.random.default_rng(seed).permutation(len(formulas))[:count]]
