"""Forests and boosters, as ONNX tree ensembles."""

from dataclasses import dataclass, replace

import numpy as np

from automl.deploy.onnx.graph import ML, Tensor
from automl.errors import SettingsError
from automl.families.tabular.lightgbm import LightGBM
from automl.families.tabular.trees import Trees, rounded_down
from automl.model.file import CATEGORICAL, BoosterText, read_booster

_DEFAULT_LEFT, _MISSING_TYPE, _NAN_IS_MISSING = 2, 12, 8  # bits of LightGBM's `decision_type`
_LOGARITHMIC = ("poisson", "gamma", "tweedie")
# Multiples of this add up exactly in float32, as long as sums stay below 16,384.
_COARSE = 2.0**-10


@dataclass
class _Splits:
    """Inner nodes, numbered across all trees. A negative link `c` leads to leaf `~c`."""

    roots: np.ndarray
    tree: np.ndarray
    columns: np.ndarray
    thresholds: np.ndarray  # float32
    equals: np.ndarray  # whether the test is `==` instead of `<=`
    missing_left: np.ndarray
    children: np.ndarray  # where a row goes if the test holds, and if it does not


def _ensemble(
    x: Tensor, splits: _Splits, leaf_tree: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> Tensor:
    """Leaf `i` adds `weights[i]` to the outputs `targets[i]`."""
    inner, leaves = len(splits.tree), len(leaf_tree)

    def index(links: np.ndarray) -> np.ndarray:
        return np.where(links < 0, inner + ~links, links)

    # The runtime wants each tree's nodes together, its root first.
    tree = np.concatenate([splits.tree, leaf_tree])
    later = np.ones(inner + leaves, bool)
    later[index(splits.roots)] = False
    order = np.lexsort((later, tree))
    ids = np.argsort(order) - tree[order].searchsorted(tree)

    def by_node(values: np.ndarray, for_leaves: object = 0) -> np.ndarray:
        return np.concatenate([values, np.full(leaves, for_leaves, values.dtype)])[order]

    children = ids[index(splits.children)]
    by_tree = np.argsort(leaf_tree, kind="stable")
    return x.then(
        "TreeEnsembleRegressor",
        domain=ML,
        n_targets=int(targets.max()) + 1,
        nodes_treeids=tree[order],
        nodes_nodeids=ids[order],
        nodes_modes=by_node(np.where(splits.equals, b"BRANCH_EQ", b"BRANCH_LEQ"), b"LEAF"),
        nodes_featureids=by_node(splits.columns),
        nodes_values=by_node(splits.thresholds),
        nodes_missing_value_tracks_true=by_node(splits.missing_left),
        nodes_truenodeids=by_node(children[:, 0]),
        nodes_falsenodeids=by_node(children[:, 1]),
        target_treeids=leaf_tree[by_tree].repeat(targets.shape[1]),
        target_nodeids=ids[inner:][by_tree].repeat(targets.shape[1]),
        target_ids=targets[by_tree].ravel(),
        target_weights=weights[by_tree].ravel(),
    )


def forest(trees: Trees, x: Tensor) -> Tensor:
    """Each tree gives the number of a row of `values`, which so keep their precision."""
    count, tree = len(trees.roots), np.zeros(len(trees.children), int)
    nodes, owners = trees.roots, np.arange(count)
    while (going := nodes >= 0).any():
        tree[nodes[going]] = owners[going]
        nodes, owners = trees.children[nodes[going]].ravel(), owners[going].repeat(2)
    # Stored leaves are shared between trees; here each link to one becomes a leaf of its own.
    links = np.concatenate([trees.roots, trees.children.ravel()])
    ends = links < 0
    leaf_tree, rows = np.concatenate([np.arange(count), tree.repeat(2)])[ends], ~links[ends]
    links[ends] = ~np.arange(len(rows))
    splits = _Splits(
        links[:count],
        tree,
        trees.columns,
        trees.thresholds,
        np.zeros(len(tree), bool),
        ~trees.missing_right,
        links[count:].reshape(-1, 2),
    )
    found = _ensemble(x, splits, leaf_tree, leaf_tree[:, None], rows[:, None].astype(float))
    values = x.graph.node("Gather", trees.values, found.cast(np.int64))
    return values.sum(keepdims=False) / count


def lightgbm(predictor: LightGBM, x: Tensor) -> Tensor:
    booster = read_booster(predictor.booster.text)
    leaves = booster.numbers("num_leaves")
    splits = _booster_splits(booster, leaves)
    leaf_tree = np.arange(len(leaves)).repeat(leaves)
    values = booster.numbers("leaf_value", np.float64)[:, None]
    if predictor.classes:
        scores = _ensemble(
            x, splits, leaf_tree, leaf_tree[:, None] % booster.outputs, values
        ).cast()
        if predictor.classes == 2:
            scores = scores @ np.array([[0.0, 1.0]])
        return scores.softmax()
    # The runtime sums in float32, which would cost a price its cents.
    coarse = np.round(values / _COARSE) * _COARSE
    targets = np.tile([0, 1], (len(values), 1))
    score = _ensemble(x, splits, leaf_tree, targets, np.hstack([coarse, values - coarse]))
    score = score.cast().sum()
    if booster.objective in _LOGARITHMIC:
        score = score.then("Exp")
    return score * predictor.scale + predictor.offset


def _booster_splits(booster: BoosterText, leaves: np.ndarray) -> _Splits:
    tree = np.arange(len(leaves)).repeat(leaves - 1)
    first_leaf = np.cumsum(leaves) - leaves
    first_node = first_leaf - np.arange(len(leaves))
    children = np.column_stack([booster.numbers("left_child"), booster.numbers("right_child")])
    children += np.where(children < 0, -first_leaf[tree, None], first_node[tree, None])
    exact, kinds = booster.numbers("threshold", np.float64), booster.numbers("decision_type")
    categorical = kinds & CATEGORICAL > 0
    if not np.isin(kinds & _MISSING_TYPE, [0, _NAN_IS_MISSING]).all():
        raise SettingsError("A booster treats zero as missing, which ONNX cannot express.")
    # Where training saw no missing value, LightGBM reads one as zero.
    missing_left = np.where(kinds & _MISSING_TYPE, kinds & _DEFAULT_LEFT > 0, exact >= 0)
    splits = _Splits(
        np.where(leaves > 1, first_node, ~first_leaf),
        tree,
        booster.numbers("split_feature"),
        rounded_down(exact),
        categorical,
        missing_left & ~categorical,
        children,
    )
    return _with_category_chains(splits, booster) if categorical.any() else splits


def _with_category_chains(splits: _Splits, booster: BoosterText) -> _Splits:
    """A test for a set of categories becomes a test for each, which share their first child."""
    sets = booster.numbers("num_cat")
    bounds, words = booster.numbers("cat_boundaries"), booster.numbers("cat_threshold", np.uint32)
    first_bound = np.cumsum(sets + (sets > 0)) - (sets + (sets > 0))
    word_counts = np.zeros(len(sets), int)
    word_counts[sets > 0] = booster.lengths("cat_threshold")
    first_word = np.cumsum(word_counts) - word_counts
    bits = np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little")

    nodes = np.flatnonzero(splits.equals)
    tree = splits.tree[nodes]
    which = first_bound[tree] + splits.thresholds[nodes].astype(int)
    starts, stops = (32 * (first_word[tree] + bounds[which + side]) for side in (0, 1))
    members = [np.flatnonzero(bits[start:stop]) for start, stop in zip(starts, stops, strict=True)]
    members = [codes if len(codes) else np.array([-1]) for codes in members]

    copies = np.ones(len(splits.tree), int)
    copies[nodes] = [len(codes) for codes in members]
    first_copy = np.cumsum(copies) - copies

    def moved(links: np.ndarray) -> np.ndarray:
        return np.where(links < 0, links, first_copy[np.maximum(links, 0)])

    fields = ("tree", "columns", "thresholds", "equals", "missing_left")
    chained = replace(
        splits,
        roots=moved(splits.roots),
        children=moved(splits.children).repeat(copies, axis=0),
        **{name: getattr(splits, name).repeat(copies) for name in fields},
    )
    chained.thresholds[chained.equals] = np.concatenate(members)
    followed = np.setdiff1d(np.arange(copies.sum()), first_copy + copies - 1)
    chained.children[followed, 1] = followed + 1
    return chained
