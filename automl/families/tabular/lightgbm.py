"""Gradient-boosted trees from LightGBM."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from automl.families import Params, Predictor, Shape, Stage, TrialConfig
from automl.families.tabular import Fold, boosting
from automl.families.tabular.tree_model import Link, TreeModel
from automl.trees.readers import from_lightgbm, lightgbm_objective

if TYPE_CHECKING:
    import lightgbm


QUIET_AND_REPEATABLE: dict[str, Any] = {"verbose": -1, "metric": "None", "deterministic": True}
_OBJECTIVES = {"squared": "l2", "absolute": "l1", "poisson": "poisson", "tweedie": "tweedie"}
_LINKS: dict[str, Link] = {
    "binary": "logistic",
    "multiclass": "softmax",
    "poisson": "exp",
    "tweedie": "exp",
}
_PORTFOLIO_ROWS = 20_000  # the table size that the portfolio's `num_leaves` suit
_USUAL_LEAVES = 31
_MANY_LEVELS = 64
_BINS_OF_CROSSES = 47  # they are many, and time goes with the number of bins


def read_booster(text: bytes, offset: float = 0.0, scale: float = 1.0) -> TreeModel:
    """The model in a booster's text form."""
    link = _LINKS.get(lightgbm_objective(text), "identity")
    return TreeModel(from_lightgbm(text), link, offset, scale)


def boost(
    native_params: dict[str, Any],
    dataset: lightgbm.Dataset,
    valid: np.ndarray,
    offset: float,
    scale: float,
    max_rounds: float = np.inf,
) -> Iterator[Stage]:
    """Train in stages, whose models predict `offset + scale * booster`.

    The stages' predictions for `valid` are the booster's, which it updates with each tree.
    """
    import lightgbm

    # Left to choose between row-wise and column-wise histograms, LightGBM times both.
    layout: dict[str, Any] = {} if "force_col_wise" in native_params else {"force_row_wise": True}
    native_params = QUIET_AND_REPEATABLE | layout | native_params
    # LightGBM splits text at spaces, so a stored value could add parameters that name files.
    if "=" in repr(list(native_params.values())):
        raise ValueError("a parameter holds text that is not a value")
    dataset.params = (dataset.params or {}) | native_params
    booster = lightgbm.Booster(native_params, dataset)
    if len(valid):
        booster.add_valid(
            dataset.create_valid(valid, np.zeros(len(valid)), params=native_params), ""
        )
    predictions = np.empty(0)

    def keep_predictions(scores: np.ndarray, _: object) -> list[Any]:
        nonlocal predictions
        predictions = scores.copy()
        return []

    def freeze(rounds: int) -> Predictor:
        return read_booster(booster.model_to_string(num_iteration=rounds).encode(), offset, scale)

    cells = dataset.num_data() * dataset.num_feature() * booster.num_model_per_iteration()
    for rounds in boosting.stage_rounds(cells, native_params.get("learning_rate", 0.1)):
        no_split = [booster.update() for _ in range(rounds)]
        booster.eval_valid(keep_predictions)
        yield Stage(predictions, partial(freeze, booster.current_iteration()))
        if all(no_split) or booster.current_iteration() >= max_rounds:
            return


def _task_params(fold: Fold, objective: str) -> dict[str, Any]:
    common = {"num_threads": fold.threads, "seed": fold.seed}
    if fold.classes > 2:
        return common | {"objective": "multiclass", "num_class": fold.classes}
    return common | {"objective": "binary" if fold.classes else _OBJECTIVES[objective]}


def _split_as_categories(fold: Fold) -> list[int]:
    """Sets of many levels fit noise easily, so a trial that has their mean targets does without."""
    max_levels = _MANY_LEVELS if fold.feature_params.target_encoding else np.inf
    return np.flatnonzero((fold.x.levels > 2) & (fold.x.levels <= max_levels)).tolist()


def fit(fold: Fold, params: Params) -> Iterator[Stage]:
    import lightgbm

    rows, columns = fold.x.values.shape
    objective = params.get("objective", "squared")
    column_sampling = "feature_fraction_bynode" if columns < 40 else "feature_fraction"
    native = _task_params(fold, objective) | {
        "learning_rate": params["learning_rate"],
        "num_leaves": params["num_leaves"],
        "min_data_in_leaf": max(1, min(params["min_data_in_leaf"], rows // 16)),
        column_sampling: params["feature_fraction"],
        "bagging_fraction": params["bagging_fraction"],
        "bagging_freq": int(rows >= 20),
        "extra_trees": params["extra_trees"],
        "lambda_l2": params["lambda_l2"],
        "lambda_l1": params.get("lambda_l1", 0.0),
        "max_bin": params["max_bin"],
        "min_data_in_bin": 1 if rows < 2000 else 3,
        "min_data_per_group": min(100, max(5, rows // 100)),
        "max_cat_to_onehot": 8,
        "bin_construct_sample_cnt": 50_000,
    }
    if (arithmetic := fold.x.in_group("arithmetic")).any():
        coarse = min(params["max_bin"], _BINS_OF_CROSSES)
        native["max_bin_by_feature"] = np.where(arithmetic, coarse, params["max_bin"]).tolist()
    if fold.monotone is not None:
        native["monotone_constraints"] = np.pad(fold.monotone, (0, columns))[:columns].tolist()
    y, offset, scale = boosting.standard_target(fold, objective)
    categories = _split_as_categories(fold) if params["category_splits"] else []
    dataset = lightgbm.Dataset(
        fold.x.values, y, weight=fold.weights, categorical_feature=categories
    )
    for stage in boost(native, dataset, fold.valid.values, offset, scale):
        yield Stage(boosting.outputs(stage.predictions, fold.classes, offset, scale), stage.freeze)


def scale_to_data(shape: Shape, params: Params) -> Params:
    growth = max(1, shape.rows / _PORTFOLIO_ROWS) ** 0.5
    return {**params, "num_leaves": min(round(params["num_leaves"] * growth), 255)}


def scale_to_budget(shape: Shape, params: Params, speed_up: float) -> Params:
    """A sample gets the smaller trees that suit it."""
    faster = boosting.scale_to_budget(shape, params, speed_up)
    leaves = params["num_leaves"]
    suited = round(leaves * (TrialConfig.parse(faster).rows(shape) / shape.rows) ** 0.5)
    return {**faster, "num_leaves": max(suited, min(leaves, _USUAL_LEAVES))}


LIGHTGBM_FAMILY = boosting.family(
    fit, scale_to_budget=scale_to_budget, scale_to_data=scale_to_data, monotone=True
)
