"""Gradient-boosted symmetric trees from CatBoost."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from automl.families import Params, Predictor, Stage, softmax
from automl.families.tabular import Fold, boosting
from automl.features.matrix import Features


@dataclass
class CatBoost(boosting.NativeModel):
    """A model in CatBoost's own binary format."""

    @cached_property
    def native(self) -> Any:
        import catboost

        return catboost.CatBoost().load_model(blob=self.content)

    def predict(self, inputs: Features) -> np.ndarray:
        return _outputs(_scores(self.native, inputs), self.classes, self.offset, self.scale)


def _scores(model: Any, x: Features) -> np.ndarray:
    # CatBoost marks the array that it is given as read-only.
    return (
        model.predict(x.values.view(), "RawFormulaVal", thread_count=1) if len(x) else np.empty(0)
    )


def _outputs(scores: np.ndarray, classes: int, offset: float, scale: float) -> np.ndarray:
    if classes == 2:
        scores = 0.5 + 0.5 * np.tanh(scores / 2)
    elif classes:
        scores = softmax(scores.reshape(-1, classes))
    return boosting.outputs(scores, classes, offset, scale)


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

    def freeze(parts: list[Any]) -> Predictor:
        with tempfile.TemporaryDirectory() as folder:
            catboost.sum_models(parts).save_model(f"{folder}/model")
            return CatBoost(Path(folder, "model").read_bytes(), fold.classes, offset, scale)

    parts: list[Any] = []
    trained = validated = np.zeros(1)
    # Every stage sets the learner up again, so stages are longer than for other boosters.
    for rounds in boosting.stage_rounds(fold.x.values.size, params["learning_rate"] / 4):
        stage = {"iterations": rounds, "random_seed": fold.seed + len(parts)}
        parts.append(catboost.CatBoost(native | stage).fit(pool))
        trained = trained + _scores(parts[-1], x)
        validated = validated + _scores(parts[-1], fold.valid)
        pool.set_baseline(trained)
        yield Stage(_outputs(validated, fold.classes, offset, scale), partial(freeze, list(parts)))


CATBOOST_FAMILY = boosting.family(
    fit,
    seconds=lambda shape, config: 3 * boosting.seconds(shape, config),
    patience=2,
    needs=("boosters", "catboost"),
)
