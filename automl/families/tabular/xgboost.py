"""Gradient-boosted trees from XGBoost."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from automl.families import Params, Predictor, Stage
from automl.families.tabular import Fold, boosting
from automl.features.matrix import Features


@dataclass
class XGBoost(boosting.NativeModel):
    """A model in XGBoost's own binary JSON."""

    @cached_property
    def native(self) -> Any:
        import xgboost

        return xgboost.Booster(model_file=bytearray(self.content))

    def predict(self, inputs: Features) -> np.ndarray:
        scores = self.native.inplace_predict(inputs.values)
        return boosting.outputs(scores, self.classes, self.offset, self.scale)


def fit(fold: Fold, params: Params) -> Iterator[Stage]:
    import xgboost

    native = {"objective": "binary:logistic" if fold.classes else "reg:squarederror"}
    if fold.classes > 2:
        native = {"objective": "multi:softprob", "num_class": str(fold.classes)}
    names = ("learning_rate", "max_depth", "min_child_weight", "colsample_bynode", "subsample")
    settings = native | {name: params[name] for name in (*names, "reg_lambda")}
    settings |= {"nthread": fold.threads, "seed": fold.seed, "verbosity": 0}
    y, offset, scale = boosting.standard_target(fold, "squared")
    train = xgboost.QuantileDMatrix(fold.x.values, y, weight=fold.weights, nthread=fold.threads)
    valid = xgboost.DMatrix(fold.valid.values, nthread=fold.threads)
    booster = xgboost.Booster(settings, cache=[train, valid])

    def freeze(rounds: int) -> Predictor:
        return XGBoost(bytes(booster[:rounds].save_raw("ubj")), fold.classes, offset, scale)

    done = 0
    for rounds in boosting.stage_rounds(fold.x.values.size, params["learning_rate"]):
        for iteration in range(done, done + rounds):
            booster.update(train, iteration)
        done += rounds
        predictions = boosting.outputs(booster.predict(valid), fold.classes, offset, scale)
        yield Stage(predictions, partial(freeze, done))


XGBOOST_FAMILY = boosting.family(fit, needs=("boosters", "xgboost"))
