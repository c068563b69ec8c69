"""Gradient-boosted symmetric trees from CatBoost."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from automl.families import Params, Predictor, Stage
from automl.families.tabular import Fold, boosting
from automl.families.tabular.tree_model import TreeModel, apply_link
from automl.features.matrix import Features
from automl.trees.readers import from_catboost


def _scores(model: Any, x: Features) -> np.ndarray:
    # CatBoost marks the array that it is given as read-only.
    return (
        model.predict(x.values.view(), "RawFormulaVal", thread_count=1) if len(x) else np.empty(0)
    )


def fit(fold: Fold, params: Params) -> Iterator[Stage]:
    """CatBoost cannot pause, so each stage is a model that starts from the sum so far."""
    import catboost

    loss = {0: "RMSE", 2: "Logloss"}.get(fold.classes, "MultiClass")
    native = {name: params[name] for name in ("learning_rate", "depth", "l2_leaf_reg", "rsm")}
    native |= {"loss_function": loss, "thread_count": fold.threads}
    native |= {"logging_level": "Silent", "allow_writing_files": False}
    y, offset, scale = boosting.standard_target(fold, "squared")
    x, weights = fold.x, fold.weights
    if fold.classes and len(absent := np.setdiff1d(np.arange(fold.classes), y)):
        # CatBoost has no output for a class without rows, so each gets one that weighs nothing.
        weights = np.append(np.ones(len(y)) if weights is None else weights, 0 * absent + 1e-6)
        x, y = x.take(np.append(np.arange(len(y)), 0 * absent)), np.append(y, absent)
    pool = catboost.Pool(x.values.view(), y, weight=weights, thread_count=fold.threads)

    link = boosting.link(fold.classes)

    def freeze(parts: list[Any]) -> Predictor:
        return TreeModel(from_catboost(catboost.sum_models(parts)), link, offset, scale)

    parts: list[Any] = []
    trained = validated = np.zeros(1)
    # Every stage sets the learner up again, so stages are longer than for other boosters.
    for rounds in boosting.stage_rounds(fold.x.values.size, params["learning_rate"] / 4):
        stage = {"iterations": rounds, "random_seed": fold.seed + len(parts)}
        parts.append(catboost.CatBoost(native | stage).fit(pool))
        trained = trained + _scores(parts[-1], x)
        validated = validated + _scores(parts[-1], fold.valid)
        pool.set_baseline(trained)
        sums = validated.reshape(-1, fold.classes if link == "softmax" else 1)
        yield Stage(offset + scale * apply_link(link, sums), partial(freeze, list(parts)))


CATBOOST_FAMILY = boosting.family(
    fit,
    seconds=lambda shape, config: 3 * boosting.seconds(shape, config),
    patience=2,
    needs=("boosters", "catboost"),
)
