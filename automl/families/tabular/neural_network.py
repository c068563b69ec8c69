"""A multilayer perceptron in NumPy."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Literal

import numpy as np

from automl.compiled.layers import Dense, tiled, untiled
from automl.families import Family, Params, Predictor, Shape, Stage, TrialConfig, softmax
from automl.families.tabular import Fold
from automl.families.tabular.embeddings import EmbeddingLayer
from automl.families.tabular.soap import SOAP
from automl.features.design import Design
from automl.features.matrix import Features
from automl.storage.archive import Component

MAX_INPUT_CELLS = 2**26
MAX_EPOCHS = 400
MAX_STAGE_OPERATIONS = 1.5e10
WARM_UP_STEPS = 20
MAX_LOG_OUTPUT = 12.0

Loss = Literal["squared", "absolute", "tweedie", "log"]


@dataclass
class Network(Component):
    """Dense layers with SiLU between them. Each matrix has the bias as its last row."""

    layers: list[np.ndarray]

    @cached_property
    def dense(self) -> Dense:
        return Dense(self.layers)

    def forward(self, x: np.ndarray) -> np.ndarray:
        """Raw outputs, in float32."""
        return untiled(self.dense(tiled(x)), len(x))


def _sigmoid(x: np.ndarray) -> np.ndarray:
    # tanh is vectorised in NumPy and cannot overflow.
    gate = np.tanh(0.5 * x)
    gate += 1
    gate *= 0.5
    return gate


def batch_size(rows: int) -> int:
    return int(np.clip(rows // 12, 32, 256 if rows < 50_000 else 512))


def train_network(
    x: np.ndarray,
    y: np.ndarray,
    *,
    loss: Loss,
    weights: np.ndarray | None,
    params: Params,
    seed: int,
    embedding: EmbeddingLayer | None = None,
) -> Iterator[Network]:
    """Yield the running average of the weights after each stage of training.

    The outputs of `embedding` follow `x` as inputs, and it is trained along.
    """
    random = np.random.default_rng(seed)
    width = x.shape[1] + (embedding.width if embedding else 0)
    sizes = [width, *[params["width"]] * params["depth"], y.shape[1]]
    layers = [_initial_layer(random, inputs, outputs) for inputs, outputs in pairwise(sizes)]
    layers[-1] *= 0.1
    optimisers = [SOAP(layer, params.get("rotate", True)) for layer in layers]
    averaged = optimisers + (embedding.optimisers if embedding else [])
    if weights is not None:
        weights = (weights / weights.mean()).astype(np.float32).reshape(len(x), -1)

    batch = min(batch_size(len(x)), len(x))
    operations = 10 * batch * sum(layer.size for layer in layers)
    longest_stage = max(4, int(MAX_STAGE_OPERATIONS / operations))
    shortest_stage = min(WARM_UP_STEPS, max(4, len(x) // batch))
    sparsity, input_dropout = params.get("sparsity", 0), params.get("input_dropout", 0)
    step, stage_end = 0, min(shortest_stage, longest_stage)
    for _ in range(MAX_EPOCHS):
        order = random.permutation(len(x))
        for start in range(0, len(x) - batch + 1, batch):
            rows = order[start : start + batch]
            step += 1
            row_weights = None if weights is None else weights[rows]
            inputs = np.hstack([x[rows], embedding.forward(rows)]) if embedding else x[rows]
            if input_dropout:
                inputs *= (kept := _dropout_mask(random, inputs.shape, input_dropout))
            gradients, error = _gradients(
                layers, inputs, y[rows], row_weights, loss, params["dropout"], random
            )
            rate = params["learning_rate"] * min(1, step / WARM_UP_STEPS)
            if embedding:
                error = error @ layers[0][x.shape[1] : -1].T
                error = error * kept[:, x.shape[1] :] if input_dropout else error
                embedding.step(error, rate, params["weight_decay"])
            for optimiser, gradient in zip(optimisers, gradients, strict=True):
                optimiser.step(gradient, rate, params["weight_decay"])
            if sparsity:
                _shrink_inputs(layers[0][:-1], rate * sparsity)
            for optimiser in averaged:
                optimiser.follow_average()
            if step == stage_end:
                yield Network([optimiser.average.copy() for optimiser in optimisers])
                stage_end += min(max(shortest_stage, step // 6), longest_stage)


def _initial_layer(random: np.random.Generator, inputs: int, outputs: int) -> np.ndarray:
    layer = random.standard_normal((inputs + 1, outputs), dtype=np.float32)
    return layer / np.float32(np.sqrt(inputs + 1))


def _shrink_inputs(weights: np.ndarray, amount: float) -> None:
    """A step of the group lasso: all weights of an input that does not help fall to zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", weights, weights))
    weights *= (1 - amount / np.maximum(lengths, amount))[:, None]


