"""The contract between a model family and the rest of the sweep."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

import numpy as np

from automl.errors import require_extra
from automl.storage.archive import Component

# A trial's parameters by name, as search spaces, the journal and the leaderboard hold them.
Params = Mapping[str, Any]

# Families that share a module. Any other has a module of its own name.
_SHARED_MODULES = {
    "clustering": ("kmeans", "hierarchical", "gaussian_mixture"),
    "tabular.trees": ("decision_tree", "random_forest", "extra_trees"),
    "tabular.kernels": ("svm",),
    "forecasting.naive": ("naive", "seasonal_naive", "drift", "average", "croston"),
    "forecasting.decomposition": ("theta",),
    "forecasting.learners": ("linear", "lightgbm", "neural_network"),
}


class Predictor(Component):
    """A fitted model, as a dataclass of plain data."""

    def predict(self, inputs: Any) -> np.ndarray:
        """A row for each input: a probability for each class, or a single value."""
        raise NotImplementedError

    @property
    def keeps_training_rows(self) -> bool:
        return False

    @property
    def reads_text(self) -> bool:
        """Whether it takes the n-grams of free text."""
        return False

    @property
    def nanoseconds(self) -> float:
        """A rough time for one row of a large batch, on one core, from the model's size alone."""
        return 0.0


@dataclass(frozen=True)
class Stage:
    """A checkpoint at which early stopping can end training.

    `predictions` are for the validation rows, and are empty when there are none. `freeze` gives
    the model as it stood here, even after later stages have run.
    """

    predictions: np.ndarray
    freeze: Callable[[], Predictor]

    def wrapped(self, predictions: np.ndarray, wrap: Callable[[Any], Predictor]) -> Stage:
        """The stage of an outer model, which `wrap` builds around this stage's."""
        freeze = self.freeze  # not `self`, whose predictions can then be freed
        return Stage(predictions, lambda: wrap(freeze()))


@dataclass(frozen=True)
class Shape:
    """The size of one fit's training data."""

    rows: int
    columns: int
    outputs: int = 1
    text_terms: int = 0  # stored n-gram weights, over all rows
    series: int = 0


@dataclass(frozen=True)
class FeatureParams:
    """What the pipeline does to a table before the learner sees it; see docs/search.md."""

    crosses: int = 0
    selected_crosses: int = 0
    group_scores: int = 0
    category_pairs: int = 0
    binned_pairs: int = 0
    target_encoding: bool = False
    value_encoding: bool = False
    top_columns: int = 0  # 0 keeps them all
    balance_classes: bool = False
    log_target: bool = False

    @property
    def all_crosses(self) -> int:
        return self.crosses + self.selected_crosses + self.group_scores

    @property
    def all_pairs(self) -> int:
        return self.category_pairs + self.binned_pairs


@dataclass(frozen=True)
class TrialConfig:
    """A trial's parameters by role: the model's hyperparameters, the features and the fidelity."""

    model: Params
    features: FeatureParams = field(default_factory=FeatureParams)
    max_rows: int | None = None
    finer_folds: bool = False  # validate on each fold's two halves, so that models see more rows

    @classmethod
    def parse(cls, params: Params) -> Self:
        model = dict(params)
        features = {f.name: model.pop(f.name, f.default) for f in fields(FeatureParams)}
        fidelity = model.pop("max_rows", None), bool(model.pop("finer_folds", False))
        return cls(model, FeatureParams(**features), *fidelity)

    def rows(self, shape: Shape) -> int:
        """How many rows one fit trains on."""
        return min(shape.rows, self.max_rows or shape.rows)

    def columns(self, shape: Shape) -> int:
        """How many of the original columns one fit keeps."""
        return min(shape.columns, self.features.top_columns or shape.columns)


@dataclass(frozen=True)
class Family:
    """A learning algorithm. That named x is the constant X_FAMILY; see `find_family`.

    `fit(data, hyperparameters)` yields stages that each take well under a second where the learner
    allows. It never reads a clock: the caller stops it, by time or by validation loss. A learner
    without early stopping yields once. The task decides the types of `data` and `shape`.

    `seconds(shape, config)` roughly estimates one whole fit on one core; the scheduler corrects it
    by what it then measures. `reason_unsupported(shape)` says why it cannot serve this data.
    `scale_to_budget(shape, params, speed_up)` changes a configuration that would not finish.
    `scale_to_data(shape, params)` suits a portfolio configuration to the size of the data.
    `slower(shape, params)` makes a configuration more careful, for promotion.
    """

    fit: Callable[[Any, Params], Iterator[Stage]]
    seconds: Callable[[Any, TrialConfig], float]
    reason_unsupported: Callable[[Any], str | None] = lambda shape: None
    scale_to_budget: Callable[[Any, Params, float], Params] | None = None
    scale_to_data: Callable[[Shape, Params], Params] = lambda shape, params: params
    slower: Callable[[Shape, Params], Params] = lambda shape, params: params
    # The time of a fit on all rows, over that of one cross-validation fit.
    refit_cost: float = 1.25
    # Stages without a better validation loss after which training stops.
    patience: int = 4
    # Whether a fit that is stopped long before its end is still worth having.
    stoppable: bool = False
    # The extra that it needs, then the modules that the extra brings.
    needs: tuple[str, ...] = ()
    # Whether it honours monotone constraints.
    monotone: bool = False
    # How its predictions go on beyond the range of the training rows.
    extrapolation: Literal["constant", "linear", "curved"] = "constant"
    # Whether it takes n-grams as they are; other families get a score for the text instead.
    reads_text: bool = False
    # Whether it looks at the columns at all; if not, a big table's rows are not copied for it.
    reads_columns: bool = True
    # Whether it runs a user's code, which may hang or crash and so belongs in a worker.
    custom: bool = False
    # Whether the sweep may save its models. One that keeps training rows has to be named first.
    savable: bool = True

    def config(self, params: Params) -> TrialConfig:
        """A user's estimator keeps all its parameters, whatever their names mean elsewhere."""
        return TrialConfig(params) if self.custom else TrialConfig.parse(params)

    def require_installed(self, name: str) -> None:
        if self.needs:
            require_extra(self.needs[0], f"The family {name!r}", *self.needs[1:])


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
