"""Ensemble weights, by greedy selection (Caruana et al., 2004) or by stacking.

Stacking weighs a product of probabilities. A mean keeps every class that any member finds likely;
a product keeps those that all do.
"""

from collections.abc import Sequence

import numpy as np

from automl.metrics import SurrogateLoss
from automl.model.ensemble import MIN_PROBABILITY

ROUNDS = 25
MAX_ROWS = 40_000
MAX_MEMBERS = 10
# A member stays only if the loss without it is worse by this share.
MIN_GAIN = 2e-4
# For stacking. With fewer rows, its weights follow noise.
MIN_ROWS = 1000
MAX_CELLS = 120_000
# Of the squared distance from the initial weights, in units of summed log loss.
PENALTY = 10.0
_MIN_WEIGHT = 0.01


class Greedy:
    """Greedy ensemble selection among fixed candidates, on any subset of the folds."""

    def __init__(
        self,
        loss: SurrogateLoss,
        predictions: Sequence[np.ndarray],
        costs: Sequence[float] | None = None,
        max_cost: float = np.inf,
    ) -> None:
        """The members' `costs` may add up to `max_cost` at most."""
        self.loss = loss
        self.stride = len(loss.values) // MAX_ROWS + 1
        rows = slice(None, None, self.stride)
        reduced = np.array([loss.reduce(each[rows], rows) for each in predictions])
        if loss.kind != "log":
            # Errors can be of any size, and their squares have to fit in float32.
            reduced = (reduced / (np.abs(reduced).mean(axis=1).min() or 1)).clip(-1e12, 1e12)
        self.reduced = reduced.astype(np.float32)
        weights = np.ones(len(loss.values)) if loss.weights is None else loss.weights
        self.row_weights = (weights[rows] / (weights.mean() or 1)).astype(np.float32)
        self.costs = np.zeros(len(predictions)) if costs is None else np.array(costs)
        self.max_cost = max_cost

    def weights(self, without: slice = slice(0, 0)) -> np.ndarray:
        """Each candidate's share of the picks, judged on all rows but those of `without`."""
        left_out = slice(-(-without.start // self.stride), -(-without.stop // self.stride))
        reduced = np.delete(self.reduced, left_out, axis=1)
        row_weights = np.delete(self.row_weights, left_out)

        def losses(blends: np.ndarray) -> np.ndarray:
            return self.loss.pointwise(blends) @ row_weights

        picks = np.zeros(len(reduced))
        total = np.zeros(reduced.shape[1], np.float32)
        best_loss, best_picks = np.inf, picks
        for count in range(1, ROUNDS + 1):
            blends = reduced + total
            blends *= np.float32(1 / count)
            candidates = losses(blends)
            candidates[~self._may_pick(picks)] = np.inf
            pick = int(candidates.argmin())
            picks[pick] += 1
            total += reduced[pick]
            if candidates[pick] < best_loss:
                best_loss, best_picks = candidates[pick], picks.copy()

        while len(members := np.flatnonzero(best_picks)) > 1:
            others = (best_picks[members] * (1 - np.eye(len(members)))).astype(np.float32)
            dropped = losses(others / others.sum(axis=1, keepdims=True) @ reduced[members])
            if dropped.min() > best_loss + MIN_GAIN * abs(best_loss):
                break
            best_picks[members[dropped.argmin()]] = 0
        return best_picks / best_picks.sum()

    def _may_pick(self, picks: np.ndarray) -> np.ndarray:
        members = picks > 0
        if members.sum() >= MAX_MEMBERS:
            return members
        return members | (self.costs + self.costs[members].sum() <= self.max_cost)


def stacked_weights(
    predictions: Sequence[np.ndarray],
    initial: np.ndarray,
    classes: np.ndarray,
    row_weights: np.ndarray | None,
    without: slice,
) -> np.ndarray:
    """Each member's exponent, as a share of their sum, from all rows but those of `without`."""
    from scipy.optimize import minimize

    rows = np.delete(np.arange(len(classes)), without)
    rows = rows[:: len(rows) * predictions[0].shape[1] // MAX_CELLS + 1]
    # (members, classes, rows), so that sums over the classes run along whole rows.
    logs = np.log(np.array([each[rows].T for each in predictions], float) + MIN_PROBABILITY)
    weights = np.ones(len(classes)) if row_weights is None else row_weights
    weights = weights[rows] / (weights.mean() or 1)
    given = logs[:, classes[rows], np.arange(len(rows))] @ weights
    flat = logs.reshape(len(logs), -1)

    def loss(exponents: np.ndarray) -> tuple[float, np.ndarray]:
        odds = np.exp(exponents @ flat).reshape(logs.shape[1:])
        totals, moved = odds.sum(axis=0), exponents - initial
        odds *= weights / totals
        value = np.log(totals) @ weights - exponents @ given + PENALTY * moved @ moved
        slope = flat @ odds.ravel() - given + 2 * PENALTY * moved
        return value / len(rows), slope / len(rows)

    bounds = [(0, 2)] * len(initial)
    exponents = minimize(loss, initial, jac=True, bounds=bounds, options={"maxiter": 12}).x
    exponents[exponents < _MIN_WEIGHT] = 0
    return exponents / exponents.sum() if exponents.any() else initial
