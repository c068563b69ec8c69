"""Forests and boosters, as ONNX tree ensembles."""

import numpy as np

from automl.deploy.onnx.graph import ML, Tensor
from automl.families.tabular.tree_model import TreeModel
from automl.trees import Trees

# Multiples of this add up exactly in float32, as long as sums stay below 16,384.
_COARSE = 2.0**-10


def tree_model(model: TreeModel, x: Tensor) -> Tensor:
    is_number = model.trees.outputs == 1 and model.link != "logistic"
    sums = _sums(model.trees, x, in_two_parts=is_number).cast()
    if is_number:
        sums = sums.sum().then("Exp") if model.link == "exp" else sums.sum()
    elif model.link != "identity":
        sums = (sums @ np.array([[0.0, 1.0]]) if model.link == "logistic" else sums).softmax()
    return sums * model.scale + model.offset


def _tests(trees: Trees) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each test's split, value and whether it is `==`. A set becomes a test for each category."""
    bits = np.unpackbits(trees.set_words.astype("<u4").view(np.uint8), bitorder="little")
    spans = zip(32 * trees.set_bounds[:-1], 32 * trees.set_bounds[1:], strict=True)
    members = [np.flatnonzero(bits[start:stop]) for start, stop in spans]
    members = [codes if len(codes) else np.array([-1]) for codes in members]
    counts = np.ones(len(trees.columns), int)
    counts[trees.set_splits] = [len(codes) for codes in members]
    splits = np.arange(len(counts)).repeat(counts)
    values, equals = trees.thresholds[splits], np.isin(splits, trees.set_splits)
    values[equals] = np.concatenate([[], *members])
    return splits, values, equals


def _sums(trees: Trees, x: Tensor, in_two_parts: bool) -> Tensor:
    """The runtime sums in float32, which would cost a price its cents unless `in_two_parts`."""
    splits, values, equals = _tests(trees)
    count, inner = len(trees.roots), len(splits)
    # Stored leaves may be shared; here each link to one becomes a node of its own, after the tests.
    links = np.concatenate([trees.roots, trees.children.ravel()])
    owners = np.arange(count).repeat(trees.sizes)
    ends = links < 0
    leaf_trees, starts = np.append(np.arange(count), owners.repeat(2))[ends], ~links[ends]
    nodes = np.where(ends, inner + ends.cumsum() - 1, splits.searchsorted(links))
    children = nodes[count:].reshape(-1, 2)[splits]
    followed = np.flatnonzero(splits[1:] == splits[:-1])
    children[followed, 1] = followed + 1

    # The runtime wants each tree's nodes together, its root first.
    node_trees = np.append(owners[splits], leaf_trees)
    order = np.argsort(node_trees, kind="stable")
    ids = np.argsort(order) - node_trees[order].searchsorted(node_trees)

    def by_node(of_tests: np.ndarray, of_leaves: object = 0) -> np.ndarray:
        return np.append(of_tests, np.full(len(starts), of_leaves, of_tests.dtype))[order]

    leaves = order[order >= inner] - inner
    leaves = leaves.repeat(trees.widths[leaf_trees[leaves]])
    _, first, own = np.unique(leaves, return_index=True, return_inverse=True)
    steps = np.arange(len(leaves)) - first[own]
    targets, weights = (
        trees.targets[leaf_trees[leaves]] + steps,
        trees.values[starts[leaves] + steps],
    )
    kept = (weights != 0) | (steps == 0)
    leaves, targets, weights = leaves[kept], targets[kept], weights[kept]
    if in_two_parts:
        coarse = np.round(weights / _COARSE) * _COARSE
        weights = np.column_stack([coarse, weights - coarse]).ravel()
        leaves, targets = leaves.repeat(2), np.tile([0, 1], len(leaves))
    return x.then(
        "TreeEnsembleRegressor",
        domain=ML,
        n_targets=trees.outputs + in_two_parts,
        nodes_treeids=node_trees[order],
        nodes_nodeids=ids[order],
        nodes_modes=by_node(np.where(equals, b"BRANCH_EQ", b"BRANCH_LEQ"), b"LEAF"),
        nodes_featureids=by_node(trees.columns[splits]),
        nodes_values=by_node(values),
        nodes_missing_value_tracks_true=by_node(~trees.missing_right[splits] & ~equals),
        nodes_truenodeids=by_node(ids[children[:, 0]]),
        nodes_falsenodeids=by_node(ids[children[:, 1]]),
        target_treeids=leaf_trees[leaves],
        target_nodeids=ids[inner + leaves],
        target_ids=targets,
        target_weights=weights,
    )
