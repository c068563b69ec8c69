"""The tree scorer, which chooses between walking trees and scoring them in tiles."""

import threading

import numpy as np

from automl.compiled import aligned, by_column
from automl.trees import Trees
from automl.trees.tiles import MAX_SPLITS, Tiles, tile_rows
from automl.trees.walk import Walk

# In steps of a walk: to compile the tiles' kernels, to bin a split, and to apply it to a tile.
_COMPILING, _BINNING, _APPLYING = 2e7, 60, 2
_setting_up = threading.Lock()


class TreeScorer:
    """Both ways add the same float32 leaves in float64, so they differ by its rounding alone."""

    def __init__(self, trees: Trees) -> None:
        self.trees, self._walk = trees, Walk(trees)
        self._width = int(trees.columns.max(initial=-1)) + 1
        self._deep = trees.sizes > MAX_SPLITS
        sizes = trees.sizes[~self._deep]
        self._splits, self._steps = int(sizes.sum()), float(_walk_steps(sizes).sum())
        self._forgone = 0.0
        self._tiles: Tiles | None = None

    def _tiles_for(self, rows: int) -> Tiles | None:
        """None if a walk is quicker. Tiles are set up once they would have saved that much time."""
        saving = rows * self._steps - _APPLYING * self._splits * -(-rows // tile_rows())
        if saving <= 0 or not self._splits:
            return None
        with _setting_up:
            self._forgone += saving
            if not self._tiles and self._forgone > _COMPILING + _BINNING * self._splits:
                self._tiles = Tiles(self.trees, ~self._deep)
        return self._tiles

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The sums by row and output, for float32 values by row and column."""
        rows, columns = values.shape
        if columns < self._width:
            raise ValueError(f"the trees read {self._width} columns, and got {columns}")
        tiles = self._tiles_for(rows)
        x = by_column(values, tile_rows() if tiles else 1)
        out = aligned((self.trees.outputs, x.shape[1]), np.float64)
        out.fill(0)
        if tiles:
            tiles.add(x, out)
        if rows and (self._deep.any() or not tiles):
            self._walk.add(self._deep if tiles else slice(None), x, rows, out)
        return out[:, :rows].T


def nanoseconds(trees: Trees) -> float:
    """A rough time for one row of a large batch."""
    tiled = 0.009 * trees.sizes + trees.widths * (0.08 + 0.001 * trees.sizes)
    walked = 2.5 * _walk_steps(trees.sizes) + 0.6 * trees.widths
    return float(np.where(trees.sizes > MAX_SPLITS, walked, tiled).sum())


def _walk_steps(sizes: np.ndarray) -> np.ndarray:
    """About how many steps a row takes through trees with these numbers of splits."""
    return 1.3 * np.log2(sizes + 1) + 1
