"""Gradient-boosted trees from XGBoost."""

from collections.abc import Iterator
from functools import partial

from automl.families import Params, Predictor, Stage
from automl.families.tabular import Fold, boosting
from automl.families.tabular.tree_model import TreeModel
from automl.trees.readers import from_xgboost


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
        return TreeModel(from_xgboost(booster[:rounds]), boosting.link(fold.classes), offset, scale)

    done = 0
    for rounds in boosting.stage_rounds(fold.x.values.size, params["learning_rate"]):
        for iteration in range(done, done + rounds):
            booster.update(train, iteration)
        done += rounds
        predictions = boosting.outputs(booster.predict(valid), fold.classes, offset, scale)
        yield Stage(predictions, partial(freeze, done))


XGBOOST_FAMILY = boosting.family(fit, needs=("boosters", "xgboost"))
