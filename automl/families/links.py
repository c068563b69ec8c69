"""Turns a learner's raw scores into predictions."""

import numpy as np


def softmax(scores: np.ndarray) -> np.ndarray:
    shifted = np.exp(scores - scores.max(axis=1, keepdims=True))
    return shifted / shifted.sum(axis=1, keepdims=True)


def best_scale(scores: np.ndarray, classes: np.ndarray) -> float:
    """The factor that makes the softmax of held-out scores fit their true classes best."""
    truth = np.arange(len(scores)), classes

    def likelihood(scale: float) -> float:
        return np.log(softmax(scale * scores)[truth] + 1e-4).sum()

    return max(np.geomspace(0.1, 30, 30).tolist(), key=likelihood)
