"""Turns a learner's raw scores into predictions."""

import numpy as np


def softmax(scores: np.ndarray) -> np.ndarray:
    shifted = np.exp(scores - scores.max(axis=1, keepdims=True))
    return shifted / shifted.sum(axis=1, keepdims=True)


def both_classes(positive: np.ndarray) -> np.ndarray:
    """Two columns from the probability of the second class."""
    return np.column_stack([1 - positive, positive])
