"""A logistic regression on the logarithms of the members' probabilities.

A mean keeps every class that any member finds likely; a product keeps those that all do.
"""

from collections.abc import Sequence

import numpy as np

from automl.model.vote import LEAST_PROBABILITY

# With fewer, its weights follow noise.
LEAST_ROWS = 1000
MAX_CELLS = 120_000
# Of the squared distance from the first weights, in units of summed log loss.
PENALTY = 10.0
_LEAST_WEIGHT = 0.01


def stacked_weights(
    predictions: Sequence[np.ndarray],
    first: np.ndarray,
    classes: np.ndarray,
    point_weights: np.ndarray | None,
    without: slice,
) -> np.ndarray:
    """Each member's exponent, as a share of their sum, from all points but those of `without`."""
    from scipy.optimize import minimize

    points = np.delete(np.arange(len(classes)), without)
    points = points[:: len(points) * predictions[0].shape[1] // MAX_CELLS + 1]
    # (members, classes, points), so that sums over the classes run along whole rows.
    logs = np.log(np.array([each[points].T for each in predictions], float) + LEAST_PROBABILITY)
    weights = np.ones(len(classes)) if point_weights is None else point_weights
    weights = weights[points] / (weights.mean() or 1)
    given = logs[:, classes[points], np.arange(len(points))] @ weights
    flat = logs.reshape(len(logs), -1)

    def loss(exponents: np.ndarray) -> tuple[float, np.ndarray]:
        odds = np.exp(exponents @ flat).reshape(logs.shape[1:])
        totals, moved = odds.sum(axis=0), exponents - first
        odds *= weights / totals
        value = np.log(totals) @ weights - exponents @ given + PENALTY * moved @ moved
        slope = flat @ odds.ravel() - given + 2 * PENALTY * moved
        return value / len(points), slope / len(points)

    bounds = [(0, 2)] * len(first)
    exponents = minimize(loss, first, jac=True, bounds=bounds, options={"maxiter": 12}).x
    exponents[exponents < _LEAST_WEIGHT] = 0
    return exponents / exponents.sum() if exponents.any() else first
