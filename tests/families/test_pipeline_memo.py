from dataclasses import replace

import numpy as np

from automl.families import FeatureParams
from automl.families.tabular import Fold
from automl.families.tabular.linear import LINEAR_FAMILY
from automl.families.tabular.pipeline import fit_pipeline
from automl.features.matrix import Features


def test_a_left_out_column_does_not_return_through_an_earlier_trials_pairs():
    values = np.random.default_rng(0).integers(0, 4, (2000, 3)).astype(np.float32)
    x, y = Features(values, np.full(3, 4)), (values[:, 0] + values[:, 1]) % 2.0
    fold = Fold(x, y.astype(float), None, x, 0, 0, feature_params=FeatureParams(category_pairs=2))
    params, memo = (
        {"algorithm": "l2", "l1_ratio": 0.0, "penalty": 1.0, "squash": True, "ramps": 0},
        {},
    )

    def error(fold):
        *_, stage = fit_pipeline(LINEAR_FAMILY, fold, params, memo)
        return np.abs(stage.predictions[:, 0] - y).mean()

    assert error(fold) < 0.1
    # Without the first column, the target is a coin toss.
    assert error(replace(fold, left_out=[0])) > 0.4
