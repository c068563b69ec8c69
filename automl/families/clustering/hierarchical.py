"""Agglomerative clustering of a sample. Any other row joins the nearest synthetic centre."""

from collections.abc import Iterator

import numpy as np

from automl.families.base import Family, Params, Shape, Stage
from automl.families.clustering.base import Sample
from automl.families.clustering.exemplars import Exemplars
from automl.families.kernels import secret_generator, synthetic_centres


def fit(sample: Sample, params: Params) -> Iterator[Stage]:
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import pdist

    points = sample.points[: params["max_rows"]].astype(np.float64)
    distances = np.nan_to_num(pdist(points, params["distance"]), nan=1)
    tree = hierarchy.linkage(distances, params["linkage"])
    labels = hierarchy.fcluster(tree, params["clusters"], "maxclust") - 1
    centres = synthetic_centres(points, secret_generator(points))
    clusters = Exemplars(labels, centres, params["distance"])
    yield Sample(points, sample.valid, sample.seed).stage(clusters)


def seconds(shape: Shape, params: Params) -> float:
    return 0.02 + min(shape.rows, params["max_rows"]) ** 2 * (30 + shape.columns) * 1e-9


FAMILY = Family(fit, seconds)
