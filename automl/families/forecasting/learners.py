"""The learners of global models: ridge regression, LightGBM and a neural network."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from automl.families import Params
from automl.families.forecasting import PanelShape, Training
from automl.families.forecasting.global_model import (
    Examples,
    Learner,
    StandardScaler,
    global_family,
)
from automl.families.tabular.lightgbm import Booster, boost
from automl.families.tabular.neural_network import Network, batch_size, train_network

PASSES = 4


@dataclass
class Ridge(Learner):
    standardise: StandardScaler
    coefficients: np.ndarray  # the intercepts are the last row

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self.standardise(x) @ self.coefficients[:-1] + self.coefficients[-1]


def _learn_linear(
    examples: Examples, valid: np.ndarray, data: Training, params: Params
) -> Iterator[tuple[np.ndarray, Callable[[], Learner]]]:
    standardise = StandardScaler.fit(examples.x)
    x = np.pad(standardise(examples.x), ((0, 0), (0, 1)), constant_values=1)
    known = examples.weights > 0
    y, weights = examples.y, examples.weights.mean(axis=1)
    penalty = params["penalty"] * np.diag(np.append(np.ones(x.shape[1] - 1), 1e-6))
    for _ in range(PASSES):
        roots = np.sqrt(weights / weights.mean())[:, None]
        weighted = x * roots
        gram = weighted.T @ weighted + penalty
        coefficients = np.linalg.solve(gram, weighted.T @ (y * roots)).astype(np.float32)
        # All outputs share one solve, so an unknown target takes its fitted value.
        fitted = x @ coefficients
        y = np.where(known, examples.y, fitted)
        if not data.squared:
            errors = np.abs(y - fitted).sum(axis=1) / np.maximum(known.sum(axis=1), 1)
            weights = examples.weights.mean(axis=1) / (errors + 0.2 * errors.mean() + 1e-12)
    ridge = Ridge(standardise, coefficients)
    yield ridge.outputs(valid), lambda: ridge


def _linear_seconds(rows: float, columns: float, shape: PanelShape, params: Params) -> float:
    return PASSES * (rows * columns * (3e-9 + 2e-11 * columns) + 5e-11 * columns**3)


LINEAR_FAMILY = replace(
    global_family(_learn_linear, True, _linear_seconds), stoppable=False
)  # it has a single stage


# In mean absolute targets. Huber's loss does as well as the absolute one, in half the time.
HUBER_BEND = 0.5
_ROWS_WORTH_THREADS = 256


@dataclass
class Trees(Learner):
    booster: Booster
    scale: float

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self.scale * self.booster.raw(x, threads=int(len(x) < _ROWS_WORTH_THREADS))


def _learn_lightgbm(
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


def _lightgbm_seconds(rows: float, columns: float, shape: PanelShape, params: Params) -> float:
    used, leaves = columns * params["feature_fraction"], min(params["num_leaves"], rows / 20)
    per_round = rows * (3e-8 + 1.2e-9 * used) + leaves * used * 5e-7
    return 2e-8 * rows * columns + params["rounds"] * (
        per_round + 3e-8 * shape.cutoffs * shape.outputs
    )


LIGHTGBM_FAMILY = global_family(_learn_lightgbm, False, _lightgbm_seconds)


@dataclass
class Perceptron(Learner):
    standardise: StandardScaler
    network: Network
    scale: float

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self.scale * self.network.forward(self.standardise(x))


def _learn_neural_network(
    examples: Examples, valid: np.ndarray, data: Training, params: Params
) -> Iterator[tuple[np.ndarray, Callable[[], Learner]]]:
    standardise = StandardScaler.fit(examples.x)
    scale = float(np.average(np.abs(examples.y), weights=examples.weights)) or 1.0
    valid = standardise(valid)
    networks = train_network(
        standardise(examples.x),
        examples.y / scale,
        loss="squared" if data.squared else "absolute",
        weights=examples.weights,
        params=params,
        seed=data.seed,
    )
    for network in islice(networks, params["stages"]):
        blocks = np.array_split(valid, len(valid) // 2000 + 1)
        outputs = np.vstack([network.forward(block) for block in blocks])
        yield scale * outputs, partial(Perceptron, standardise, network, scale)


def _neural_network_seconds(
    rows: float, columns: float, shape: PanelShape, params: Params
) -> float:
    width, whole = params["width"], params["layout"] == "window"
    weights = (columns + (params["depth"] - 1) * width + whole * shape.outputs) * width
    steps = 20 * min(params["stages"], 6) * (7 / 6) ** max(params["stages"] - 6, 0)
    checks = params["stages"] * shape.cutoffs * (1 if whole else shape.outputs)
    return steps * (2e-4 + weights * (batch_size(int(rows)) + 1.5 * width) * 1e-10) + (
        checks * weights * 4e-11
    )


NEURAL_NETWORK_FAMILY = global_family(_learn_neural_network, True, _neural_network_seconds)
