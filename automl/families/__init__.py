"""The contract between a model family and the rest of the sweep."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from automl.errors import require_extra
from automl.storage.archive import Component

Params = Mapping[str, Any]


class Predictor(Component):
    """A fitted model, as a dataclass of plain data."""

    def predict(self, inputs: Any) -> np.ndarray:
        """One row a point: a probability for each class, or a single value."""
        raise NotImplementedError

    @property
    def keeps_training_rows(self) -> bool:
        return False


@dataclass(frozen=True)
class Stage:
    """A point at which training can stop.

    `predictions` are for the validation points, and are empty when there are none. `freeze` gives
    the model as it stood here, even after later stages have run.
    """

    predictions: np.ndarray
    freeze: Callable[[], Predictor]


@dataclass(frozen=True)
class Shape:
    """The size of one fit's training data."""

    rows: int
    columns: int
    outputs: int = 1
    text_terms: int = 0  # stored n-gram weights, over all rows
    series: int = 0


def _always_supported(shape: Shape) -> str | None:
    return None


def _as_written(shape: Shape, params: Params) -> Params:
    return params


@dataclass(frozen=True)
class Family:
    """A learning algorithm. That named x is the constant X_FAMILY; see `find_family`.

    `fit(data, params)` yields stages that each take well under a second where the learner allows.
    It never reads a clock: the caller stops it, by time or by validation loss. A learner with
    nothing to stop early yields once. The task decides what `data` is.

    `seconds(shape, params)` roughly estimates one whole fit on one core; the planner corrects it
    by what it then measures. `reason_unsupported(shape)` says why it cannot serve this data.
    `hurry(shape, params, speed_up)`, if given, changes a configuration that would not finish.
    `sized(shape, params)` suits a built-in start to the size of the data.
    `slower(shape, params)` makes a configuration more careful, for when time is plentiful.
    """

    fit: Callable[[Any, Params], Iterator[Stage]]
    seconds: Callable[[Shape, Params], float]
    reason_unsupported: Callable[[Shape], str | None] = _always_supported
    scale_to_budget: Callable[[Shape, Params, float], Params] | None = None
    scale_to_data: Callable[[Shape, Params], Params] = _as_written
    slower: Callable[[Shape, Params], Params] = _as_written
    # A fit on all rows over a fit for validation, in time.
    refit_cost: float = 1.25
    # Stages without a better validation loss after which training stops.
    patience: int = 4
    # Whether a fit that is stopped long before its end is still worth having.
    stoppable: bool = False
    # The extra that it needs, then the modules that the extra brings.
    needs: tuple[str, ...] = ()
    # Whether it honours monotone constraints.
    monotone: bool = False
    # Whether it takes n-grams as they are; other families get a score for the text instead.
    reads_text: bool = False
    # Whether it looks at the columns at all; if not, a big table's rows are not copied for it.
    reads_columns: bool = True
    # Whether it runs a user's code, which may hang or crash and so belongs in a worker.
    custom: bool = False
    # Whether the sweep may save its models. One that keeps training rows has to be named first.
    savable: bool = True

    def require_installed(self, name: str) -> None:
        if self.needs:
            require_extra(self.needs[0], f"The family {name!r}", *self.needs[1:])


# Families that share a module. Any other has a module of its own name.
_SHARED_MODULES = {
    "clustering": ("kmeans", "hierarchical", "gaussian_mixture"),
    "tabular.trees": ("decision_tree", "random_forest", "extra_trees"),
    "tabular.kernels": ("svm",),
    "forecasting.naive": ("naive", "seasonal_naive", "drift", "average", "croston"),
    "forecasting.decomposition": ("theta",),
    "forecasting.learners": ("linear", "lightgbm", "neural_network"),
}


def find_family(package: str, name: str) -> Family:
    """A built-in family of `package`: tabular, forecasting or clustering."""
    homes = (home for home, names in _SHARED_MODULES.items() if name in names)
    home = next((each for each in homes if each.startswith(package)), f"{package}.{name}")
    return getattr(importlib.import_module(f"automl.families.{home}"), f"{name.upper()}_FAMILY")


def softmax(scores: np.ndarray) -> np.ndarray:
    shifted = np.exp(scores - scores.max(axis=1, keepdims=True))
    return shifted / shifted.sum(axis=1, keepdims=True)


def best_scale(scores: np.ndarray, classes: np.ndarray) -> float:
    """The factor that makes the softmax of held-out scores fit their true classes best."""
    truth = np.arange(len(scores)), classes

    def likelihood(scale: float) -> float:
        return np.log(softmax(scale * scores)[truth] + 1e-4).sum()

    return max(np.geomspace(0.1, 30, 30).tolist(), key=likelihood)
