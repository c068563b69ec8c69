"""Nearest neighbours, weighted by closeness."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from automl.families import Family, Params, Predictor, Shape, Stage, TrialConfig
from automl.families.tabular import Fold
from automl.features.design import Design, in_blocks, squared_distances
from automl.features.matrix import Features

# Beyond the last neighbour by this much, so that rows at the same distance all count alike.
TIE_MARGIN = 1e-3
# The share of a class probability that comes from the base rate; it keeps every class possible.
PRIOR_SHARE = 0.01


@dataclass
class Neighbours(Predictor):
    """A row's weight falls with its squared distance, to 0 at neighbour number `count + 1`.

    `totals` holds each stored row's targets times its weight, then the weight.
    """

    design: Design
    rows: np.ndarray
    totals: np.ndarray
    count: int
    prior: np.ndarray
    tie_margin: float = TIE_MARGIN
    prior_share: float = PRIOR_SHARE
    keeps_training_rows = True

    @cached_property
    def _precise_rows(self) -> np.ndarray:
        return self.rows.astype(np.float64)

    @property
    def nanoseconds(self) -> float:
        return 5 * len(self.rows) + 0.03 * self.rows.size

    def predict(self, inputs: Features) -> np.ndarray:
        means = in_blocks(self._neighbourhood_means, inputs.values, 8 * len(self.rows))
        return means + self.prior_share * (self.prior - means) if len(self.prior) > 1 else means

    def _neighbourhood_means(self, values: np.ndarray) -> np.ndarray:
        distances = squared_distances(self.design.apply(values), self._precise_rows)
        reach = np.partition(distances, self.count, axis=1)[:, self.count, None] + self.tie_margin
        closeness = np.subtract(reach, distances, out=distances)
        sums = np.maximum(closeness, 0, out=closeness) @ self.totals
        return sums[:, :-1] / sums[:, -1:]


def fit(fold: Fold, params: Params) -> Iterator[Stage]:
    design = Design.fit(fold.x)
    weights = np.ones(len(fold.x)) if fold.weights is None else fold.weights + 1e-9
    totals = np.column_stack([fold.targets() * weights[:, None], weights])
    rows = design.apply(fold.x.values, np.float32)
    count = min(params["neighbours"], len(rows) - 1)
    yield fold.stage(Neighbours(design, rows, totals, count, fold.mean_target()))


def seconds(shape: Shape, config: TrialConfig) -> float:
    pairs = config.rows(shape) * shape.rows / 4
    return 0.005 + pairs * (4e-9 + shape.columns * 1e-10)


NEAREST_NEIGHBOURS_FAMILY = Family(fit, seconds, savable=False)
