"""Writes a model as an ONNX graph, and checks that the graph predicts the same."""

import functools
import json
import operator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd

from automl.deploy.onnx import members
from automl.deploy.onnx.graph import (
    CONVERTIBLE_TYPES,
    Feed,
    Graph,
    Tensor,
    encode_columns,
    feed_of,
    with_awkward_rows,
)
from automl.errors import SettingsError, StorageError, listing
from automl.files import atomic_path
from automl.model.base import Model
from automl.model.ensemble import Ensemble
from automl.model.supervised import Classifier, Regressor
from automl.model.tabular import TabularModel
from automl.schema.cells import subsample
from automl.settings import PredictOptions

TOLERANCE = 1e-4
_OUTPUTS = ("prediction", "probabilities")
_CHECKED_ROWS = 2000
_MAX_BYTES = 2**31 - 1


def check_convertible(model: Model) -> TabularModel:
    """Refuse a model whose task or columns have no ONNX form, whatever its members are."""
    others = "--format automl or mlflow"
    if not isinstance(model, Classifier | Regressor):
        raise SettingsError(f"A {model.metadata.task} model has no ONNX form. Use {others}.")
    schema = model.encoder.schema
    if odd := [column for column in schema.columns if column.type not in CONVERTIBLE_TYPES]:
        named = ", ".join(f"{column.name!r} ({column.type})" for column in odd)
        raise SettingsError(
            f"ONNX takes numbers, booleans and categories, and every member reads {named}.\n"
            f"Sweep again with --drop {','.join(column.name for column in odd)}, or use {others}."
        )
    if taken := [name for name in schema.names if name in _OUTPUTS]:
        raise SettingsError(
            f"The column {listing(taken)} has the name of an ONNX output. "
            "Rename it and sweep again."
        )
    return model


def write_onnx(model: TabularModel, out: Path, rows: pd.DataFrame | None, options: Any) -> str:
    """Write the graph if it agrees with the model, and say how closely it does."""
    table = model.encoder.examples()[:0] if rows is None else rows
    everything = feed_of(model.encoder, table, options)
    graph = Graph(model.encoder.schema.names)
    x = encode_columns(graph, model.encoder, everything)
    combined = _ensemble(model.ensemble, x, model.self_test().shape[1])
    if isinstance(model, Classifier):
        _classifier(model, combined)
    else:
        graph.output("prediction", combined.take(0), np.float64, ["n"])
    graph.model.metadata_props.add(key="model", value=model.metadata.name)
    try:
        content = graph.model.SerializeToString()
    except Exception:  # each implementation of protobuf has its own error for this
        content = b""
    if not 0 < len(content) <= _MAX_BYTES:
        raise StorageError("The graph is over ONNX's limit of 2 GiB. --refit makes it smaller.")

    sample = subsample(len(table), _CHECKED_ROWS)
    real = {name: cells[sample] for name, cells in everything.items()}
    feed = with_awkward_rows(model.encoder, real)
    difference, checked = _compare(model, content, feed)
    with atomic_path(out) as partial:
        partial.write_bytes(content)
    return (
        f"It agrees with the native model within {difference:.1e} on {len(sample):,} real rows "
        f"and {checked - len(sample):,} made-up ones, with missing and unseen values."
    )


def _total(terms: list[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)


def _ensemble(ensemble: Ensemble, x: Tensor, outputs: int) -> Tensor:
    predictions = [
        _total([members.convert(each, x) for each in member.predictors]) / len(member.predictors)
        for member in ensemble.members
    ]
    count = len(predictions)
    if ensemble.rule == "median":
        ordered = x.graph.join(predictions).then("TopK", np.array([count]), results=2)
        return ordered.take([(count - 1) // 2, count // 2]).sum() / 2
    if ensemble.rule == "geometric":
        predictions = [(each + ensemble.min_probability).then("Log") for each in predictions]
    mean = _total([each * m.weight for each, m in zip(predictions, ensemble.members, strict=True)])
    if ensemble.rule == "mean":
        return mean
    if ensemble.rule == "geometric":
        return mean.softmax()
    picks = [each.then("ArgMax", axis=1).then("Equal", np.arange(outputs)) for each in predictions]
    votes = _total([mean * ensemble.smoothing_votes, *(pick.cast() for pick in picks)])
    return votes / votes.sum()


def _classifier(model: Classifier, shares: Tensor) -> None:
    graph, labels, positive = shares.graph, model.classes_, model.target.positive
    if model.inverse_temperature != 1:
        raised = shares**model.inverse_temperature
        shares = raised / raised.sum()
    if positive is None:
        picked = shares.then("ArgMax", axis=1, keepdims=0)
    else:
        above = shares.take(positive).then("GreaterOrEqual", model.threshold)
        picked = above.then("Where", np.int64(positive), np.int64(1 - positive))
    graph.output("prediction", graph.node("Gather", labels, picked), labels.dtype, ["n"])
    graph.output("probabilities", shares, np.float64, ["n", len(labels)])
    graph.model.metadata_props.add(key="classes", value=json.dumps(model.target.classes))


def _compare(model: TabularModel, content: bytes, feed: Feed) -> tuple[float, int]:
    """The largest difference and the number of rows; an error if any is too large."""
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(content, settings, ["CPUExecutionProvider"])
        results = session.run(None, feed)
    except Exception as error:
        raise StorageError(
            f"onnxruntime {onnxruntime.__version__} cannot run the graph, so nothing was written: "
            f"{' '.join(str(error).split())[:300]}"
        ) from error
    expected = model.outputs(pd.DataFrame({name: cells[:, 0] for name, cells in feed.items()}))
    found = results[-1].reshape(expected.shape)
    differences = np.abs(found - expected)
    # Networks and kernels round in float32, in proportion to the target's spread.
    spread = np.ptp(np.quantile(expected, [0.05, 0.95]))
    wrong = ~(differences <= TOLERANCE * max(1, spread, np.abs(expected).max() / 1e4)).all(axis=1)
    # A row on the very border may fall either way, so the label must fit the graph's own numbers.
    wrong |= results[0] != model.columns(found, PredictOptions.of({}))["prediction"]
    if wrong.any():
        raise StorageError(
            f"The graph differs from the native model on {wrong.sum():,} of {len(wrong):,} rows, "
            f"by up to {differences.max():.2g}, so nothing was written. "
            "Choose another --model, or use --format automl or mlflow."
        )
    return float(differences.max()), len(wrong)
