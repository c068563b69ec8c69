"""The neural network's optimiser."""

import numpy as np

MOMENTUM = 0.9
VARIANCE_MEMORY = 0.99
MAX_ROTATED_SIZE = 400
# The running average gives the last 1 / AVERAGE_POWER of the steps most of its weight. It acts
# like a decaying learning rate without knowing when training will be stopped.
AVERAGE_POWER = 6


class SOAP:
    """AdamW run in the eigenbasis of the gradients' covariance (SOAP, Vyas et al. 2024).

    Tabular inputs are strongly correlated. Rotating them apart lets Adam scale each direction by
    itself, which takes fewer steps. Plain AdamW sometimes generalises better on noisy targets.
    """

    def __init__(self, layer: np.ndarray, rotate: bool) -> None:
        self.layer, self.average = layer, layer.copy()
        self.steps = 0
        self.mean = np.zeros_like(layer)
        self.variance = np.zeros_like(layer)
        size = len(layer)
        self.rotates = rotate and size <= MAX_ROTATED_SIZE
        self.covariance = np.zeros((size, size) if self.rotates else 0, np.float32)
        self.basis: np.ndarray | None = None
        self.next_rotation = 1

    def step(self, gradient: np.ndarray, rate: float, weight_decay: float) -> None:
        self.steps += 1
        if self.rotates:
            self._follow_covariance(gradient)
        if self.basis is not None:
            gradient = self.basis.T @ gradient
        self.mean *= MOMENTUM
        self.mean += gradient
        gradient *= gradient
        gradient += 1e-18
        self.variance *= VARIANCE_MEMORY
        self.variance += gradient
        update = np.sqrt(self.variance, out=gradient)
        np.divide(self.mean, update, out=update)
        mean_weight = (1 - MOMENTUM**self.steps) / (1 - MOMENTUM)
        variance_weight = (1 - VARIANCE_MEMORY**self.steps) / (1 - VARIANCE_MEMORY)
        update *= rate * variance_weight**0.5 / mean_weight
        self.layer *= 1 - rate * weight_decay
        self.layer -= update if self.basis is None else self.basis @ update

    def follow_average(self) -> None:
        if self.steps % 2 == 0:
            share = AVERAGE_POWER / (self.steps / 2 + AVERAGE_POWER - 1)
            self.average += share * (self.layer - self.average)

    def _follow_covariance(self, gradient: np.ndarray) -> None:
        if self.steps % 4 == 1:
            self.covariance *= 0.9
            self.covariance += gradient @ gradient.T
        if self.steps < self.next_rotation:
            return
        self.next_rotation += min(8 + self.steps // 2, 100)
        basis = np.linalg.eigh(self.covariance)[1]
        if self.basis is not None:
            turn = basis.T @ self.basis
            self.mean = turn @ self.mean
            self.variance = (turn * turn) @ self.variance
        self.basis = basis
