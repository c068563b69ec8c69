"""The inner loops of prediction, compiled for this processor by LLVM when they are first called.

Each compiles in tens of milliseconds, so nothing is cached on disk and one row takes the same code
as a million. Machine code checks no index: whoever calls a kernel has checked its arrays.
"""

import math
from typing import Any

import numpy as np

_CACHE_LINE = 64


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An empty array that starts on a cache line. A vector across two lines loads slowly."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


def by_column(values: np.ndarray, multiple: int) -> np.ndarray:
    """`values[row, column]` as float32 `[column, row]`, with rows of zeros up to a multiple.

    A kernel's vectors run along the rows, so a row's result does not depend on the others.
    """
    rows, columns = values.shape
    if rows % multiple == 0:
        return np.ascontiguousarray(values.T, np.float32)
    padded = np.zeros((columns, rows + -rows % multiple), np.float32)
    padded[:, :rows] = values.T
    return padded
