"""The fitted model of every family that grows trees."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from automl.families import Predictor, softmax
from automl.features.matrix import Features
from automl.trees import Trees
from automl.trees.scorer import TreeScorer, nanoseconds

Link = Literal["identity", "exp", "logistic", "softmax"]


@dataclass
class TreeModel(Predictor):
    """Predicts `offset + scale * link(sums of the trees)`. The logistic link gives two classes."""

    trees: Trees
    link: Link
    offset: float = 0.0
    scale: float = 1.0

    @cached_property
    def _scorer(self) -> TreeScorer:
        return TreeScorer(self.trees)

    @property
    def nanoseconds(self) -> float:
        return nanoseconds(self.trees)

    def predict(self, inputs: Features | np.ndarray) -> np.ndarray:
        values = inputs.values if isinstance(inputs, Features) else inputs
        return self.from_scores(self._scorer(values))

    def from_scores(self, sums: np.ndarray) -> np.ndarray:
        linked = apply_link(self.link, sums)
        return self.offset + self.scale * linked if self.offset or self.scale != 1 else linked


def apply_link(link: Link, sums: np.ndarray) -> np.ndarray:
    if link == "logistic":
        odds = np.exp(sums[:, 0].clip(-700, 700))
        return np.array([1 / (1 + odds), odds / (1 + odds)]).T
    return np.exp(sums) if link == "exp" else softmax(sums) if link == "softmax" else sums
