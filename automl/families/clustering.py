"""The clustering families: k-means, hierarchical clustering and Gaussian mixtures."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from automl.families import Family, Params, Predictor, Shape, Stage
from automl.families.tabular.kernels import secret_generator, synthetic_centres
from automl.features.design import in_blocks, squared_distances

# A cluster under this share of the rows, or of what an even split gives it, is only outliers.
MIN_SHARE, MIN_EVEN_SHARE, MIN_ROWS = 0.02, 0.2, 3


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
        least = max(MIN_ROWS, sizes.sum() * min(MIN_SHARE, MIN_EVEN_SHARE / count))
        kept = clusters.only(np.flatnonzero(sizes[clusters.labels] >= min(least, sizes.max())))
        kept.labels = np.argsort(np.argsort(-sizes, kind="stable"))[kept.labels]
        return Stage(kept.predict(self.valid).astype(float), lambda: kept)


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


RESTARTS = 3


def _fit_kmeans(sample: Sample, params: Params) -> Iterator[Stage]:
    from sklearn.cluster import KMeans

    learner = KMeans(params["clusters"], n_init=RESTARTS, random_state=sample.seed)
    centres = learner.fit(sample.points[: params["max_rows"]]).cluster_centers_
    yield sample.stage(Exemplars(np.arange(len(centres)), centres.astype(np.float64)))


def _kmeans_seconds(shape: Shape, params: Params) -> float:
    cells = min(shape.rows, params["max_rows"]) * (shape.columns + 10)
    return 0.02 + cells * (5 + params["clusters"]) * 1e-8


KMEANS_FAMILY = Family(_fit_kmeans, _kmeans_seconds)


def _fit_hierarchical(sample: Sample, params: Params) -> Iterator[Stage]:
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import pdist

    points = sample.points[: params["max_rows"]].astype(np.float64)
    distances = np.nan_to_num(pdist(points, params["distance"]), nan=1)
    tree = hierarchy.linkage(distances, params["linkage"])
    labels = hierarchy.fcluster(tree, params["clusters"], "maxclust") - 1
    centres = synthetic_centres(points, secret_generator(points))
    clusters = Exemplars(labels, centres, params["distance"])
    yield Sample(points, sample.valid, sample.seed).stage(clusters)


def _hierarchical_seconds(shape: Shape, params: Params) -> float:
    return 0.02 + min(shape.rows, params["max_rows"]) ** 2 * (30 + shape.columns) * 1e-9


HIERARCHICAL_FAMILY = Family(_fit_hierarchical, _hierarchical_seconds)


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


def _fit_gaussian_mixture(sample: Sample, params: Params) -> Iterator[Stage]:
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


def _gaussian_mixture_seconds(shape: Shape, params: Params) -> float:
    cells = min(shape.rows, params["max_rows"]) * (shape.columns + 10) * params["clusters"]
    return 0.03 + cells * 3e-8 * (2 + shape.columns / 20 if params["covariance"] == "full" else 1)


GAUSSIAN_MIXTURE_FAMILY = Family(_fit_gaussian_mixture, _gaussian_mixture_seconds)
