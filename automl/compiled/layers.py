"""Dense and radial layers, on tiles: arrays by tile, column and row within the tile."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

import numpy as np

from automl.compiled import aligned, by_column
from automl.compiled.jit import kernel, processor

if TYPE_CHECKING:
    from automl.compiled.ir import Array, Builder, Value

# Of the distance d: exp(-d²), exp(-d), and (1 + d) exp(-d).
Profile = Literal["gaussian", "laplace", "matern"]
# Added under the root, which is steep at zero.
MIN_SQUARED_DISTANCE = 1e-6
# Sums over this many centres are added up in float64, since kernel weights largely cancel.
_CENTRES_AT_ONCE = 48


def tile_rows() -> int:
    return 2 * processor().lanes


def tiled(values: np.ndarray) -> np.ndarray:
    x = by_column(values, tile_rows())
    shape = len(x), x.shape[1] // tile_rows(), tile_rows()
    return np.ascontiguousarray(x.reshape(shape).swapaxes(0, 1))


def untiled(tiles: np.ndarray, rows: int) -> np.ndarray:
    """By row and column again, column-major."""
    return tiles.swapaxes(0, 1).reshape(tiles.shape[1], len(tiles) * tiles.shape[2])[:, :rows].T


def _units(dtype: np.dtype) -> int:
    """How many outputs' sums fit in the registers. AVX2 has 16 of those, and the others 32."""
    return (24 if processor().lanes == 8 else 32) // dtype.itemsize


