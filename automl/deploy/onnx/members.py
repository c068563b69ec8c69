"""ONNX converters for the components of a member. Each takes the float32 features."""

from collections.abc import Callable
from typing import Any

import numpy as np

from automl.deploy.onnx import trees
from automl.deploy.onnx.graph import ML, Tensor, finite
from automl.families import Predictor
from automl.families.tabular.baseline import Constant
from automl.families.tabular.kernel_ridge import KernelRidge
from automl.families.tabular.kernels import SupportVectors
from automl.families.tabular.linear import Linear
from automl.families.tabular.naive_bayes import NaiveBayes
from automl.families.tabular.nearest_neighbours import Neighbours
from automl.families.tabular.neural_network import NeuralNetwork
from automl.families.tabular.pipeline import Pipeline
from automl.families.tabular.tree_model import TreeModel
from automl.features.arithmetic import NONE, Crosses
from automl.features.design import Design, Embeddings
from automl.features.group_scores import GroupScores
from automl.features.interactions import Selection, Step
from automl.features.target_encoding import KEYS_PER_COLUMN, GroupMeans, KeyedMeans, ValueMeans
from automl.storage.archive import Component, components_in

_OPERATORS = ("Add", "Sub", "Mul", "Div")  # by their codes in `Crosses.operations`


def convert(component: Component, x: Tensor) -> Tensor:
    return _CONVERTERS[type(component)](component, x)


def converts(predictors: list[Predictor]) -> bool:
    kinds = {type(each) for each in components_in(predictors) if isinstance(each, Predictor | Step)}
    return kinds <= _CONVERTERS.keys()


def _pipeline(pipeline: Pipeline, x: Tensor) -> Tensor:
    for step in pipeline.steps:
        x = convert(step, x)
    outputs = convert(pipeline.predictor, x)
    if pipeline.log_range is None:
        return outputs
    return outputs.clip(*pipeline.log_range).then("Exp") - pipeline.log_shift


def _crosses(crosses: Crosses, x: Tensor) -> Tensor:
    """Formulas with the same two operations are computed together."""
    kinds, own = np.unique(crosses.operations, axis=0, return_inverse=True)
    blocks, own = [], own.ravel()
    for index, (first, second) in enumerate(kinds):
        a, b, c = crosses.operands[own == index].T
        block = x.take(a).then(_OPERATORS[first], x.take(b) * crosses.factors[own == index])
        blocks.append(block if second == NONE else block.then(_OPERATORS[second], x.take(c)))
    in_order = x.graph.join(blocks).take(np.argsort(np.argsort(own, kind="stable")))
    return x.graph.join([x, finite(in_order)])


def _group_scores(scores: GroupScores, x: Tensor) -> Tensor:
    codes, last = x.take(scores.categories), np.diff(scores.starts).astype(np.float32) - 1
    places = codes.replace(codes.missing(), last).cast(np.int64) + scores.starts[:-1]
    means, precisions = (
        x.graph.node("Gather", t, places) for t in (scores.means, scores.precisions)
    )
    return x.graph.join([x, finite((x.take(scores.numbers) - means) * precisions)])


def _group_means(means: GroupMeans, x: Tensor) -> Tensor:
    values = x.take(means.columns)
    codes = ((values.cast() - means.lows) / means.widths).then("Floor").clip(0, means.spans)
    keys = codes.replace(values.missing(), means.spans + 1) @ means.radices + means.offsets
    rows = keys.cast(np.int64).then(
        "LabelEncoder",
        domain=ML,
        # The runtime refuses an empty table, so there is one more key, which no row has.
        keys_int64s=np.append(means.keys.astype(np.int64), -1),
        values_int64s=np.arange(len(means.keys) + 1),
        default_int64=len(means.keys),
    )
    return _with_means(means, x, rows)


def _value_means(means: ValueMeans, x: Tensor) -> Tensor:
    owners, bits = np.divmod(means.keys, KEYS_PER_COLUMN)
    rows = []
    for index, column in enumerate(means.columns):
        cells, own = x.take([column]), np.flatnonzero(owners == index)
        rows.append(
            cells.replace(cells.missing(), np.float32(np.inf)).then(
                "LabelEncoder",
                domain=ML,
                keys_floats=np.append(bits[own].astype(np.uint32).view(np.float32), [-np.inf]),
                values_int64s=np.append(own, len(means.keys)),
                default_int64=len(means.keys),
            )
        )
    return _with_means(means, x, x.graph.join(rows))


def _with_means(means: KeyedMeans, x: Tensor, rows: Tensor) -> Tensor:
    return x.graph.join([x, x.graph.node("Gather", means.table, rows).then("Flatten")])


def _zeros(x: Tensor) -> Tensor:
    """A column of zeros, one for each row."""
    return x.take([0]).missing().cast() * 0


