"""The family of a user's own scikit-learn estimator."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from automl.families import Family, Params, Predictor, Shape, Stage, TrialConfig
from automl.families.tabular import Fold
from automl.features.design import Design
from automl.features.matrix import Features


@dataclass
class Estimator(Predictor):
    """A fitted estimator in skops' format. It gets scaled, one-hot inputs without gaps."""

    needs_trust: ClassVar[bool] = True
    design: Design
    content: bytes
    classes: int

    @cached_property
    def native(self) -> Any:
        import skops.io

        return skops.io.loads(self.content, skops.io.get_untrusted_types(data=self.content))

    def predict(self, inputs: Features) -> np.ndarray:
        return _predict(self.native, self.design.apply(inputs.values), self.classes)

    def family(self) -> Family:
        """Fits this estimator anew. Its own parameters are exact; a stored trial's may be text."""
        return Family(lambda fold, _: _fit(self.native, fold, {}), _seconds, custom=True)


def _predict(estimator: Any, x: np.ndarray, classes: int) -> np.ndarray:
    outputs = np.zeros((len(x), classes or 1))
    if not len(x):
        return outputs
    if not classes:
        outputs[:, 0] = np.ravel(estimator.predict(x))
    elif hasattr(estimator, "predict_proba"):
        outputs[:, estimator.classes_] = estimator.predict_proba(x)
    else:
        outputs[np.arange(len(x)), estimator.predict(x)] = 1
    return outputs


def _fit(template: Any, fold: Fold, params: Params) -> Iterator[Stage]:
    import skops.io
    from sklearn.base import clone

    estimator = clone(template)
    if estimator.get_params().get("random_state", 0) is None:
        estimator.set_params(random_state=fold.seed)
    estimator.set_params(**params)
    design = Design.fit(fold.x, squash=False)
    weights = {} if fold.weights is None else {"sample_weight": fold.weights}
    if weights and hasattr(estimator, "steps"):  # a pipeline wants to be told whose they are
        weights = {f"{estimator.steps[-1][0]}__sample_weight": weights["sample_weight"]}
    estimator.fit(design.apply(fold.x.values), fold.y, **weights)
    yield Stage(
        _predict(estimator, design.apply(fold.valid.values), fold.classes),
        lambda: Estimator(design, skops.io.dumps(estimator), fold.classes),
    )


def _seconds(shape: Shape, config: TrialConfig) -> float:
    return 0.01 + shape.rows * shape.columns * 1e-7


def family_of(template: Any) -> Family:
    return Family(partial(_fit, template), _seconds, custom=True)
