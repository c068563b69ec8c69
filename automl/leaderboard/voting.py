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
# If its gain is within a standard error, it also has to gain this share for making the ensemble
# e times as costly: 0.28% for twice.
PRICE = 4e-3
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
        latencies: Sequence[float],
        max_latency: float,
        costs: Sequence[float],
    ) -> None:
        """The members' `latencies` may add up to `max_latency` at most.

        `costs` are in units of a cost that nobody would notice.
        """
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
        self.latencies, self.max_latency = np.array(latencies), max_latency
        self.costs = np.array(costs)

    def weights(self, without: slice = slice(0, 0)) -> np.ndarray:
        """Each candidate's share of the picks, judged on all rows but those of `without`."""
        left_out = slice(-(-without.start // self.stride), -(-without.stop // self.stride))
        reduced = np.delete(self.reduced, left_out, axis=1)
        row_weights = np.delete(self.row_weights, left_out)
        picks = np.zeros(len(reduced))
        total = np.zeros(reduced.shape[1], np.float32)
        best_loss, best_picks = np.inf, picks
        for count in range(1, ROUNDS + 1):
            blends = reduced + total
            blends *= np.float32(1 / count)
            candidates = self.loss.pointwise(blends) @ row_weights
            candidates[~self._may_pick(picks)] = np.inf
            pick = int(candidates.argmin())
            picks[pick] += 1
            total += reduced[pick]
            if candidates[pick] < best_loss:
                best_loss, best_picks = candidates[pick], picks.copy()

        while len(members := np.flatnonzero(best_picks)) > 1:
            # Without each member in turn, and then with all.
            shares = (best_picks[members] * (1 - np.eye(len(members) + 1, len(members)))).astype(
                "f4"
            )
            losses = self.loss.pointwise(
                shares / shares.sum(axis=1, keepdims=True) @ reduced[members]
            )
            totals = losses @ row_weights
            noise = ((losses[:-1] - losses[-1]) * row_weights).std(axis=1) * len(row_weights) ** 0.5
            cost = 1 + self.costs[members].sum()
            price = PRICE * abs(totals[-1]) * np.log(cost / (cost - self.costs[members]))
            bearable = totals[-1] + np.minimum(price, noise)
            excess = totals[:-1] - np.maximum(bearable, best_loss + MIN_GAIN * abs(best_loss))
            if excess.min() > 0:
                break
            best_picks[members[excess.argmin()]] = 0
        return best_picks / best_picks.sum()

    def _may_pick(self, picks: np.ndarray) -> np.ndarray:
        members = picks > 0
        if members.sum() >= MAX_MEMBERS:
            return members
        return members | (self.latencies + self.latencies[members].sum() <= self.max_latency)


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
