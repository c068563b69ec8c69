import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.formula.api import ols

from automl.features.table_encoder import TableEncoder
from automl.report.diagnostics import LinearFit, linear_section
from automl.schema.columns import Schema


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 1000), st.integers(12, 200), st.integers(1, 6))
def test_the_fit_equals_statsmodels(seed, rows, columns):
    random = np.random.default_rng(seed)
    design = random.standard_t(3, (rows, columns)) * 10 ** random.uniform(-2, 3, columns) + 5
    y = design @ random.normal(size=columns) + random.normal(size=rows)
    theirs = sm.OLS(y, sm.add_constant(design)).fit()
    influence = theirs.get_influence()
    # A constant and a repeated column must change nothing.
    fit = LinearFit.of(np.column_stack([design, np.ones(rows), 2 * design[:, 0]]), y)
    assert fit.leverage == pytest.approx(influence.hat_matrix_diag, rel=1e-6)
    assert fit.cooks_distance == pytest.approx(influence.cooks_distance[0], rel=1e-5, abs=1e-10)
    assert fit.standardized == pytest.approx(influence.resid_studentized_internal, abs=1e-6)
    assert fit.coefficients == pytest.approx(theirs.params, rel=1e-6)
    assert fit.standard_errors == pytest.approx(theirs.bse, rel=1e-6)


def test_the_tables_equal_statsmodels():
    random = np.random.default_rng(0)
    kind = random.choice(["a", "b", "c"], 80, p=[0.6, 0.3, 0.1])
    table = pd.DataFrame({"kind": kind, "x": random.normal(size=80), "z": random.normal(size=80)})
    y = (table.x + (kind == "b") + random.normal(size=80)).to_numpy()
    encoder = TableEncoder.fit(table, Schema.infer(table))
    section = linear_section(encoder, encoder.values(table, None), y, np.arange(80), "")
    theirs = ols("y ~ kind + x + z", table.assign(y=y)).fit()

    def figures(block):
        return np.array([[cell.order for cell in row[1:]] for row in block.rows], float)

    coefficients = np.column_stack([theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues])
    anova = sm.stats.anova_lm(theirs)[["df", "sum_sq", "F", "PR(>F)"]].to_numpy()
    assert figures(section.blocks[-2]) == pytest.approx(coefficients, rel=1e-4)
    assert figures(section.blocks[-1]) == pytest.approx(anova, rel=1e-4, nan_ok=True)
