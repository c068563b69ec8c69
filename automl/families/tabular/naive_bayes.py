"""Naive Bayes: Gaussian for numbers and categories, multinomial for free text."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from automl.families import Family, Params, Predictor, Shape, Stage, TrialConfig, softmax
from automl.families.tabular import Fold
from automl.features.design import Design
from automl.features.matrix import MIN_SHARED_ROWS, Features


@dataclass
class NaiveBayes(Predictor):
    """Log-likelihoods are `x² @ squares + x @ weights + text @ text_weights + bias`."""

    design: Design
    squares: np.ndarray
    weights: np.ndarray
    text_weights: np.ndarray | None
    bias: np.ndarray

    @property
    def reads_text(self) -> bool:
        return self.text_weights is not None

    @property
    def nanoseconds(self) -> float:
        return self.design.nanoseconds + 0.1 * self.weights.size

    def predict(self, inputs: Features) -> np.ndarray:
        def score(tiles: np.ndarray) -> np.ndarray:
            return self.squares.T @ np.square(tiles) + self.weights.T @ tiles

        scores = self.design.score(score, inputs, np.float64) + self.bias
        if self.text_weights is not None:
            scores += inputs.text @ self.text_weights
        return softmax(scores)


def fit(fold: Fold, params: Params) -> Iterator[Stage]:
    design = Design.fit(fold.x)
    x = design.apply(fold.x.values, np.float32)
    members = fold.targets()
    if fold.weights is not None:
        members *= fold.weights[:, None]
    priors = members.sum(axis=0, dtype=np.float64) + 1e-9
    # The mean of a class of one row is that row, so a tiny class takes the mean of all rows.
    members[:, np.count_nonzero(members, axis=0) < MIN_SHARED_ROWS] = 1
    counts = members.sum(axis=0, dtype=np.float64)
    means = x.T @ members / counts
    variances = (np.square(x).T @ members / counts - means**2).clip(0) + params["smoothing"]
    del x
    bias = np.log(priors) - 0.5 * (means**2 / variances + np.log(variances)).sum(axis=0)
    text_weights = None
    if fold.x.text is not None:
        terms = fold.x.text.T @ members + np.float64(params["smoothing"])
        text_weights = np.log(terms / terms.sum(axis=0))
    yield fold.stage(NaiveBayes(design, -0.5 / variances, means / variances, text_weights, bias))


def seconds(shape: Shape, config: TrialConfig) -> float:
    return 0.003 + (3 * shape.rows * shape.columns + shape.text_terms) * 1e-8


NAIVE_BAYES_FAMILY = Family(fit, seconds, reads_text=True)