def _dropout_mask(random: np.random.Generator, shape: tuple[int, ...], share: float) -> np.ndarray:
    size, cut = shape[0] * shape[1], round(256 * share)
    noise = random.bit_generator.random_raw(size // 8 + 1).view(np.uint8)
    kept = (noise[:size].reshape(shape) >= cut).astype(np.float32)
    kept *= 256 / (256 - cut)
    return kept


def _gradients(
    layers: list[np.ndarray],
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None,
    loss: Loss,
    dropout: float,
    random: np.random.Generator,
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each layer's gradient, and that of the first layer's outputs."""
    inputs, slopes = [x], []
    for layer in layers[:-1]:
        active = inputs[-1] @ layer[:-1]
        active += layer[-1]
        gate = _sigmoid(active)
        active *= gate
        slope = 1 - gate
        slope *= active
        slope += gate
        if dropout:
            kept = _dropout_mask(random, active.shape, dropout)
            active *= kept
            slope *= kept
        inputs.append(active)
        slopes.append(slope)

    outputs = inputs[-1] @ layers[-1][:-1] + layers[-1][-1]
    error = (softmax(outputs) if loss == "log" else outputs) - y
    if loss == "absolute":
        error = np.sign(error)
    elif loss == "tweedie":  # with a power of 1.5
        root = np.exp(outputs.clip(-MAX_LOG_OUTPUT, MAX_LOG_OUTPUT) / 2)
        error = root - y / root
    if weights is not None:
        error *= weights
    error /= len(x)
    # Denormal numbers, from saturated outputs, would slow every later product a hundredfold.
    error[np.abs(error) < 1e-12] = 0

    gradients = []
    for layer, below in zip(reversed(layers), reversed(inputs), strict=True):
        gradient = np.empty_like(layer)
        np.matmul(below.T, error, out=gradient[:-1])
        error.sum(axis=0, out=gradient[-1])
        gradients.append(gradient)
        if slopes:
            error = error @ layer[:-1].T
            error *= slopes.pop()
    return gradients[::-1], error


@dataclass
class NeuralNetwork(Predictor):
    design: Design
    network: Network
    offset: float
    scale: float
    max_log: float | None = None  # if set, the network gives a logarithm, of this size at most

    @property
    def nanoseconds(self) -> float:
        layers = self.network.layers
        return self.design.nanoseconds + sum(0.01 * each.size + 0.2 * len(each) for each in layers)

    def predict(self, inputs: Features) -> np.ndarray:
        return self.from_scores(self.design.score(self.network.dense, inputs, np.float32))

    def from_scores(self, scores: np.ndarray) -> np.ndarray:
        if self.max_log is not None:
            scores = np.exp(scores.clip(-self.max_log, self.max_log))
        return softmax(scores) if scores.shape[1] > 1 else self.offset + self.scale * scores


def fit(fold: Fold, params: Params) -> Iterator[Stage]:
    design = Design.fit(fold.x, ramps=params["ramps"])
    loss: Loss = "log" if fold.classes else params["objective"]
    (offset, scale), max_log = fold.target_scale(), None
    if loss == "tweedie":
        offset, scale, max_log = 0.0, offset or 1.0, MAX_LOG_OUTPUT
    rows = slice(None, None, len(fold.x) * design.width // MAX_INPUT_CELLS + 1)
    x = design.apply(fold.x.values[rows], np.float32)
    embedding = EmbeddingLayer.of(design, x, fold.x.take(rows), params, fold.seed)
    valid = design.tiles(fold.valid.values, np.float32)
    for network in train_network(
        x,
        ((fold.targets()[rows] - offset) / scale).astype(np.float32),
        loss=loss,
        weights=None if fold.weights is None else fold.weights[rows],
        params=params,
        seed=fold.seed,
        embedding=embedding,
    ):
        if embedding:
            design = replace(design, embeddings=embedding.averaged())
            valid = design.tiles(fold.valid.values, np.float32)
        freeze = partial(NeuralNetwork, design, network, offset, scale, max_log)
        scores = untiled(Dense(network.layers)(valid), len(fold.valid)).astype(np.float64, "C")
        yield Stage(freeze().from_scores(scores), freeze)


def seconds(shape: Shape, config: TrialConfig) -> float:
    params, width = config.model, config.model["width"]
    columns = config.columns(shape) + config.features.all_crosses / 2
    per_column = 2 + params["ramps"] / 2 + params.get("embedding_size", 0)
    weights = (columns * per_column + (params["depth"] - 1) * width) * width
    steps = 150 + 5 * shape.rows**0.5
    return steps * (1.5e-4 + weights * (batch_size(shape.rows) + 1.5 * width) * 1e-10)


NEURAL_NETWORK_FAMILY = Family(fit, seconds, patience=3, stoppable=True, extrapolation="curved")
