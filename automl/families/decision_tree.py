"""A single decision tree."""

from collections.abc import Iterator
from functools import partial

from automl.families import trees
from automl.families.base import Family, Params, Stage
from automl.families.fold import Fold


def fit(fold: Fold, params: Params) -> Iterator[Stage]:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    # A forest of one tree that sees every row and column is a plain decision tree.
    options = {"bootstrap": False, "max_depth": params["max_depth"]}
    return trees.grow(fold, params, RandomForestClassifier, RandomForestRegressor, **options)


FAMILY = Family(fit, partial(trees.seconds, per_split_cell=1.2e-8))
