"""What the clustering families share."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from automl.families.base import Predictor, Stage
from automl.families.design import in_blocks

# A cluster under this share of the rows, or of what an even split gives it, is only outliers.
LEAST_SHARE, LEAST_EVEN_SHARE, LEAST_ROWS = 0.02, 0.2, 3


@dataclass
class Clusters(Predictor):
    """A point takes the label of its closest component. Labels count from 0, largest first."""

    labels: np.ndarray

    def remoteness(self, points: np.ndarray) -> np.ndarray:
        """How far each point is from each component."""
        raise NotImplementedError

    def only(self, components: np.ndarray) -> Self:
        raise NotImplementedError

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        def closest(points: np.ndarray) -> np.ndarray:
            return self.labels[self.remoteness(points).argmin(axis=1), None]

        return in_blocks(closest, inputs, len(self.labels) + inputs.shape[1])


@dataclass(frozen=True)
class Sample:
    points: np.ndarray
    valid: np.ndarray
    seed: int

    def stage(self, clusters: Clusters) -> Stage:
        """The model, once its clusters of outliers have joined their neighbours."""
        count = clusters.labels.max() + 1
        sizes = np.bincount(clusters.predict(self.points[:20_000])[:, 0], minlength=count)
        least = max(LEAST_ROWS, sizes.sum() * min(LEAST_SHARE, LEAST_EVEN_SHARE / count))
        kept = clusters.only(np.flatnonzero(sizes[clusters.labels] >= min(least, sizes.max())))
        kept.labels = np.argsort(np.argsort(-sizes, kind="stable"))[kept.labels]
        return Stage(kept.predict(self.valid).astype(float), lambda: kept)
