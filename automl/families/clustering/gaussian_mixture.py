"""A mixture of Gaussians."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from automl.families.base import Family, Params, Shape, Stage
from automl.families.clustering.base import Clusters, Sample


@dataclass
class Gaussians(Clusters):
    """`whiteners` are the Cholesky factors of the precisions, or only their diagonals."""

    means: np.ndarray
    whiteners: np.ndarray
    weights: np.ndarray

    def remoteness(self, points: np.ndarray) -> np.ndarray:
        columns = []
        for mean, whitener, weight in zip(self.means, self.whiteners, self.weights, strict=True):
            full = whitener.ndim == 2
            whitened = (points - mean) @ whitener if full else (points - mean) * whitener
            height = np.log(whitener.diagonal() if full else whitener).sum() + np.log(weight)
            columns.append(np.square(whitened).sum(axis=1) / 2 - height)
        return np.column_stack(columns)

    def only(self, components: np.ndarray) -> Self:
        fields = self.labels, self.means, self.whiteners, self.weights
        return type(self)(*(field[components] for field in fields))


def fit(sample: Sample, params: Params) -> Iterator[Stage]:
    from sklearn.mixture import GaussianMixture

    mixture = GaussianMixture(
        params["clusters"],
        covariance_type=params["covariance"],
        reg_covar=params["smoothing"],
        max_iter=30,
        tol=0.01,
        random_state=sample.seed,
    ).fit(sample.points[: params["max_rows"]].astype(np.float64))
    labels = np.arange(params["clusters"])
    yield sample.stage(
        Gaussians(labels, mixture.means_, mixture.precisions_cholesky_, mixture.weights_)
    )


def seconds(shape: Shape, params: Params) -> float:
    cells = min(shape.rows, params["max_rows"]) * (shape.columns + 10) * params["clusters"]
    return 0.03 + cells * 3e-8 * (2 + shape.columns / 20 if params["covariance"] == "full" else 1)


FAMILY = Family(fit, seconds)
