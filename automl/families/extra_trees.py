"""Extremely randomised trees: every split point is drawn at random."""

from collections.abc import Iterator
from functools import partial

from automl.families import trees
from automl.families.base import Family, Params, Stage
from automl.families.fold import Fold


def fit(fold: Fold, params: Params) -> Iterator[Stage]:
    from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

    return trees.grow(fold, params, ExtraTreesClassifier, ExtraTreesRegressor)


FAMILY = Family(fit, partial(trees.seconds, per_split_cell=5e-9))
