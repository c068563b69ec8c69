"""K-means."""

from collections.abc import Iterator

import numpy as np

from automl.families.base import Family, Params, Shape, Stage
from automl.families.clustering.base import Sample
from automl.families.clustering.exemplars import Exemplars

RESTARTS = 3


def fit(sample: Sample, params: Params) -> Iterator[Stage]:
    from sklearn.cluster import KMeans

    learner = KMeans(params["clusters"], n_init=RESTARTS, random_state=sample.seed)
    centres = learner.fit(sample.points[: params["max_rows"]]).cluster_centers_
    yield sample.stage(Exemplars(np.arange(len(centres)), centres.astype(np.float64)))


def seconds(shape: Shape, params: Params) -> float:
    cells = min(shape.rows, params["max_rows"]) * (shape.columns + 10)
    return 0.02 + cells * (5 + params["clusters"]) * 1e-8


FAMILY = Family(fit, seconds)
