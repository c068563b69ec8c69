"""Scores trees by following each row from root to leaf: for deep trees, and for few rows."""

from typing import TYPE_CHECKING

import numpy as np

from automl.compiled.jit import kernel
from automl.trees import Trees

if TYPE_CHECKING:
    from automl.compiled.ir import Array, Builder, Value

# Pairs of a tree and a row that advance together, so that no step waits for the one before.
_PAIRS = 1024
_TESTS_SET, _FLAG_BITS = 2, 2  # the lowest flag is `missing_right`


class Walk:
    def __init__(self, trees: Trees) -> None:
        self.trees = trees
        # A split's fields lie together, since the next split can be anywhere in memory.
        self.splits = np.empty((len(trees.columns), 4), np.int32)
        self.splits[:, 0] = trees.columns << _FLAG_BITS | trees.missing_right
        self.splits[:, 1] = trees.thresholds.view(np.int32)
        self.splits[:, 2:] = trees.children
        self.splits[trees.set_splits, 0] |= _TESTS_SET
        self.splits[trees.set_splits, 1] = np.arange(len(trees.set_splits))
        self.heads = np.column_stack([trees.roots, trees.targets, trees.widths])

    def add(self, chosen: np.ndarray | slice, x: np.ndarray, rows: int, out: np.ndarray) -> None:
        """Add the chosen trees' leaves to `out[output, row]`, for `x[column, row]`."""
        trees, row_bits = self.trees, (min(rows, _PAIRS) - 1).bit_length()
        arrays = self.heads[chosen], self.splits, trees.set_bounds, trees.set_words, trees.values
        scratch = np.empty(2 * _PAIRS, np.int32)
        _walk(x, rows, row_bits, *arrays, scratch, out, has_sets=len(trees.set_splits) > 0)


@kernel
def _walk(
    k: Builder,
    x: Array,
    rows: Value,
    row_bits: Value,
    heads: Array,
    splits: Array,
    set_bounds: Array,
    set_words: Array,
    values: Array,
    scratch: Array,
    out: Array,
    has_sets: bool,
) -> None:
    links, walking = scratch, scratch.at(_PAIRS)  # by pair; the pairs that have not reached a leaf
    row_step = k.full(1, np.int64) << row_bits
    tree_step = k.full(_PAIRS, np.int64) >> row_bits
    count = k.variable(0)

    def move(pair: Value, link: Value) -> None:
        links[pair], walking[count.get()] = link, pair
        count.set(count.get() + (link >= 0))

    def child(split: Array, row: Value) -> Value:
        flags, test = split[0], split[1]
        value = x[flags >> _FLAG_BITS, row]
        right = k.variable((value > test.view(np.float32)) | (value.isnan() & flags))
        if has_sets:
            with k.when((flags & _TESTS_SET) > 0):
                start, stop = set_bounds[test], set_bounds[test + 1]
                code = value.clip(-1, 2**30).astype(np.int64)
                right.set(1)
                with k.when((code >= 0) & (code >> 5 < stop - start)):
                    right.set(~set_words[start + (code >> 5)] >> (code & 31) & 1)
        return split[right.get() + 2]

    for first_tree in k.range(0, heads.shape[0], tree_step):
        trees, some = k.minimum(heads.shape[0] - first_tree, tree_step), heads.at(first_tree)
        for first_row in k.range(0, rows, row_step):
            height = k.minimum(rows - first_row, row_step)
            for tree in k.range(0, trees):
                root = some[tree, 0]
                for row in k.range(0, height):
                    move((tree << row_bits) + row, root)
            with k.repeat_while(lambda: count.get() > 0):
                before = count.get()
                count.set(0)
                for index in k.range(0, before):
                    pair = walking[index]
                    move(
                        pair,
                        child(
                            splits.flat.at(links[pair].astype(np.int64) * 4),
                            first_row + (pair & (row_step - 1)),
                        ),
                    )
            for tree in k.range(0, trees):
                leaves = links.at(tree << row_bits)
                for output in k.range(0, some[tree, 2]):
                    sums, own = out[some[tree, 1] + output].at(first_row), values.at(output)
                    for row in k.range(0, height):
                        sums[row] = sums[row] + own[~leaves[row]]