def _packed(matrix: np.ndarray, units: int, dtype: np.dtype) -> np.ndarray:
    """By block of `units` columns, row, and column in the block; padded with zeros."""
    rows, columns = matrix.shape
    padded = np.zeros((rows, columns + -columns % units), dtype)
    padded[:, :columns] = matrix
    blocks = padded.reshape(rows, padded.shape[1] // units, units)
    return np.ascontiguousarray(blocks.swapaxes(0, 1))


def _require_width(tiles: np.ndarray, width: int, dtype: np.dtype) -> None:
    if tiles.shape[1:] != (width, tile_rows()) or tiles.dtype != dtype:
        raise ValueError(f"a layer takes {width} inputs, and got {tiles.shape[1]}")


class Dense:
    """Dense layers with SiLU between them. Each matrix has the bias as its last row."""

    def __init__(self, layers: Sequence[np.ndarray], dtype: type = np.float32) -> None:
        if any(first.shape[1] + 1 != len(second) for first, second in pairwise(layers)):
            raise ValueError("a network's layers do not fit together")
        self.dtype, self.inputs, self.outputs = (
            np.dtype(dtype),
            len(layers[0]) - 1,
            layers[-1].shape[1],
        )
        self.units = _units(self.dtype)
        packed = [_packed(layer, self.units, self.dtype) for layer in layers]
        self.weights = np.concatenate(packed, axis=None)
        self.shapes = np.array([(len(each), each.shape[1] - 1) for each in packed], np.int64)
        self.widest = max(self.inputs, self.units * int(self.shapes[:, 0].max()))

    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        _require_width(tiles, self.inputs, self.dtype)
        out = aligned((len(tiles), self.outputs, tile_rows()), self.dtype)
        scratch = aligned((2, self.widest, tile_rows()), self.dtype)
        _dense(tiles, self.weights, self.shapes, scratch, out, units=self.units)
        return out


class Radial:
    """`profile(distances to the centres) @ weights`, without ever holding the distances."""

    def __init__(
        self, centres: np.ndarray, weights: np.ndarray, profile: Profile, dtype: type
    ) -> None:
        if len(centres) != len(weights):
            raise ValueError("a kernel's centres and weights differ in number")
        self.dtype, self.profile, self.outputs = np.dtype(dtype), profile, weights.shape[1]
        units = _units(self.dtype)
        self.centres = _packed(centres.T, units, self.dtype)
        weights = np.pad(weights, ((0, -len(weights) % units), (0, 0)))
        self.weights = _packed(weights, min(self.outputs, units), self.dtype)

    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        _require_width(tiles, self.centres.shape[1], self.dtype)
        blocks, _, outputs = self.weights.shape
        out = np.zeros((len(tiles), blocks * outputs, tile_rows()))
        scratch = aligned((_CENTRES_AT_ONCE, tile_rows()), self.dtype)
        units = self.centres.shape[2], outputs
        _radial(tiles, self.centres, self.weights, scratch, out, profile=self.profile, units=units)
        return out[:, : self.outputs]


def _exp(k: Builder, x: Value) -> Value:
    """To within rounding: a power of two, set in the exponent's bits, times a Taylor series."""
    bits, whole = np.finfo(x.dtype).nmant, f"i{x.dtype.itemsize}"
    x = x.clip(-60, 60)  # beyond that, products would soon be denormal, and slow
    shifted = k.math("fmuladd", x, 1 / math.log(2), 1.5 * 2**bits)  # its last bits are the power
    rest = k.math("fmuladd", shifted - 1.5 * 2**bits, -math.log(2), x)
    degree = 6 if x.dtype == np.float32 else 11
    series = k.full(1 / math.factorial(degree), x.dtype)
    for power in reversed(range(degree)):
        series = k.math("fmuladd", series, rest, 1 / math.factorial(power))
    return (series.view(whole) + (shifted.view(whole) << bits)).view(x.dtype)


def _sums(
    k: Builder,
    x: Array,
    inputs: Value,
    weights: Array,
    units: int,
    add: Callable[[Value, Value, Value], Value] | None = None,
) -> list[Value]:
    """For each unit, `add(total, input, weight)` over the inputs; by default, a dot product."""
    totals = [k.variable(0, x.dtype, tile_rows()) for _ in range(units)]
    for index in k.range(0, inputs):
        column, own = x[index].vector(0, tile_rows()), weights.flat.at(index * units)
        for unit, total in enumerate(totals):
            total.set(
                add(total.get(), column, own[unit])
                if add
                else k.math("fmuladd", column, own[unit], total.get())
            )
    return [total.get() for total in totals]


def dense_tile(
    k: Builder, weights: Array, shapes: Array, layers: Value, scratch: Array, units: int
) -> Array:
    """Writes the code that takes the tile in `scratch[0]` through the layers, to the result."""
    start = k.variable(0)
    for layer in k.range(0, layers):
        below, above, inputs = scratch[layer & 1], scratch[~layer & 1], shapes[layer, 1]
        for block in k.range(0, shapes[layer, 0]):
            own = weights.at(start.get())
            for unit, total in enumerate(_sums(k, below, inputs, own, units)):
                above[block * units + unit, 0] = total + own[inputs * units + unit]
            start.set(start.get() + (inputs + 1) * units)
        with k.when(layer + 1 < layers):
            for index in k.range(0, shapes[layer + 1, 1]):
                total = above[index].vector(0, tile_rows())
                above[index, 0] = total / (_exp(k, -total) + 1)
    return scratch[layers & 1]


@kernel
def _dense(
    k: Builder, tiles: Array, weights: Array, shapes: Array, scratch: Array, out: Array, units: int
) -> None:
    def copy(source: Array, target: Array, count: Value) -> None:
        for index in k.range(0, count):
            target[index, 0] = source[index].vector(0, tile_rows())

    for tile in k.range(0, tiles.shape[0]):
        copy(tiles[tile], scratch[0], tiles.shape[1])
        copy(
            dense_tile(k, weights, shapes, shapes.shape[0], scratch, units), out[tile], out.shape[1]
        )


@kernel
def _radial(
    k: Builder,
    tiles: Array,
    centres: Array,
    weights: Array,
    scratch: Array,
    out: Array,
    profile: Profile,
    units: tuple[int, int],
) -> None:
    def add_square(total: Value, column: Value, centre: Value) -> Value:
        # Not by dot products, whose rounding would swamp a small distance.
        gap = column - centre
        return k.math("fmuladd", gap, gap, total)

    def closeness(squared: Value) -> Value:
        if profile == "gaussian":
            return _exp(k, -squared)
        distance = k.math("sqrt", k.minimum(squared + MIN_SQUARED_DISTANCE, 1e4))
        fall = _exp(k, -distance)
        return k.math("fmuladd", fall, distance, fall) if profile == "matern" else fall

    (per_block, outputs), blocks = units, centres.shape[0]
    for tile in k.range(0, tiles.shape[0]):
        for first in k.range(0, blocks, _CENTRES_AT_ONCE // per_block):
            count = k.minimum(blocks - first, _CENTRES_AT_ONCE // per_block)
            for block in k.range(0, count):
                own = centres[first + block]
                squares = _sums(k, tiles[tile], tiles.shape[1], own, per_block, add_square)
                for unit, squared in enumerate(squares):
                    scratch[block * per_block + unit, 0] = squared
            for centre in k.range(0, count * per_block):
                scratch[centre, 0] = closeness(scratch[centre].vector(0, tile_rows()))
            for block in k.range(0, weights.shape[0]):
                own = weights[block].at(first * per_block)
                for unit, total in enumerate(_sums(k, scratch, count * per_block, own, outputs)):
                    sums = out[tile, block * outputs + unit]
                    sums[0] = sums.vector(0, tile_rows()) + total
