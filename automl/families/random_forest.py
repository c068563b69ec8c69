"""A random forest: trees on bootstrap samples, each split among a few columns."""

from collections.abc import Iterator
from functools import partial

from automl.families import trees
from automl.families.base import Family, Params, Stage
from automl.families.fold import Fold


def fit(fold: Fold, params: Params) -> Iterator[Stage]:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    return trees.grow(fold, params, RandomForestClassifier, RandomForestRegressor)


FAMILY = Family(fit, partial(trees.seconds, per_split_cell=1.2e-8))
