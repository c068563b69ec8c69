"""A neural network on scaled, one-hot inputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from automl.data.features import Features
from automl.families.base import Family, Params, Predictor, Shape, Stage
from automl.families.design import Design, in_blocks
from automl.families.fold import Fold
from automl.families.links import softmax
from automl.families.network import Network, batch_size, train_network

MAX_INPUT_CELLS = 2**26


@dataclass
class NeuralNetwork(Predictor):
    design: Design
    network: Network
    offset: float
    scale: float

    def predict(self, inputs: Features) -> np.ndarray:
        def predict_block(values: np.ndarray) -> np.ndarray:
            return self.from_design(self.design.apply(values))

        return in_blocks(predict_block, inputs.values, 8 * max(self.network.layers[0].shape))

    def from_design(self, x: np.ndarray) -> np.ndarray:
        scores = self.network.forward(x).astype(np.float64, copy=False)
        return softmax(scores) if scores.shape[1] > 1 else self.offset + self.scale * scores


def fit(fold: Fold, params: Params) -> Iterator[Stage]:
    design = Design.fit(fold.x, ramps=params["ramps"])
    offset, scale = (0.0, 1.0) if fold.classes else fold.target_scale()
    rows = slice(None, None, len(fold.x) * design.width // MAX_INPUT_CELLS + 1)
    valid = design.apply(fold.valid.values, np.float32)
    for network in train_network(
        design.apply(fold.x.values[rows], np.float32),
        ((fold.targets()[rows] - offset) / scale).astype(np.float32),
        loss="log" if fold.classes else params["objective"],
        weights=None if fold.weights is None else fold.weights[rows],
        params=params,
        seed=fold.seed,
    ):
        freeze = partial(NeuralNetwork, design, network, offset, scale)
        yield Stage(in_blocks(freeze().from_design, valid, 8 * params["width"]), freeze)


def seconds(shape: Shape, params: Params) -> float:
    width = params["width"]
    columns = min(shape.columns, params.get("top_columns") or shape.columns)
    columns += params.get("crosses", 0) / 2
    weights = (columns * (2 + params["ramps"] / 2) + (params["depth"] - 1) * width) * width
    steps = 150 + 5 * shape.rows**0.5
    return steps * (1.5e-4 + weights * (batch_size(shape.rows) + 1.5 * width) * 1e-10)


FAMILY = Family(fit, seconds, patience=3, stoppable=True)
