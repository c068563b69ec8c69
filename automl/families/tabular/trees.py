"""Decision trees, random forests and extra trees: grown by scikit-learn, stored as arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from automl.families import Family, Params, Predictor, Shape, Stage, TrialConfig
from automl.families.tabular import Fold
from automl.features.design import in_blocks
from automl.features.matrix import Features

MAX_LEAVES = 4096
_STAGES = 4


@dataclass
class Trees(Predictor):
    """The mean of several trees, whose inner nodes are numbered together.

    A row goes to `children[node, 1]` if its value in `columns[node]` is above `thresholds[node]`,
    or is missing and `missing_right[node]`; else to `children[node, 0]`. A negative child or root
    `c` is a leaf that predicts `values[~c]`.
    """

    roots: np.ndarray
    columns: np.ndarray
    thresholds: np.ndarray
    missing_right: np.ndarray
    children: np.ndarray
    values: np.ndarray

    def __post_init__(self) -> None:
        # Children after their parents: a damaged file cannot make prediction loop.
        parents = np.arange(len(self.children))[:, None]
        if ((self.children >= 0) & (self.children <= parents)).any():
            raise ValueError("a tree has a cycle")

    def predict(self, inputs: Features) -> np.ndarray:
        cells = len(self.roots) * max(32, self.values.shape[1])
        return in_blocks(self._predict_block, inputs.values, cells)

    def _predict_block(self, x: np.ndarray) -> np.ndarray:
        cells, children = x.ravel(), self.children.ravel()
        any_missing = np.isnan(cells).any()
        leaves = np.repeat(self.roots, len(x))
        walking = np.flatnonzero(leaves >= 0)
        nodes, row_starts = leaves[walking], walking % max(1, len(x)) * x.shape[1]
        while len(nodes):
            values = cells.take(row_starts + self.columns.take(nodes))
            right = values > self.thresholds.take(nodes)
            if any_missing:
                right |= np.isnan(values) & self.missing_right.take(nodes)
            nodes = children.take(2 * nodes + right)
            if nodes.min() < 0:
                leaves[walking] = nodes
                going = np.flatnonzero(nodes >= 0)
                nodes, walking, row_starts = nodes[going], walking[going], row_starts[going]
        shape = len(self.roots), len(x), self.values.shape[1]
        return self.values[~leaves].reshape(shape).mean(axis=0)


@np.errstate(over="ignore")
def rounded_down(thresholds: np.ndarray) -> np.ndarray:
    """In float32, which then splits float32 values exactly as the originals do."""
    rounded = thresholds.astype(np.float32)
    return np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)


def flatten(trees: Sequence[Any], present: np.ndarray, outputs: int) -> Trees:
    """Join scikit-learn `Tree`s, whose outputs are the `present` ones."""

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in trees])

    counts = [tree.node_count for tree in trees]
    starts = np.cumsum(counts) - counts
    children = np.column_stack([joined("children_left"), joined("children_right")])
    inner = children[:, 0] >= 0
    children += np.repeat(starts, counts)[:, None]

    # Pure leaves repeat, so each distinct row of values is stored once.
    leaf_values = np.concatenate([tree.value[tree.children_left < 0, 0] for tree in trees])
    fingerprints = leaf_values @ np.random.default_rng(0).uniform(1, 2, len(present))
    _, first, value_rows = np.unique(fingerprints, return_index=True, return_inverse=True)
    values = np.zeros((len(first), outputs))
    values[:, present] = leaf_values[first]
    numbers = np.cumsum(inner, dtype=np.int32) - 1
    numbers[~inner] = ~value_rows

    thresholds = rounded_down(joined("threshold")[inner])
    missing_right = joined("missing_go_to_left")[inner] == 0
    columns = joined("feature")[inner].astype(np.int32)
    return Trees(
        numbers[starts], columns, thresholds, missing_right, numbers[children[inner]], values
    )


def grow(kind: str, fold: Fold, params: Params, **options: Any) -> Iterator[Stage]:
    """Grow scikit-learn's "RandomForest" or "ExtraTrees" a few trees at a time."""
    from sklearn import ensemble

    learner = getattr(ensemble, kind + ("Classifier" if fold.classes else "Regressor"))
    count = params.get("trees", 1)
    batch = max(1, min(count // _STAGES, 400_000 // len(fold.x)))
    min_leaf = max(params["min_samples_leaf"], len(fold.x) // (3 * MAX_LEAVES))
    outputs = fold.classes or 1
    present = np.unique(fold.y) if fold.classes else np.zeros(1, int)
    trees: list[Any] = []
    total = np.zeros((len(fold.valid), outputs))
    while len(trees) < count:
        forest = learner(
            min(batch, count - len(trees)),
            min_samples_leaf=min(min_leaf, max(1, len(fold.x) // 10)),
            max_features=float(params.get("max_features", 1)),
            max_depth=params.get("max_depth"),
            n_jobs=fold.threads,
            random_state=fold.seed + len(trees),
            **options,
        ).fit(fold.x.values, fold.y, sample_weight=fold.weights)
        for tree in forest.estimators_:
            trees.append(tree.tree_)
            total[:, present] += tree.tree_.value[tree.tree_.apply(fold.valid.values), 0]
        yield Stage(total / len(trees), partial(flatten, list(trees), present, outputs))


def seconds(shape: Shape, config: TrialConfig, per_split_cell: float = 1.2e-8) -> float:
    params = config.model
    columns = (config.columns(shape) + config.features.crosses) * params.get("max_features", 1) + 2
    per_tree = 7e-4 + shape.rows * np.log2(shape.rows + 1) * columns * per_split_cell
    return 0.01 + params.get("trees", 1) * per_tree


# A forest of one tree that sees every row and column is a plain decision tree.
DECISION_TREE_FAMILY = Family(partial(grow, "RandomForest", bootstrap=False), seconds)
RANDOM_FOREST_FAMILY = Family(partial(grow, "RandomForest"), seconds)
EXTRA_TREES_FAMILY = Family(partial(grow, "ExtraTrees"), partial(seconds, per_split_cell=5e-9))
