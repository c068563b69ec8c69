"""Scores shallow trees on many rows, by applying every split to a tile of rows without a branch.

Each row keeps one byte: the leaf that it would end in so far. A tree starts as leaf 0, and its
split number `i` moves the rows that go right to a new leaf, `i + 1`.
"""

from typing import TYPE_CHECKING

import numpy as np

from automl.compiled import aligned
from automl.compiled.jit import kernel, processor
from automl.trees import Trees
from automl.trees.bins import PADDING, Bins

if TYPE_CHECKING:
    from automl.compiled.ir import Array, Builder, Value

MAX_SPLITS = 255
_BINNED_BYTES = 2**19


class Tiles:
    def __init__(self, trees: Trees, chosen: np.ndarray) -> None:
        sizes, widths = trees.sizes[chosen], trees.widths[chosen]
        owners, numbers = _owners_and_numbers(sizes)
        splits = trees.starts[:-1][chosen][owners] + numbers
        self.bins = Bins(trees, splits)

        # A left child splits the leaf that its parent did; a right child splits the new one.
        children, places = trees.children[splits], np.arange(len(splits))
        inner, child_places = children >= 0, children - (splits - places)[:, None]
        divided, above = np.zeros(len(splits), int), places.copy()
        divided[child_places[inner[:, 1], 1]] = numbers[inner[:, 1]] + 1
        above[child_places[inner[:, 0], 0]] = places[inner[:, 0]]
        while ((higher := above[above]) != above).any():
            above = higher
        divided = divided[above]
        self.tests = np.stack([self.bins.masks, self.bins.ranks, divided.astype(np.uint8)])

        leaves = sizes + 1
        first_leaves = leaves.cumsum() - leaves
        links = trees.roots[chosen].repeat(leaves)
        for side, leaf in enumerate([divided, numbers + 1]):
            links[(first_leaves[owners] + leaf)[~inner[:, side]]] = children[~inner[:, side], side]
        owners, cells = _owners_and_numbers(leaves * widths)
        outputs, leaf = np.divmod(cells, leaves[owners])
        self.values = np.pad(
            trees.values[~links[first_leaves[owners] + leaf] + outputs], (0, PADDING)
        )
        self.heads = np.column_stack([sizes, trees.targets[chosen], widths])

    def add(self, x: np.ndarray, out: np.ndarray) -> None:
        """Add the leaves to `out[output, row]`, for `x[column, row]` padded to whole tiles."""
        rows, count = tile_rows(), max(self.bins.count, 1)
        tiles = min(max(_BINNED_BYTES // (count * rows), 1), x.shape[1] // rows)
        binned, redirects = aligned((tiles, count, rows), np.uint8), np.empty((tiles, count), "i4")
        splits, scratch = (self.bins.slots, self.tests), aligned((rows,), np.uint8)
        for start in range(0, x.shape[1], tiles * rows):
            some = binned[: (x.shape[1] - start) // rows]
            self.bins.fill(x, start, some, redirects)
            _score(some, redirects, self.heads, *splits, self.values, scratch, start, out)


def tile_rows() -> int:
    """As many bytes as four vector registers hold."""
    return 16 * processor().lanes


def _owners_and_numbers(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


@kernel
def _score(
    k: Builder,
    binned: Array,
    redirects: Array,
    heads: Array,
    slots: Array,
    tests: Array,
    values: Array,
    scratch: Array,
    start: Value,
    out: Array,
) -> None:
    rows, lanes = tile_rows(), 4 * k.processor.lanes
    for tile in k.range(0, binned.shape[0]):
        bins, redirect = binned[tile], redirects[tile]
        first_split, first_value = k.variable(0), k.variable(0)
        for tree in k.range(0, heads.shape[0]):
            size, first = heads[tree, 0], first_split.get()
            leaves, newest = (k.variable(0, np.uint8, rows) for _ in range(2))
            for split in k.range(first, first + size):
                mask, rank, divided = (tests[field, split] for field in range(3))
                right = bins[redirect[slots[split]]].vector(0, rows) & mask > rank
                newest.set(newest.get() + 1)
                moves = right & (leaves.get() == divided)
                leaves.set(k.where(moves, newest.get(), leaves.get()))
            scratch[0] = leaves.get()
            first_split.set(first + size)
            for output in k.range(0, heads[tree, 2]):
                sums = out[heads[tree, 1] + output].at(start + tile * rows)
                table = values.at(first_value.get())
                for row in k.range(0, rows, lanes):
                    found = k.take(table, scratch.vector(row, lanes).astype(np.int32), size + 1)
                    sums[row] = sums.vector(row, lanes) + found
                first_value.set(first_value.get() + size + 1)
