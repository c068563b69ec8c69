import numpy as np
import pandas as pd
import pytest
from scipy import stats

from automl.features.table_encoder import TableEncoder
from automl.report.diagnostics import linear_section
from automl.schema.columns import Schema


def section_of(table, y):
    encoder = TableEncoder.fit(table, Schema.infer(table))
    return linear_section(encoder, encoder.values(table, None), y, np.arange(len(y)), "")


def figures(block):
    return np.array([[cell.order for cell in row[1:]] for row in block.rows], float)


def squared_error(design, y):
    return np.square(y - design @ np.linalg.lstsq(design, y)[0]).sum()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("unit", [1, 2.0**60])
def test_the_tables_equal_the_textbook_formulas(seed, unit):
    random = np.random.default_rng(seed)
    kind = random.permutation(["a"] * 45 + ["b"] * 25 + ["c"] * 10)
    x, z = random.normal(5, 1, (2, 80)).astype(np.float32).astype(float)
    y = x + (kind == "b") + random.normal(size=80)
    # Neither a repeated column nor a huge unit may change the fit.
    section = section_of(pd.DataFrame({"kind": kind, "x": x, "twice": 2 * x, "z": z * unit}), y)

    design = np.column_stack([np.ones(80), kind == "b", kind == "c", x, z])
    inverse, variance = np.linalg.inv(design.T @ design), squared_error(design, y) / 75
    estimates, errors = inverse @ design.T @ y, np.sqrt(variance * inverse.diagonal())
    t, units = estimates / errors, np.array([1, 1, 1, 1, unit])
    expected = np.column_stack([estimates / units, errors / units, t, 2 * stats.t.sf(abs(t), 75)])
    assert figures(section.blocks[-2]) == pytest.approx(expected, rel=1e-6, abs=0)

    gains, df = -np.diff([squared_error(design[:, :n], y) for n in (1, 3, 4, 5)]), [2, 1, 1]
    f = gains / df / variance
    anova = figures(section.blocks[-1])
    assert anova[:-1] == pytest.approx(np.column_stack([df, gains, f, stats.f.sf(f, df, 75)]))
    assert anova[-1, :2] == pytest.approx([75, 75 * variance])

    # Cook's distance is how far the fitted values move when a row is left out.
    refits = [np.linalg.lstsq(np.delete(design, i, 0), np.delete(y, i))[0] for i in range(80)]
    cook = np.square((refits - estimates) @ design.T).sum(axis=1) / (5 * variance)
    assert f"largest is {cook.max():.3g}, in row {cook.argmax() + 1}." in section.blocks[3].caption


@pytest.mark.filterwarnings("error")
def test_an_exact_fit_still_gives_the_tables():
    x = np.arange(16.0)
    section = section_of(pd.DataFrame({"x": x}), 2 * x + 1)
    assert figures(section.blocks[-2])[:, 0] == pytest.approx([1, 2])
