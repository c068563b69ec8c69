"""Decision trees as plain arrays, whichever library grew them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from automl.storage.archive import Component


def _none() -> np.ndarray:
    return np.empty(0, np.int32)


@dataclass
class Trees(Component):
    """A sum of trees. Their splits are numbered together, tree by tree and parents first.

    A row goes to `children[split, 1]` if its value in `columns[split]` is above
    `thresholds[split]`, or is missing and `missing_right[split]`; else to `children[split, 0]`.

    Split `set_splits[i]` tests a category instead. A row goes left if the bit at its code is set in
    the 32-bit words `set_words[set_bounds[i] : set_bounds[i + 1]]`.

    A negative child or root `c` is a leaf. It adds `values[~c : ~c + widths[tree]]` to the outputs
    from `targets[tree]` on.
    """

    outputs: int
    roots: np.ndarray
    targets: np.ndarray
    widths: np.ndarray
    columns: np.ndarray
    thresholds: np.ndarray
    missing_right: np.ndarray
    children: np.ndarray
    values: np.ndarray
    set_splits: np.ndarray = field(default_factory=_none)
    set_bounds: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int32))
    set_words: np.ndarray = field(default_factory=_none)

    def __post_init__(self) -> None:
        """Machine code will follow these links, so no instance exists unchecked."""
        for name, dtype in _TYPES.items():
            setattr(self, name, np.ascontiguousarray(getattr(self, name), dtype))
        self._check_shapes()
        self._check_links()
        _require(_within(self.columns, 0, 2**29), "columns")
        _require(not np.isnan(self.thresholds).any(), "thresholds")
        _require(np.isfinite(self.values).all(), "leaf values")
        _require(_within(self.set_splits, 0, len(self.columns)), "category sets")
        bounds = np.concatenate([[0], self.set_bounds, [len(self.set_words)]])
        _require((np.diff(bounds) >= 0).all(), "category sets")

    def _check_shapes(self) -> None:
        trees, splits = self.roots.size, self.columns.size
        shapes = dict.fromkeys(["roots", "targets", "widths"], (trees,))
        shapes |= dict.fromkeys(["columns", "thresholds", "missing_right"], (splits,))
        shapes |= {"children": (splits, 2), "set_bounds": (self.set_splits.size + 1,)}
        for name in _TYPES:
            array = getattr(self, name)
            _require(array.shape == shapes.get(name, (array.size,)), f"the length of {name}")
        _require(isinstance(self.outputs, int) and 0 < self.outputs <= self.values.size, "outputs")
        _require(_within(self.widths, 1, self.outputs + 1), "outputs")
        _require(_within(self.targets, 0, self.outputs), "outputs")
        _require(_within(self.targets + self.widths, 1, self.outputs + 1), "outputs")

    def _check_links(self) -> None:
        # Each split is a root or one earlier split's child, in the same tree: so these are trees.
        links = np.concatenate([self.roots, self.children.ravel()])
        inner, splits = links[links >= 0], len(self.columns)
        _require(len(inner) == splits and _within(inner, 0, splits), "children")
        _require(np.bincount(inner).max(initial=0) <= 1, "children")
        _require((self.sizes[self.roots >= 0] > 0).all() and self.starts[0] == 0, "roots")
        later = self.children > np.arange(splits)[:, None]
        inside = self.children < self.starts[1:].repeat(self.sizes)[:, None]
        _require(((self.children < 0) | (later & inside)).all(), "children")
        widths = np.concatenate([self.widths, self.widths.repeat(2 * self.sizes)])
        _require((~links <= len(self.values) - widths)[links < 0].all(), "leaves")

    @cached_property
    def starts(self) -> np.ndarray:
        """Each tree's first split, then the number of splits."""
        roots = np.concatenate([self.roots, [len(self.columns)]])
        return np.minimum.accumulate(np.where(roots < 0, roots[-1], roots)[::-1])[::-1]

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each tree's number of splits."""
        return np.diff(self.starts)

    @cached_property
    def used_columns(self) -> np.ndarray:
        return np.unique(self.columns)

    def reading(self, columns: np.ndarray) -> Trees:
        """The same trees for a table that holds their column `j` as `columns[j]`."""
        return replace(self, columns=columns[self.columns])

    @staticmethod
    def side_by_side(parts: Sequence[Trees]) -> Trees:
        """All the trees, with each part's outputs after those of the one before."""

        def joined(name: str, shift_by: str = "") -> np.ndarray:
            arrays = [getattr(part, name) for part in parts]
            shifts = offsets(shift_by) if shift_by else [0] * len(parts)
            return np.concatenate([a + s if s else a for a, s in zip(arrays, shifts, strict=True)])

        def offsets(name: str) -> list[int]:
            counts = [p.outputs if name == "outputs" else len(getattr(p, name)) for p in parts]
            return np.cumsum([0, *counts[:-1]]).tolist()

        def links(name: str) -> np.ndarray:
            arrays = (getattr(part, name) for part in parts)
            shifts = zip(arrays, offsets("columns"), offsets("values"), strict=True)
            return np.concatenate(
                [np.where(a < 0, a - leaf, a + split) for a, split, leaf in shifts]
            )

        words = zip(parts, offsets("set_words"), strict=True)
        return Trees(
            sum(part.outputs for part in parts),
            links("roots"),
            joined("targets", "outputs"),
            joined("widths"),
            joined("columns"),
            joined("thresholds"),
            joined("missing_right"),
            children=links("children"),
            values=joined("values"),
            set_splits=joined("set_splits", "columns"),
            set_bounds=np.concatenate([[0], *(p.set_bounds[1:] + shift for p, shift in words)]),
            set_words=joined("set_words"),
        )


_TYPES: dict[str, type] = {
    **dict.fromkeys(["roots", "targets", "widths", "columns", "children"], np.int32),
    **dict.fromkeys(["set_splits", "set_bounds"], np.int32),
    **dict.fromkeys(["thresholds", "values"], np.float32),
    "missing_right": bool,
    "set_words": np.uint32,
}


def _within(values: np.ndarray, low: int, stop: int) -> bool:
    return not values.size or bool(low <= values.min() and values.max() < stop)


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"a tree is malformed ({what})")
