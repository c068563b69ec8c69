"""Gradient-boosted trees over all series, for each step directly or one step at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from automl.families.base import Params
from automl.families.forecasting.base import PanelShape, Training
from automl.families.forecasting.pooled import Examples, Learner, pooled_family
from automl.families.lightgbm import Booster, boost

# In mean absolute targets. Huber's loss does as well as the absolute one, in half the time.
HUBER_BEND = 0.5
_ROWS_WORTH_THREADS = 256


@dataclass
class Trees(Learner):
    booster: Booster
    scale: float

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self.scale * self.booster.raw(x, threads=int(len(x) < _ROWS_WORTH_THREADS))


def learn(
    examples: Examples, valid: np.ndarray, data: Training, params: Params
) -> Iterator[tuple[np.ndarray, Callable[[], Learner]]]:
    import lightgbm

    y, weights = examples.y[:, 0], examples.weights[:, 0]
    scale = float(np.average(np.abs(y), weights=weights)) or 1.0
    native = {
        "objective": "l2" if data.squared else "huber",
        "alpha": HUBER_BEND,
        "learning_rate": params["learning_rate"],
        "num_leaves": params["num_leaves"],
        "min_data_in_leaf": max(2, min(params["min_data_in_leaf"], len(y) // 30)),
        "feature_fraction": params["feature_fraction"],
        "extra_trees": params["extra_trees"],
        "lambda_l2": 1.0,
        "max_bin": 63,
        "bin_construct_sample_cnt": 20_000,
        "force_col_wise": True,
        "num_threads": data.threads,
        "seed": data.seed,
    }
    dataset = lightgbm.Dataset(examples.x, y / scale, weight=weights)

    def freeze(booster: Callable[[], Booster]) -> Learner:
        return Trees(booster(), scale)

    for live, outputs, booster in boost(native, dataset, valid):
        yield scale * outputs, partial(freeze, booster)
        if live.current_iteration() >= params["rounds"]:
            return


def _seconds(rows: float, columns: float, shape: PanelShape, params: Params) -> float:
    used, leaves = columns * params["feature_fraction"], min(params["num_leaves"], rows / 20)
    per_round = rows * (3e-8 + 1.2e-9 * used) + leaves * used * 5e-7
    return 2e-8 * rows * columns + params["rounds"] * (
        per_round + 3e-8 * shape.origins * shape.outputs
    )


FAMILY = pooled_family(learn, False, _seconds)
