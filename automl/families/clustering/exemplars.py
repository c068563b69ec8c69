"""Clusters that are given by labelled points."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from automl.families.clustering.base import Clusters
from automl.families.design import squared_distances


@dataclass
class Exemplars(Clusters):
    vectors: np.ndarray
    distance: str = "euclidean"
    are_rows: bool = False

    @property
    def keeps_training_rows(self) -> bool:
        return self.are_rows

    def remoteness(self, points: np.ndarray) -> np.ndarray:
        if self.distance == "euclidean":
            return squared_distances(points.astype(np.float64), self.vectors)
        from scipy.spatial.distance import cdist

        return np.nan_to_num(cdist(points, self.vectors, self.distance), nan=1)

    def only(self, components: np.ndarray) -> Self:
        return replace(self, labels=self.labels[components], vectors=self.vectors[components])
