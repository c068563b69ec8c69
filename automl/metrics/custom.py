"""Finds the metric that the settings name, which may be a user's function."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from automl.errors import SettingsError
from automl.metrics.base import Metric, Truth
from automl.metrics.classification import ClassTruth, decide
from automl.phrases import did_you_mean
from automl.settings.imports import import_named
from automl.settings.sweep import Settings

_LOWER_IS_BETTER = ("loss", "error", "cost", "deviance")


@dataclass(frozen=True)
class _UserFunction:
    """Calls `function(y_true, y_pred)` as scikit-learn calls a metric."""

    function: Callable[..., float]
    labels: np.ndarray | None
    wants_probabilities: bool
    takes_weights: bool

    def __call__(self, truth: Truth, predictions: np.ndarray, threshold: float = 0.5) -> float:
        true, predicted = truth.values, predictions[:, 0]
        if isinstance(truth, ClassTruth) and self.labels is not None:
            true = self.labels[truth.values]
            if not self.wants_probabilities:
                predicted = self.labels[decide(predictions, truth.positive, threshold)]
            else:
                predicted = predictions[:, truth.positive] if len(self.labels) == 2 else predictions
        weighted = self.takes_weights and truth.weights is not None
        extra = {"sample_weight": truth.weights} if weighted else {}
        return float(self.function(true.copy(), predicted.copy(), **extra))


def choose_metric(
    settings: Settings, known: Mapping[str, Metric], default: str, labels: np.ndarray | None = None
) -> Metric:
    chosen = settings.metric or default
    if isinstance(chosen, str):
        if chosen in known:
            return known[chosen]
        if ":" not in chosen:
            hint = did_you_mean(chosen, known)
            raise SettingsError(f"{chosen!r} is not a metric for this task.{hint}")
    function = import_named(chosen) if isinstance(chosen, str) else chosen
    if not callable(function):
        raise SettingsError(f"--metric {chosen} is not a function.")
    name = getattr(function, "__name__", "custom").strip("<>")
    arguments = list(inspect.signature(function).parameters)
    second = arguments[1] if len(arguments) > 1 else ""
    wants_probabilities = "prob" in second or "score" in second
    return Metric(
        name,
        _UserFunction(function, labels, wants_probabilities, "sample_weight" in arguments),
        _is_greater_better(name, settings),
        known[default].surrogate,
        uses_threshold=labels is not None and not wants_probabilities,
    )


def _is_greater_better(name: str, settings: Settings) -> bool:
    if settings.greater_is_better is not None:
        return settings.greater_is_better
    if name.endswith(_LOWER_IS_BETTER) or name.endswith("score"):
        return name.endswith("score")
    raise SettingsError(
        f"Is a higher {name} better? Pass --greater-is-better or --no-greater-is-better "
        "(in Python, greater_is_better=True or False)."
    )
