"""The learners of global models: ridge regression, LightGBM and a neural network."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from automl.compiled.layers import Dense, tiled, untiled
from automl.families import Params, Predictor, Stage
from automl.families.forecasting import PanelShape
from automl.families.forecasting.global_model import Examples, StandardScaler, global_family
from automl.families.tabular.lightgbm import boost
from automl.families.tabular.neural_network import Network, batch_size, train_network

PASSES = 4
# In mean absolute targets. Huber's loss does as well as the absolute one, in half the time.
HUBER_BEND = 0.5


@dataclass
class Ridge(Predictor):
    standardise: StandardScaler
    coefficients: np.ndarray  # the intercepts are the last row

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.standardise(x) @ self.coefficients[:-1] + self.coefficients[-1]


def _learn_linear(examples: Examples, params: Params) -> Iterator[Stage]:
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
        if not examples.source.squared:
            errors = np.abs(y - fitted).sum(axis=1) / np.maximum(known.sum(axis=1), 1)
            weights = examples.weights.mean(axis=1) / (errors + 0.2 * errors.mean() + 1e-12)
    ridge = Ridge(standardise, coefficients)
    yield Stage(ridge.predict(examples.valid), lambda: ridge)


def _linear_seconds(rows: float, columns: float, shape: PanelShape, params: Params) -> float:
    return PASSES * (rows * columns * (3e-9 + 2e-11 * columns) + 5e-11 * columns**3)


def _learn_lightgbm(examples: Examples, params: Params) -> Iterator[Stage]:
    import lightgbm

    y, weights = examples.y[:, 0], examples.weights[:, 0]
    scale = float(np.average(np.abs(y), weights=weights)) or 1.0
    native = {
        "objective": "l2" if examples.source.squared else "huber",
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
        "num_threads": examples.source.threads,
        "seed": examples.source.seed,
    }
    dataset = lightgbm.Dataset(examples.x, y / scale, weight=weights)
    for stage in boost(native, dataset, examples.valid, 0.0, scale, params["rounds"]):
        yield Stage(scale * stage.predictions, stage.freeze)


def _lightgbm_seconds(rows: float, columns: float, shape: PanelShape, params: Params) -> float:
    used, leaves = columns * params["feature_fraction"], min(params["num_leaves"], rows / 20)
    per_round = rows * (3e-8 + 1.2e-9 * used) + leaves * used * 5e-7
    per_round += 3e-8 * shape.cutoffs * shape.outputs
    return 2e-8 * rows * columns + params["rounds"] * per_round


@dataclass
class Perceptron(Predictor):
    standardise: StandardScaler
    network: Network
    scale: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.scale * self.network.forward(self.standardise(x))


def _learn_network(examples: Examples, params: Params) -> Iterator[Stage]:
    standardise = StandardScaler.fit(examples.x)
    scale = float(np.average(np.abs(examples.y), weights=examples.weights)) or 1.0
    valid = tiled(standardise(examples.valid))
    networks = train_network(
        standardise(examples.x),
        examples.y / scale,
        loss="squared" if examples.source.squared else "absolute",
        weights=examples.weights,
        params=params,
        seed=examples.source.seed,
    )
    for network in islice(networks, params["stages"]):
        outputs = untiled(Dense(network.layers)(valid), len(examples.valid))
        yield Stage(scale * outputs, partial(Perceptron, standardise, network, scale))


def _network_seconds(rows: float, columns: float, shape: PanelShape, params: Params) -> float:
    width, whole = params["width"], params["layout"] == "window"
    weights = (columns + (params["depth"] - 1) * width + whole * shape.outputs) * width
    steps = 20 * min(params["stages"], 6) * (7 / 6) ** max(params["stages"] - 6, 0)
    checks = params["stages"] * shape.cutoffs * (1 if whole else shape.outputs)
    per_step = 2e-4 + weights * (batch_size(int(rows)) + 1.5 * width) * 1e-10
    return steps * per_step + checks * weights * 4e-11


# Ridge regression has a single stage.
LINEAR_FAMILY = global_family(_learn_linear, _linear_seconds, waves=True, stoppable=False)
LIGHTGBM_FAMILY = global_family(_learn_lightgbm, _lightgbm_seconds, waves=False)
NEURAL_NETWORK_FAMILY = global_family(_learn_network, _network_seconds, waves=True)
