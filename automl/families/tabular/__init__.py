"""The families for classification and regression, and the fold that each one learns from."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from automl.families import FeatureParams, Predictor, Stage
from automl.features.matrix import Features


@dataclass(frozen=True)
class Fold:
    """Training rows with their targets, and validation rows without.

    `y` holds class indices when `classes` is above 0; a rare class may be absent from it.
    `monotone` holds 1, -1 or 0 for the first columns, if any is constrained.
    """

    x: Features
    y: np.ndarray
    weights: np.ndarray | None
    valid: Features
    classes: int
    seed: int
    threads: int = 1
    monotone: np.ndarray | None = None
    feature_params: FeatureParams = field(default_factory=FeatureParams)
    left_out: Sequence[int] = ()  # columns that the learner is not to see
    capped: Sequence[int] = ()  # columns that count as their training maximum when above it

    def targets(self) -> np.ndarray:
        """The target as a matrix that looks like perfect predictions."""
        if self.classes:
            return (self.y[:, None] == np.arange(self.classes)).astype(np.float32)
        return self.y[:, None]

    def mean_target(self) -> np.ndarray:
        if not self.classes:
            return np.atleast_1d(np.average(self.y, weights=self.weights))
        counts = np.bincount(self.y, self.weights, self.classes)
        return counts / counts.sum()

    def target_scale(self) -> tuple[float, float]:
        """The centre and spread that standardise a numeric target, and leave classes alone."""
        return (0.0, 1.0) if self.classes else (float(self.y.mean()), float(self.y.std()) or 1.0)

    def stage(self, predictor: Predictor) -> Stage:
        return Stage(predictor.predict(self.valid), lambda: predictor)
