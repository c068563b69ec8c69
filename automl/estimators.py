"""A sweep as a scikit-learn estimator."""

import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from automl.errors import DataError, SettingsError
from automl.files import writing
from automl.io.read import read_table
from automl.schema.cells import canonical
from automl.schema.target import Target
from automl.settings import ColumnOptions, Settings
from automl.tasks.dataset import MIN_ROWS

_ROLES = {"sample_weight": "weight_column", "groups": "group_column"}
_PASSED_ON = ("time_budget", "max_trials", "metric", "families", "space", "folds", "workers")


class _Sweeper(BaseEstimator):
    _task: ClassVar[str]

    def __init__(
        self,
        time_budget: float | str | None = None,
        *,
        max_trials: int | None = None,
        metric: Any = None,
        families: list[str] | str | None = None,
        space: Any = None,
        folds: int | None = None,
        workers: int | None = None,
        random_state: Any = 0,
        out: Path | str | None = None,
        quiet: bool = True,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.time_budget = time_budget
        self.max_trials = max_trials
        self.metric = metric
        self.families = families
        self.space = space
        self.folds = folds
        self.workers = workers
        self.random_state = random_state
        self.out = out
        self.quiet = quiet
        self.options = options

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        # With a deadline, what is tried depends on the clock; with several workers, on their order.
        counted = self.max_trials is not None and self.time_budget is None
        tags.non_deterministic = not (counted and self.workers == 1)
        return tags

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Run a sweep. `params` may hold `sample_weight` and `groups`, each with a value a row."""
        from automl.controller import start_sweep

        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if unknown := params.keys() - _ROLES.keys():
            raise SettingsError(f"fit takes sample_weight and groups; got {sorted(unknown)}.")
        table = self._table(X, reset=True)
        options = self._options(table)
        roles = {"target": self._target(column_or_1d(y, warn=True))}
        roles |= {_ROLES[name]: column_or_1d(v) for name, v in params.items() if v is not None}
        check_consistent_length(table, *roles.values())
        for role, values in roles.items():
            name = role.removesuffix("_column")
            while name in table.columns:
                name += "_"
            table[name], options[role] = values, name
        with writing(Path("a temporary folder")):
            scratch = tempfile.TemporaryDirectory(prefix="automl-")
        with scratch:
            options["out"] = self.out or Path(scratch.name, "run")
            config = options.pop("config", None)
            settings = Settings.with_config(options, config)
            run = start_sweep(table, settings, time.monotonic(), print_findings=False)
            self.model_, self.leaderboard_, self.guardrails_ = (
                run.model,
                run.leaderboard,
                run.guardrails,
            )
        for finding in self.guardrails_:
            warnings.warn(f"Guardrail ({finding['check']}): {finding['message']}", stacklevel=2)
        return self

    def _options(self, table: pd.DataFrame) -> dict[str, Any]:
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        options = {name: v for name in _PASSED_ON if (v := getattr(self, name)) is not None}
        options |= {"task": self._task, "seed": int(seed), "quiet": self.quiet}
        if not hasattr(self, "feature_names_in_"):
            # Unnamed columns were chosen by the caller or by a pipeline, so none is dropped.
            dropped = ColumnOptions.of({"drop": (self.options or {}).get("drop", [])}).drop
            options["keep"] = [name for name in table.columns if name not in dropped]
        return options | (self.options or {})

    def _target(self, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _table(self, X: Any, reset: bool = False) -> pd.DataFrame:
        if not reset:
            check_is_fitted(self, "model_")
        is_frame = hasattr(X, "columns")
        if not is_frame:
            if isinstance(X, list | tuple) and np.asarray(X, object).ndim == 2:
                X = pd.DataFrame(X).to_numpy()  # NumPy would make text of numbers beside text
            least = MIN_ROWS if reset else 1
            X = check_array(
                X,
                "csr",
                dtype=None,
                ensure_all_finite=False,
                ensure_min_samples=least,
                estimator=self,
            )
        validate_data(self, X, reset=reset, skip_check_array=True)
        table = read_table(X)
        if reset:
            self._names = table.columns.tolist()
        return table.set_axis(self._names, axis=1)


class AutoMLClassifier(ClassifierMixin, _Sweeper):
    """A scikit-learn classifier that runs a sweep when it is fitted.

    Parameters
    ----------
    time_budget, max_trials, metric, families, space, folds, workers, out, quiet
        As for `automl.sweep`.
    random_state : int, default 0
        The sweep's `seed`.
    options : dict, optional
        Any other options of `automl.sweep`.

    Attributes
    ----------
    model_, leaderboard_, guardrails_
        The model, which can be saved and served, and the sweep's ranking and findings.

    Examples
    --------
    >>> automl.AutoMLClassifier(time_budget=30).fit(X, y).predict_proba(X)
    """

    _task = "classification"

    def _target(self, y: np.ndarray) -> np.ndarray:
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        # A sweep reads "?" as missing, and "Yes" and "yes" as one class. Here they are all classes.
        columns = []
        with suppress(DataError):
            options = ColumnOptions.of({"target": "target", "task": self._task})
            target = Target.infer(pd.DataFrame({"target": y}), options)
            columns = [target.code(canonical(label) or "") for label in self.classes_.tolist()]
        in_order = range(len(self.classes_))
        distinct = set(columns) == set(in_order)
        self._columns = np.array(columns if distinct else in_order, int)
        return y if distinct else codes

    def predict_proba(self, X: Any) -> np.ndarray:
        table = self._table(X)
        return self.model_.predict_proba(table)[:, self._columns]

    def predict(self, X: Any) -> np.ndarray:
        table = self._table(X)
        model: Any = self.model_
        codes = pd.Index(model.classes_).get_indexer(model.predict(table))
        return self.classes_[np.argsort(self._columns)[codes]]


class AutoMLRegressor(RegressorMixin, _Sweeper):
    """A scikit-learn regressor that runs a sweep when it is fitted.

    Parameters
    ----------
    time_budget, max_trials, metric, families, space, folds, workers, random_state, out, options
        As for `AutoMLClassifier`, whose attributes it has too.

    Examples
    --------
    >>> automl.AutoMLRegressor(time_budget=30, metric="mae").fit(X, y).predict(X)
    """

    _task = "regression"

    def _target(self, y: np.ndarray) -> np.ndarray:
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")

    def predict(self, X: Any) -> np.ndarray:
        table = self._table(X)
        return self.model_.predict(table)
