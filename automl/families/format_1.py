"""Converts the tree models of format 1. Each function takes the fields that were stored."""

from dataclasses import replace

import numpy as np

from automl.families.tabular import boosting, lightgbm
from automl.families.tabular.tree_model import TreeModel
from automl.families.tabular.trees import mean_of_trees
from automl.trees import Trees
from automl.trees.readers import from_catboost, from_xgboost


def lightgbm_booster(text: bytes) -> TreeModel:
    return lightgbm.read_booster(text)


def lightgbm_model(booster: TreeModel, classes: int, offset: float, scale: float) -> TreeModel:
    return replace(booster, offset=offset, scale=scale)


def global_lightgbm(booster: TreeModel, scale: float) -> TreeModel:
    return replace(booster, scale=scale)


def catboost_model(content: bytes, classes: int, offset: float, scale: float) -> TreeModel:
    import catboost

    trees = from_catboost(catboost.CatBoost().load_model(blob=content))
    return TreeModel(trees, boosting.link(classes), offset, scale)


def xgboost_model(content: bytes, classes: int, offset: float, scale: float) -> TreeModel:
    import xgboost

    trees = from_xgboost(xgboost.Booster(model_file=bytearray(content)))
    return TreeModel(trees, boosting.link(classes), offset, scale)


def forest(
    roots: np.ndarray, children: np.ndarray, values: np.ndarray, **splits: np.ndarray
) -> TreeModel:
    """A leaf was a row of `values`."""
    outputs, count = values.shape[1], len(roots)
    roots, children = (np.where(each < 0, ~(~each * outputs), each) for each in (roots, children))

    def build(values: np.ndarray) -> Trees:
        targets, widths = np.zeros(count), np.full(count, outputs)
        links = {"children": children, "values": values.ravel()}
        return Trees(outputs, roots, targets, widths, **links, **splits)

    return mean_of_trees(values, build)
