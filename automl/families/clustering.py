"""The clustering families: k-means, hierarchical clustering and Gaussian mixtures."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from automl.families import Family, Params, Predictor, Shape, Stage, TrialConfig
from automl.families.tabular.kernels import secret_generator, synthetic_centres
from automl.features.design import in_blocks, squared_distances

# A cluster under this share of the rows, or of what an even split gives it, is only outliers.
MIN_SHARE, MIN_EVEN_SHARE, MIN_ROWS = 0.02, 0.2, 3
KMEANS_RESTARTS = 3


@dataclass
class Clusters(Predictor):
    """A point takes the label of its closest component. Labels count from 0, largest first."""

    labels: np.ndarray

    def remoteness(self, points: np.ndarray) -> np.ndarray:
        """How far each point is from each component."""
        raise NotImplementedError

    def only(self, components: np.ndarray) -> Self:
        """Every array has one entry for each component."""
        arrays: Any = {k: v[components] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        def closest(points: np.ndarray) -> np.ndarray:
            return self.labels[self.remoteness(points).argmin(axis=1), None]

        return in_blocks(closest, inputs, len(self.labels) + inputs.shape[1])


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


@dataclass(frozen=True)
class Sample:
    """One fit's data: shuffled points, of which the first `max_rows` are learned from."""

    points: np.ndarray
    valid: np.ndarray
    seed: int
    max_rows: int | None = None

    def stage(self, clusters: Clusters) -> Stage:
        """The model, once its clusters of outliers have joined their neighbours."""
        count = clusters.labels.max() + 1
        sizes = np.bincount(clusters.predict(self.points[:20_000])[:, 0], minlength=count)
        min_size = max(MIN_ROWS, sizes.sum() * min(MIN_SHARE, MIN_EVEN_SHARE / count))
        kept = clusters.only(np.flatnonzero(sizes[clusters.labels] >= min(min_size, sizes.max())))
        kept.labels = np.argsort(np.argsort(-sizes, kind="stable"))[kept.labels]
        return Stage(kept.predict(self.valid).astype(float), lambda: kept)


def _fit_kmeans(sample: Sample, params: Params) -> Iterator[Stage]:
    from sklearn.cluster import KMeans

    learner = KMeans(params["clusters"], n_init=KMEANS_RESTARTS, random_state=sample.seed)
    centres = learner.fit(sample.points[: sample.max_rows]).cluster_centers_
    yield sample.stage(Exemplars(np.arange(len(centres)), centres.astype(np.float64)))


def _kmeans_seconds(shape: Shape, config: TrialConfig) -> float:
    cells = config.rows(shape) * (shape.columns + 10)
    return 0.02 + cells * (5 + config.model["clusters"]) * 1e-8


def _fit_hierarchical(sample: Sample, params: Params) -> Iterator[Stage]:
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import pdist

    points = sample.points[: sample.max_rows].astype(np.float64)
    distances = np.nan_to_num(pdist(points, params["distance"]), nan=1)
    tree = hierarchy.linkage(distances, params["linkage"])
    labels = hierarchy.fcluster(tree, params["clusters"], "maxclust") - 1
    centres = synthetic_centres(points, secret_generator(points))
    clusters = Exemplars(labels, centres, params["distance"])
    yield replace(sample, points=points).stage(clusters)


def _hierarchical_seconds(shape: Shape, config: TrialConfig) -> float:
    return 0.02 + config.rows(shape) ** 2 * (30 + shape.columns) * 1e-9


def _fit_gaussian_mixture(sample: Sample, params: Params) -> Iterator[Stage]:
    from sklearn.mixture import GaussianMixture

    mixture = GaussianMixture(
        params["clusters"],
        covariance_type=params["covariance"],
        reg_covar=params["smoothing"],
        max_iter=30,
        tol=0.01,
        random_state=sample.seed,
    ).fit(sample.points[: sample.max_rows].astype(np.float64))
    fitted = mixture.means_, mixture.precisions_cholesky_, mixture.weights_
    yield sample.stage(Gaussians(np.arange(params["clusters"]), *fitted))


def _gaussian_mixture_seconds(shape: Shape, config: TrialConfig) -> float:
    cells = config.rows(shape) * (shape.columns + 10) * config.model["clusters"]
    full = config.model["covariance"] == "full"
    return 0.03 + cells * 3e-8 * (2 + shape.columns / 20 if full else 1)


KMEANS_FAMILY = Family(_fit_kmeans, _kmeans_seconds)
HIERARCHICAL_FAMILY = Family(_fit_hierarchical, _hierarchical_seconds)
GAUSSIAN_MIXTURE_FAMILY = Family(_fit_gaussian_mixture, _gaussian_mixture_seconds)