def _design(design: Design, x: Tensor) -> Tensor:
    blocks = []
    if len(design.numbers):
        numbers = x.take(design.numbers)
        scaled = ((numbers.cast() - design.centre) / design.spread).replace(numbers.missing(), 0)
        if design.squash:
            scaled = scaled / (scaled * scaled / design.soft_limit**2 + 1).then("Sqrt")
        blocks.append(scaled)
        if len(design.ramp_sources):
            risen = (scaled.take(design.ramp_sources) - design.ramp_starts) / design.ramp_widths
            blocks.append(risen.clip(0, 1) - 0.5)
    if len(design.gappy):
        blocks.append(x.take(design.gappy).missing().cast())
    if len(design.hot_codes):
        codes = design.hot_codes.astype(np.float32)
        blocks.append(x.take(design.hot_sources).then("Equal", codes).cast())
    if design.embeddings:
        blocks += _embeddings(design.embeddings, x, blocks[:1], design.soft_limit)
    return x.graph.join(blocks)


def _embeddings(learned: Embeddings, x: Tensor, scaled: list[Tensor], limit: float) -> list[Tensor]:
    sources, starts, lasts = learned.by_output()
    table, blocks = np.append(learned.table.T, np.float32(0)), []
    curves = np.arange(len(sources)) < learned.numbers * learned.table.shape[1]

    def entries(places: Tensor, first: np.ndarray) -> Tensor:
        return x.graph.node("Gather", table, places.cast(np.int64) + first).cast()

    if curves.any():
        places = (scaled[0].take(sources[curves]) / limit + 1).clip(0, 2) * (lasts[curves] / 2)
        low, high = entries(places, starts[curves]), entries(places, starts[curves] + 1)
        blocks.append(low + (high - low) * (places - places.then("Floor")))
    if not curves.all():
        codes, last = x.take(sources[~curves]), lasts[~curves].astype(np.float32)
        places = codes.replace(codes.missing(), last).then("Min", last)
        blocks.append(entries(places, starts[~curves]))
    return blocks


def _times(x: Tensor, matrix: np.ndarray) -> Tensor:
    """A float32 matrix stays so in the file."""
    return x @ x.graph.node("Identity", matrix).cast()


def _scores(scores: Tensor, bias: np.ndarray) -> Tensor:
    scores = scores + bias.astype(float)
    return scores.softmax() if len(bias) > 1 else scores


def _linear(linear: Linear, x: Tensor) -> Tensor:
    return _scores(_times(_design(linear.design, x), linear.weights), linear.bias)


def _naive_bayes(bayes: NaiveBayes, x: Tensor) -> Tensor:
    x = _design(bayes.design, x)
    return _scores(_times(x * x, bayes.squares) + _times(x, bayes.weights), bayes.bias)


def _neural_network(model: NeuralNetwork, x: Tensor) -> Tensor:
    x = _design(model.design, x)
    *hidden, last = model.network.layers
    for layer in hidden:
        half = (_times(x, layer[:-1]) + layer[-1].astype(float)) * 0.5
        x = half * (half.then("Tanh") + 1)
    outputs = _scores(_times(x, last[:-1]), last[-1])
    if model.max_log is not None:
        outputs = outputs.clip(-model.max_log, model.max_log).then("Exp")
    return outputs if last.shape[1] > 1 else outputs * model.scale + model.offset


def _squared_distances(x: Tensor, others: np.ndarray) -> Tensor:
    lengths = np.square(others, dtype=float).sum(axis=1)
    return (_times(x, -2 * others.T) + (x * x).sum() + lengths).then("Max", 0)


def _support_vectors(machine: SupportVectors, x: Tensor) -> Tensor:
    if not len(machine.vectors):
        return _scores(_zeros(x), machine.bias)
    distances = _squared_distances(_design(machine.design, x), machine.vectors)
    return _scores(_times((distances * -machine.gamma).then("Exp"), machine.weights), machine.bias)


def _kernel_ridge(model: KernelRidge, x: Tensor) -> Tensor:
    points = _times(_design(model.design, x), model.stretch)
    distances = (_squared_distances(points, model.vectors) + 1e-6).then("Sqrt")
    kernel = distances.then("Neg").then("Exp")
    if model.smooth:
        kernel = kernel * (distances + 1)
    return _scores(_times(kernel, model.weights), model.bias)


def _neighbours(model: Neighbours, x: Tensor) -> Tensor:
    distances = _squared_distances(_design(model.design, x), model.rows)
    nearest = distances.then("TopK", np.array([model.count + 1]), largest=0, results=2)
    closeness = (nearest.take([model.count]) + model.tie_margin - distances).then("Max", 0)
    sums = _times(closeness, model.totals)
    means = sums.take(range(len(model.prior))) / sums.take([len(model.prior)])
    share = model.prior_share
    return means * (1 - share) + share * model.prior if len(model.prior) > 1 else means


_CONVERTERS: dict[type, Callable[[Any, Tensor], Tensor]] = {
    Pipeline: _pipeline,
    Selection: lambda selection, x: x.take(selection.columns),
    Crosses: _crosses,
    GroupScores: _group_scores,
    GroupMeans: _group_means,
    ValueMeans: _value_means,
    Constant: lambda constant, x: _zeros(x) + constant.value.astype(float),
    TreeModel: trees.tree_model,
    Linear: _linear,
    NaiveBayes: _naive_bayes,
    NeuralNetwork: _neural_network,
    SupportVectors: _support_vectors,
    KernelRidge: _kernel_ridge,
    Neighbours: _neighbours,
}
