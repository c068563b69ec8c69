import copy

import numpy as np
import pytest

from automl.model.base import Node, compute
from automl.model.ensemble import Ensemble
from automl.settings import PredictOptions
from automl.timeseries.grid import build_panel, history_ends
from tests import customers as tables


def averaged(model, inputs):
    return sum(
        member.weight * np.mean([each.predict(inputs) for each in member.predictors], axis=0)
        for member in model.ensemble.members
    )


def with_mean_rule(model):
    model = copy.copy(model)
    model.ensemble = Ensemble("mean", model.ensemble.members)
    return model


def test_a_shared_node_runs_once_and_a_given_or_unneeded_one_never():
    calls = []
    graph = {
        "given": Node(lambda: 1 / 0, ()),
        "shared": Node(lambda x: calls.append(x) or 2 * x, ("given",)),
        "left": Node(lambda x: x + 1, ("shared",)),
        "unneeded": Node(lambda x: 1 / 0, ("shared",)),
        "both": Node(lambda x, y: x - y, ("left", "shared")),
    }
    assert compute(graph, "both", {"given": 5}) == 1
    assert calls == [5]


@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [
        ("multiclass", ["encoder", "features", "scores"], ["calibrator"]),
        ("regression", ["encoder", "features", "scores"], ["intervals"]),
        ("clustering", ["encoder", "features"], []),
        ("forecasting", ["encoder", "ends", "features"], ["forecasts", "intervals"]),
    ],
)
def test_the_graph_lists_each_node_after_its_inputs(runs, kind, before, after):
    model = runs(kind).model
    members = [f"member_{index}" for index in range(len(model.ensemble.members))]
    assert list(model.graph) == [*before, *members, "combiner", *after]
    assert model.graph["combiner"].inputs == tuple(members)
    known = {"rows", "options", "level"}
    for name, node in model.graph.items():
        assert set(node.inputs) <= known
        known.add(name)


def test_a_classifier_encodes_averages_and_calibrates(runs):
    model, rows = with_mean_rule(runs("multiclass").model), tables.labelled("multiclass", 300, 1)
    model.inverse_temperature = 2.0
    squared = averaged(model, model.encoder.encode(rows)) ** 2
    expected = squared / squared.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.predict_proba(rows), expected, atol=1e-6)
    values = {"rows": rows, "options": PredictOptions()}
    np.testing.assert_allclose(compute(model.graph, "calibrator", values), expected, atol=1e-6)


def test_a_regressor_puts_intervals_around_the_average(runs):
    model, rows = with_mean_rule(runs("regression").model), tables.labelled("regression", 50, 1)
    mean = averaged(model, model.encoder.encode(rows))[:, 0]
    found = model.predict_table(rows, level=90)[["prediction", "lower", "upper"]]
    np.testing.assert_allclose(found.T, [mean, *model.intervals.around(mean, 90)], atol=1e-3)


def test_a_clusterer_scales_before_it_assigns(runs):
    model, rows = runs("clustering").model, tables.customers()[0]
    points = model.design.apply(model.encoder.encode(rows).values, np.float32)
    np.testing.assert_array_equal(model.predict(rows), averaged(model, points)[:, 0])


def test_a_forecaster_averages_from_the_end_of_its_history(runs):
    model = with_mean_rule(runs("forecasting").model)
    future = model.future().assign(offer=1)
    history = model.history.continued_by(model.layout.read(future, PredictOptions(), ["offer"]))
    cutoffs = build_panel(history, model.layout, history_ends(history, model.layout)).latest()
    mean = averaged(model, cutoffs).reshape(len(cutoffs), -1)
    expected = [each.ravel() for each in (mean, *model.intervals.around(cutoffs, mean, 90))]
    found = model.predict(future, level=90)[["prediction", "lower", "upper"]]
    np.testing.assert_allclose(found.T, expected, rtol=1e-5)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_no_rows_have_no_contributions(runs, kind):
    model = runs(kind).model
    found = model.explain(tables.labelled(kind).head(0))
    assert found.shape == (0, len(model.encoder.schema.names) + 1)
