"""Decision trees, random forests and extra trees: grown by scikit-learn, stored as arrays."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from automl.families import Family, Params, Shape, Stage, TrialConfig
from automl.families.tabular import Fold
from automl.families.tabular.tree_model import TreeModel
from automl.trees import Trees
from automl.trees.readers import from_scikit_learn

MAX_LEAVES = 4096
MAX_TREES = 640
_STAGES = 4


def mean_of_trees(values: np.ndarray, build: Callable[[np.ndarray], Trees]) -> TreeModel:
    """`build` makes the trees from their leaves' values, which have a column for each output."""
    # Leaves are float32, so a number's are stored around its median and at a usual size.
    offset = float(np.median(values)) if values.shape[1] == 1 else 0.0
    size = float(2.0 ** np.frexp(np.abs(values - offset).max())[1])
    trees = build((values - offset) / size)
    return TreeModel(trees, "identity", offset, size / len(trees.roots))


def from_forest(trees: Sequence[Any], present: np.ndarray, outputs: int) -> TreeModel:
    """From scikit-learn `Tree`s, whose outputs are the `present` ones."""
    leaves = np.concatenate([tree.value[tree.children_left < 0, 0] for tree in trees])
    values = np.zeros((len(leaves), outputs))
    values[:, present] = leaves
    return mean_of_trees(values, partial(from_scikit_learn, trees))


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
        yield Stage(total / len(trees), partial(from_forest, list(trees), present, outputs))


def seconds(shape: Shape, config: TrialConfig, per_split_cell: float = 1.2e-8) -> float:
    params = config.model
    columns = (config.columns(shape) + config.features.all_crosses) * params.get(
        "max_features", 1
    ) + 2
    per_tree = 7e-4 + shape.rows * np.log2(shape.rows + 1) * columns * per_split_cell
    return 0.01 + params.get("trees", 1) * per_tree


def more_trees(shape: Shape, params: Params) -> Params:
    """Early stopping keeps as many as help, and the ensemble weighs that against their cost."""
    return {**params, "trees": max(min(4 * params["trees"], MAX_TREES), params["trees"])}


# A forest of one tree that sees every row and column is a plain decision tree.
DECISION_TREE_FAMILY = Family(partial(grow, "RandomForest", bootstrap=False), seconds)
RANDOM_FOREST_FAMILY = Family(partial(grow, "RandomForest"), seconds, slower=more_trees)
EXTRA_TREES_FAMILY = Family(
    partial(grow, "ExtraTrees"), partial(seconds, per_split_cell=5e-9), slower=more_trees
)
