"""Linear models: logistic or ridge regression, elastic net, and stochastic gradient descent."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from automl.families import Family, Params, Predictor, Shape, Stage, TrialConfig, softmax
from automl.families.tabular import Fold
from automl.features.design import Design
from automl.features.matrix import Features

# The score of a class that the training rows lack.
ABSENT_CLASS_SCORE = -20.0
# N-gram rows have length 1, so their weights need a weaker penalty than standardised numbers do.
TEXT_GAIN = 3.0


@dataclass
class Linear(Predictor):
    """Scores are `design @ weights + text @ text_weights + bias`; classes take their softmax."""

    design: Design
    weights: np.ndarray
    text_weights: np.ndarray | None
    bias: np.ndarray

    @property
    def reads_text(self) -> bool:
        return self.text_weights is not None

    @property
    def nanoseconds(self) -> float:
        return self.design.nanoseconds + 0.05 * self.weights.size

    def predict(self, inputs: Features) -> np.ndarray:
        scores = self.design.score(lambda tiles: self.weights.T @ tiles, inputs, np.float64)
        scores += self.bias
        if self.text_weights is not None:
            scores += inputs.text @ self.text_weights
        return softmax(scores) if len(self.bias) > 1 else scores


def _class_scores(learner: Any, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """A scikit-learn linear classifier's weights and bias, with one column for every class."""
    weights = np.zeros((learner.coef_.shape[1], classes))
    bias = np.full(classes, ABSENT_CLASS_SCORE)
    bias[learner.classes_] = 0
    scored = learner.classes_[-len(learner.coef_) :]
    weights[:, scored], bias[scored] = learner.coef_.T, learner.intercept_
    return weights, bias


def _learner(fold: Fold, params: Params) -> Any:
    from sklearn import linear_model

    penalty, algorithm = params["penalty"], params["algorithm"]
    mixed = {"alpha": penalty / len(fold.x), "l1_ratio": params["l1_ratio"]}
    if algorithm == "sgd":
        # Not `average=True`: under a strong penalty, that ranks rows worse than chance.
        options = mixed | {"penalty": "elasticnet", "random_state": fold.seed}
        options |= {"learning_rate": "invscaling", "power_t": 0.3}
        options["max_iter"] = 10 + 200_000 // len(fold.x)
        if fold.classes:
            return linear_model.SGDClassifier("log_loss", eta0=0.1, **options)
        return linear_model.SGDRegressor("huber", epsilon=1.0, eta0=0.02, **options)
    if not fold.classes:
        if algorithm == "l2":
            return linear_model.Ridge(penalty)
        return linear_model.ElasticNet(**mixed, max_iter=200, tol=1e-3)
    if algorithm == "l2":
        return linear_model.LogisticRegression(alpha=penalty, max_iter=200, tol=2e-4)
    return linear_model.LogisticRegression(
        alpha=penalty, l1_ratio=params["l1_ratio"], solver="saga", max_iter=20, random_state=0
    )


def _term_gains(fold: Fold) -> np.ndarray:
    """How unevenly each n-gram is spread over the classes (Wang and Manning, 2012)."""
    assert fold.x.text is not None
    if not fold.classes:
        return np.full(fold.x.text.shape[1], TEXT_GAIN)
    counts = fold.x.text.sign().T @ fold.targets() + 1
    gains = np.sqrt(np.log(counts / counts.sum(axis=0)).std(axis=1) + 0.02)
    return TEXT_GAIN * gains / np.sqrt(np.average(gains**2, weights=counts.sum(axis=1)))


def fit(fold: Fold, params: Params) -> Iterator[Stage]:
    design = Design.fit(fold.x, squash=params["squash"], ramps=params["ramps"])
    x = design.apply(fold.x.values, np.float32 if fold.classes else np.float64)
    if fold.x.text is not None:
        from scipy import sparse

        gains = _term_gains(fold)
        x = sparse.hstack([sparse.csr_matrix(x), fold.x.text @ sparse.diags(gains)], format="csr")
    offset, scale = fold.target_scale()
    y = fold.y if fold.classes else (fold.y - offset) / scale
    learner = _learner(fold, params).fit(x, y, sample_weight=fold.weights)
    if fold.classes:
        weights, bias = _class_scores(learner, fold.classes)
    else:
        weights = scale * learner.coef_[:, None]
        bias = offset + scale * np.ravel(learner.intercept_)
    del x
    text_weights = None if fold.x.text is None else weights[design.width :] * gains[:, None]
    yield fold.stage(Linear(design, weights[: design.width], text_weights, bias))


def seconds(shape: Shape, config: TrialConfig) -> float:
    params, columns = config.model, config.columns(shape)
    cells = shape.rows * min(columns * (3 + params["ramps"]), columns + 300) + 3 * shape.text_terms
    slowness = 1 if params["algorithm"] == "l2" else 4
    return 0.01 + cells * 3e-8 * slowness * shape.outputs**0.6


LINEAR_FAMILY = Family(fit, seconds, reads_text=True, extrapolation="linear")
