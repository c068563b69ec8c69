"""A neural network over all series, with an output for each step or the step as an input."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from automl.families.base import Params
from automl.families.forecasting.base import PanelShape, Training
from automl.families.forecasting.pooled import Examples, Learner, Standardiser, pooled_family
from automl.families.network import Network, batch_size, train_network


@dataclass
class Perceptron(Learner):
    standardise: Standardiser
    network: Network
    scale: float

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self.scale * self.network.forward(self.standardise(x))


def learn(
    examples: Examples, valid: np.ndarray, data: Training, params: Params
) -> Iterator[tuple[np.ndarray, Callable[[], Learner]]]:
    standardise = Standardiser.fit(examples.x)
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


def _seconds(rows: float, columns: float, shape: PanelShape, params: Params) -> float:
    width, whole = params["width"], params["layout"] == "window"
    weights = (columns + (params["depth"] - 1) * width + whole * shape.outputs) * width
    steps = 20 * min(params["stages"], 6) * (7 / 6) ** max(params["stages"] - 6, 0)
    checks = params["stages"] * shape.origins * (1 if whole else shape.outputs)
    return steps * (2e-4 + weights * (batch_size(int(rows)) + 1.5 * width) * 1e-10) + (
        checks * weights * 4e-11
    )


FAMILY = pooled_family(learn, True, _seconds)
