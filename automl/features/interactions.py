"""Pipeline steps: column selection, caps and a score for free text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from automl.features.matrix import ColumnGroup, Features
from automl.storage.archive import Component

if TYPE_CHECKING:
    from automl.families.tabular import Fold


class Step(Component):
    @property
    def nanoseconds(self) -> float:
        """As for `Predictor.nanoseconds`."""
        return 0.0

    def apply(self, x: Features) -> Features:
        raise NotImplementedError


class Generator(Step):
    """A step that adds columns, which it computes from the original ones alone."""

    group: ClassVar[ColumnGroup]

    @property
    def width(self) -> int:
        raise NotImplementedError

    def generate(self, x: Features) -> np.ndarray:
        raise NotImplementedError

    def apply(self, x: Features) -> Features:
        return x.with_columns(self.generate(x), self.group)


@dataclass
class Selection(Step):
    """Keeps some of the original columns, and all the added ones."""

    columns: np.ndarray

    def apply(self, x: Features) -> Features:
        values = x.values.take(self.columns, axis=1)
        return replace(x, values=values, levels=x.levels[self.columns])


@dataclass
class Cap(Step):
    """Lowers each column's values to its limit, which is infinite for most."""

    limits: np.ndarray

    @classmethod
    def fit(cls, x: Features, columns: Sequence[int]) -> Self:
        limits = np.full(len(x.levels), np.inf, np.float32)
        limits[columns] = np.nan_to_num(np.fmax.reduce(x.values[:, columns]))
        return cls(limits)

    def apply(self, x: Features) -> Features:
        return replace(x, values=np.minimum(x.values, self.limits))


@dataclass
class TextScore(Generator):
    """Adds what a linear model makes of the n-grams, for learners that cannot take them."""

    weights: np.ndarray
    group = "text score"

    @property
    def width(self) -> int:
        return self.weights.shape[1]

    def generate(self, x: Features) -> np.ndarray:
        return x.text @ self.weights


def fit_text_score(fold: Fold) -> tuple[TextScore, np.ndarray]:
    """The step, and the training rows' out-of-fold scores."""
    from scipy.sparse.linalg import lsqr

    assert fold.x.text is not None
    targets = encoded_targets(fold)
    targets = (targets - targets.mean(axis=0)) / (targets.std() or 1)
    parts = np.random.default_rng(fold.seed).permutation(len(targets)) % 3
    scores = np.zeros(targets.shape, np.float32)
    weights = np.zeros((fold.x.text.shape[1], targets.shape[1]), np.float32)
    for part in range(3):
        seen = parts != part
        text = fold.x.text[seen]
        fitted = np.column_stack(
            [lsqr(text, y, damp=0.7, iter_lim=12)[0] for y in targets[seen].T.astype(np.float32)]
        )
        scores[~seen] = fold.x.text[~seen] @ fitted
        weights += fitted / 3
    return TextScore(weights), scores


def encoded_targets(fold: Fold, max_classes: int = 10) -> np.ndarray:
    """The columns of the target that are worth encoding: the value, or the commonest classes."""
    if not fold.classes:
        offset, scale = fold.target_scale()
        return (fold.y[:, None] - offset) / scale
    commonest = np.argsort(-np.bincount(fold.y, minlength=fold.classes), kind="stable")
    return (fold.y[:, None] == commonest[: 1 if fold.classes == 2 else max_classes]).astype(float)
