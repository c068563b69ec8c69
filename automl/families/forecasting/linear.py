"""Ridge regression over all series, reweighted towards least absolute error if that is wanted."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from automl.families.base import Params
from automl.families.forecasting.base import PanelShape, Training
from automl.families.forecasting.pooled import Examples, Learner, Standardiser, pooled_family

PASSES = 4


@dataclass
class Ridge(Learner):
    standardise: Standardiser
    coefficients: np.ndarray  # the intercepts are the last row

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self.standardise(x) @ self.coefficients[:-1] + self.coefficients[-1]


def learn(
    examples: Examples, valid: np.ndarray, data: Training, params: Params
) -> Iterator[tuple[np.ndarray, Callable[[], Learner]]]:
    standardise = Standardiser.fit(examples.x)
    x = np.pad(standardise(examples.x), ((0, 0), (0, 1)), constant_values=1)
    known = examples.weights > 0
    y, weights = examples.y, examples.weights.mean(axis=1)
    penalty = params["penalty"] * np.diag(np.append(np.ones(x.shape[1] - 1), 1e-6))
    for _ in range(PASSES):
        roots = np.sqrt(weights / weights.mean())[:, None]
        weighted = x * roots
        gram = weighted.T @ weighted + penalty
        coefficients = np.linalg.solve(gram, weighted.T @ (y * roots)).astype(np.float32)
        # All outputs share one solve, so an unknown target takes its fitted value.
        fitted = x @ coefficients
        y = np.where(known, examples.y, fitted)
        if not data.squared:
            errors = np.abs(y - fitted).sum(axis=1) / np.maximum(known.sum(axis=1), 1)
            weights = examples.weights.mean(axis=1) / (errors + 0.2 * errors.mean() + 1e-12)
    ridge = Ridge(standardise, coefficients)
    yield ridge.outputs(valid), lambda: ridge


def _seconds(rows: float, columns: float, shape: PanelShape, params: Params) -> float:
    return PASSES * (rows * columns * (3e-9 + 2e-11 * columns) + 5e-11 * columns**3)


FAMILY = replace(pooled_family(learn, True, _seconds), stoppable=False)  # it has a single stage
