"""Converts the trees of scikit-learn, LightGBM, XGBoost and CatBoost."""

import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from automl.trees import Trees

# The bits of LightGBM's `decision_type`.
_CATEGORICAL, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8
_LIGHTGBM_ZERO = np.float32(1e-35)  # it reads any value up to this size as zero


@np.errstate(over="ignore")
def _rounded_down(thresholds: np.ndarray) -> np.ndarray:
    """In float32, which then splits float32 values exactly as the originals do."""
    rounded = thresholds.astype(np.float32)
    return np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)


def _starts(counts: Any) -> np.ndarray:
    return np.cumsum(counts) - counts


def _renumbered(
    counts: Sequence[int], left: np.ndarray, right: np.ndarray, leaf_starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Roots and children, from nodes that are numbered in each tree, leaves among them."""
    inner = left >= 0
    links = np.cumsum(inner) - 1
    links[~inner] = ~leaf_starts
    children = np.column_stack([left, right]) + _starts(counts).repeat(counts)[:, None]
    return links[_starts(counts)], links[children[inner]]


def from_scikit_learn(trees: Sequence[Any], leaf_values: np.ndarray) -> Trees:
    """`leaf_values` has a row of all outputs for each leaf of the `Tree`s."""

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in trees])

    outputs, left = leaf_values.shape[1], joined("children_left")
    # Pure leaves repeat, so each distinct row of values is stored once.
    fingerprints = leaf_values @ np.random.default_rng(0).uniform(1, 2, outputs)
    _, first, rows = np.unique(fingerprints, return_index=True, return_inverse=True)
    counts = [tree.node_count for tree in trees]
    roots, children = _renumbered(counts, left, joined("children_right"), rows * outputs)
    return Trees(
        outputs,
        roots,
        targets=np.zeros(len(trees)),
        widths=np.full(len(trees), outputs),
        columns=joined("feature")[left >= 0],
        thresholds=_rounded_down(joined("threshold")[left >= 0]),
        missing_right=joined("missing_go_to_left")[left >= 0] == 0,
        children=children,
        values=leaf_values[first].ravel(),
    )


def lightgbm_objective(text: bytes) -> str:
    found = re.search(rb"\nobjective=(\w+)", text)
    return found[1].decode() if found else ""


def from_lightgbm(text: bytes) -> Trees:
    """From a booster's text form. The sums are its raw scores."""
    lines = pc.split_pattern(pa.array([text], pa.large_binary()), b"\n").flatten()

    def field(name: str) -> pa.Array:
        own = lines.filter(pc.starts_with(lines, f"{name}="))
        return pc.binary_replace_slice(own, 0, len(name) + 1, "").cast(pa.large_string())

    def numbers(name: str, dtype: type = np.int64) -> np.ndarray:
        items = pc.split_pattern(field(name), " ").flatten()
        return items.filter(pc.not_equal(items, "")).cast(pa.from_numpy_dtype(dtype)).to_numpy()

    outputs, leaves = int(numbers("num_tree_per_iteration")[0]), numbers("num_leaves")
    kinds, exact = numbers("decision_type"), numbers("threshold", np.float64)
    if (leaves - 1).sum() != len(kinds) or (kinds & _ZERO_IS_MISSING).any():
        raise ValueError("a tree is malformed (its splits)")
    owners = np.arange(len(leaves)).repeat(leaves - 1)
    first_leaves, first_splits = _starts(leaves), _starts(leaves - 1)
    children = np.column_stack([numbers("left_child"), numbers("right_child")])
    children += np.where(children < 0, -first_leaves[owners, None], first_splits[owners, None])
    thresholds = _rounded_down(exact)
    thresholds[thresholds == -_LIGHTGBM_ZERO] = np.nextafter(-_LIGHTGBM_ZERO, np.float32(-1))

    # A tree's sets come in the order of its splits, and their bounds start at 0 in each tree.
    set_splits, bounds = np.flatnonzero(kinds & _CATEGORICAL), numbers("cat_boundaries")
    thresholds[set_splits] = 0
    return Trees(
        outputs,
        roots=np.where(leaves > 1, first_splits, ~first_leaves),
        targets=np.arange(len(leaves)) % outputs,
        widths=np.ones(len(leaves)),
        columns=numbers("split_feature"),
        thresholds=thresholds,
        # Where training saw no missing value, LightGBM reads one as zero.
        missing_right=np.where(kinds & _NAN_IS_MISSING, kinds & _DEFAULT_LEFT == 0, exact < 0),
        children=children,
        values=numbers("leaf_value", np.float64),
        set_splits=set_splits,
        set_bounds=np.cumsum(np.append([0], np.diff(bounds)[bounds[1:] > 0])),
        set_words=numbers("cat_threshold", np.uint32),
    )


def from_xgboost(booster: Any) -> Trees:
    """The sums are the booster's margins."""
    learner = json.loads(booster.save_raw("json"))["learner"]
    model = learner["gradient_booster"]["model"]

    def joined(name: str) -> np.ndarray:
        return np.concatenate([tree[name] for tree in model["trees"]])

    left, conditions = joined("left_children"), joined("split_conditions").astype(np.float32)
    counts, targets = [len(tree["left_children"]) for tree in model["trees"]], model["tree_info"]
    inner, outputs = left >= 0, max(targets) + 1
    roots, children = _renumbered(counts, left, joined("right_children"), np.arange(sum(~inner)))
    # The first round's leaves take in the intercept. Its stored form differs between releases.
    missing = np.full((1, booster.num_features()), np.nan, np.float32)
    margins = booster.inplace_predict(
        missing, iteration_range=(0, 1), predict_type="margin"
    ).ravel()
    values, starts = conditions.astype(float), _starts(counts)
    for output, tree in enumerate(model["trees"][:outputs]):
        node = 0
        while tree["left_children"][node] >= 0:
            node = tree["left_children" if tree["default_left"][node] else "right_children"][node]
        values[starts[output] :][: counts[output]] += (
            margins[output] - values[starts[output] + node]
        )
    return Trees(
        outputs,
        roots,
        targets=np.array(targets),
        widths=np.ones(len(targets)),
        columns=joined("split_indices")[inner],
        thresholds=np.nextafter(conditions[inner], -np.inf),  # it goes right on the threshold
        missing_right=joined("default_left")[inner] == 0,
        children=children,
        values=values[~inner],
    )


def from_catboost(model: Any) -> Trees:
    """Each symmetric tree is written out in full. The sums are the raw formula's values."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(f"{folder}/model", "json")
        content = json.loads(Path(folder, "model").read_bytes())
    scale, bias = content["scale_and_bias"]
    features = content["features_info"].get("float_features", [])
    trees = content["oblivious_trees"]
    # The last split gives the highest bit of a leaf's number, so it is the root.
    tests = [(tree["splits"] or [])[::-1] for tree in trees]
    depths = np.array([len(splits) for splits in tests])
    outputs, sizes = len(trees[0]["leaf_values"]) >> int(depths[0]), 2**depths - 1
    values = scale * np.concatenate([tree["leaf_values"] for tree in trees]).reshape(-1, outputs)
    values[: sizes[0] + 1] += bias or 0

    owners = np.arange(len(trees)).repeat(sizes)
    numbers = np.arange(len(owners)) - _starts(sizes)[owners]
    children, first_leaves = 2 * numbers[:, None] + [1, 2], _starts(sizes + 1)
    leaves = children - sizes[owners, None]
    children += _starts(sizes)[owners, None]
    children[leaves >= 0] = ~((leaves + first_leaves[owners, None]) * outputs)[leaves >= 0]
    levels = _starts(depths)[owners] + np.frexp(numbers + 1)[1] - 1
    read = [features[split["float_feature_index"]] for splits in tests for split in splits]
    return Trees(
        outputs,
        roots=np.where(sizes, _starts(sizes), ~(first_leaves * outputs)),
        targets=np.zeros(len(trees)),
        widths=np.full(len(trees), outputs),
        columns=np.array([each["flat_feature_index"] for each in read])[levels],
        thresholds=np.array([split["border"] for splits in tests for split in splits])[levels],
        missing_right=np.array([each["nan_value_treatment"] == "AsTrue" for each in read])[levels],
        children=children,
        values=values.ravel(),
    )
