"""Runs all of an ensemble's neural networks in one call, from raw columns to scores."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from automl.compiled import aligned, by_column
from automl.compiled.jit import kernel
from automl.compiled.layers import dense_tile, tile_rows
from automl.families.tabular.neural_network import NeuralNetwork
from automl.features.design import design_tile

if TYPE_CHECKING:
    from automl.compiled.ir import Array, Builder


class Networks:
    """Each network comes with the table's positions of the columns that it takes."""

    def __init__(self, networks: Sequence[tuple[NeuralNetwork, np.ndarray]]) -> None:
        designs = [model.design.reading(columns).columns for model, columns in networks]
        stacks = [model.network.dense for model, _ in networks]
        if [len(design.sources) for design in designs] != [stack.inputs for stack in stacks]:
            raise ValueError("a network does not fit its inputs")
        self.sources = np.concatenate([design.sources for design in designs])
        self.constants = np.concatenate([design.constants for design in designs])
        self.ends = np.stack([design.ends for design in designs])
        self.tables = np.concatenate([design.tables for design in designs])
        self.weights = np.concatenate([stack.weights for stack in stacks])
        self.shapes = np.concatenate([stack.shapes for stack in stacks])
        # Where each network's share of those arrays starts, and its outputs.
        sizes = [
            (stack.inputs, len(stack.weights), len(stack.shapes), stack.outputs, len(design.tables))
            for stack, design in zip(stacks, designs, strict=True)
        ]
        self.starts = np.cumsum([(0,) * 5, *sizes], axis=0, dtype=np.int64)
        self.widest, self.units = max(stack.widest for stack in stacks), stacks[0].units
        self.needed = max(design.needed for design in designs)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """All the networks' scores, by row and output."""
        if values.shape[1] < self.needed:
            raise ValueError(f"the networks read {self.needed} columns, and got {values.shape[1]}")
        x = by_column(values, tile_rows())
        out = np.empty((self.starts[-1, 3], x.shape[1]))
        scaled = np.empty((self.widest, tile_rows()))
        design = self.sources, self.constants, self.ends, self.tables, scaled
        dense = self.weights, self.shapes, aligned((2, self.widest, tile_rows()), np.float32)
        _networks(x, self.starts, *design, *dense, out, units=self.units)
        return out[:, : len(values)].T


@kernel
def _networks(
    k: Builder,
    x: Array,
    starts: Array,
    sources: Array,
    constants: Array,
    ends: Array,
    tables: Array,
    scaled: Array,
    weights: Array,
    shapes: Array,
    scratch: Array,
    out: Array,
    units: int,
) -> None:
    for index in k.range(0, ends.shape[0]):
        column, weight, layer, output, table = (starts[index, i] for i in range(5))
        layers, outputs = starts[index + 1, 2] - layer, starts[index + 1, 3] - output
        for row in k.range(0, x.shape[1], tile_rows()):
            design = sources.at(column), constants.at(column), ends[index], tables.at(table)
            design_tile(k, x, row, *design, scaled, scratch[0])
            scores = dense_tile(k, weights.at(weight), shapes.at(layer), layers, scratch, units)
            for own in k.range(0, outputs):
                out[output + own, row] = scores[own].vector(0, tile_rows())
