"""Finds the metric that the settings name, which may be a user's function."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from automl.errors import DataError, SettingsError, did_you_mean
from automl.metrics import Metric, Truth
from automl.metrics.classification import ClassTruth, decide
from automl.settings import Settings, import_named

_LOWER_IS_BETTER = ("loss", "error", "cost", "deviance")


@dataclass(frozen=True)
class _UserFunction:
    """Calls `function(y_true, y_pred)` as scikit-learn calls a metric."""

    function: Callable[..., float]
    labels: np.ndarray | None
    wants_probabilities: bool
    keywords: frozenset[str]  # those that it takes and has not been given

    def __call__(self, truth: Truth, predictions: np.ndarray, threshold: float = 0.5) -> float:
        true, predicted = truth.values, predictions[:, 0]
        extra: dict[str, Any] = {} if truth.weights is None else {"sample_weight": truth.weights}
        if isinstance(truth, ClassTruth) and (labels := self.labels) is not None:
            true, predicted = labels[truth.values], predictions
            if len(labels) == 2:
                extra["pos_label"] = labels.tolist()[truth.positive]
                # Without `pos_label`, one probability is that of the later label.
                predicted = predictions[:, truth.positive if "pos_label" in self.keywords else 1]
                if "pos_label" in (given := getattr(self.function, "keywords", {})):
                    predicted = predictions[:, labels.tolist().index(given["pos_label"])]
            if self.wants_probabilities:
                extra["labels"] = labels
            else:
                predicted = labels[decide(predictions, truth.positive, threshold)]
        extra = {name: value for name, value in extra.items() if name in self.keywords}
        try:
            return float(self.function(true.copy(), predicted.copy(), **extra))
        except Exception as error:
            raise DataError(f"Your metric failed: {type(error).__name__}: {error}") from error


def choose_metric(
    settings: Settings, known: Mapping[str, Metric], default: str, labels: np.ndarray | None = None
) -> Metric:
    chosen = settings.metric or default
    if isinstance(chosen, str) and ":" not in chosen:
        if chosen not in known:
            hint = did_you_mean(chosen, known)
            raise SettingsError(f"{chosen!r} is not a metric for this task.{hint}")
        return known[chosen]
    name, function = custom_metric(chosen, labels)
    return Metric(
        name,
        function,
        _is_greater_better(name, settings),
        known[default].surrogate,
        uses_threshold=labels is not None and not function.wants_probabilities,
        is_custom=True,
    )


def custom_metric(
    given: str | Callable[..., float], labels: np.ndarray | None
) -> tuple[str, _UserFunction]:
    """The name of a user's function or `module:function`, and a way to call it as a metric."""
    function = import_named(given) if isinstance(given, str) else given
    if not callable(function):
        raise SettingsError(f"--metric {given} is not a function.")
    name = getattr(getattr(function, "func", function), "__name__", "custom").strip("<>")
    # Its annotations may name types that are imported only for type checkers.
    arguments = list(inspect.signature(function, annotation_format=Format.STRING).parameters)
    second = arguments[1] if len(arguments) > 1 else ""
    wants_probabilities = "prob" in second or "score" in second or "log_loss" in name
    keywords = frozenset(arguments).difference(getattr(function, "keywords", ()))
    return name, _UserFunction(function, labels, wants_probabilities, keywords)


def _is_greater_better(name: str, settings: Settings) -> bool:
    if settings.greater_is_better is not None:
        return settings.greater_is_better
    if name.endswith(_LOWER_IS_BETTER) or name.endswith("score"):
        return name.endswith("score")
    raise SettingsError(
        f"Is a higher {name} better? Pass --greater-is-better or --no-greater-is-better "
        "(in Python, greater_is_better=True or False)."
    )
