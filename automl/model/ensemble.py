"""Ensembles: the members of a model, and the rules that combine their predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from automl.families import Predictor, softmax
from automl.model.shared import SharedWork
from automl.storage.archive import Component

Rule = Literal["mean", "geometric", "majority", "median"]
# Added before a logarithm, so that no member can rule a class out alone.
MIN_PROBABILITY = 1e-5
# In majority voting, the weighted mean counts as this many votes: it breaks ties and avoids zeros.
SMOOTHING_VOTES = 0.5


def combine(
    rule: Rule,
    predictions: Sequence[np.ndarray],
    weights: Sequence[float],
    min_probability: float = MIN_PROBABILITY,
    smoothing_votes: float = SMOOTHING_VOTES,
) -> np.ndarray:
    if rule == "median":
        return np.median(predictions, axis=0)
    if rule == "geometric":
        logs = [np.log(member + min_probability) for member in predictions]
        return softmax(combine("mean", logs, weights))
    mean = np.zeros_like(predictions[0], np.float64)
    for member, weight in zip(predictions, weights, strict=True):
        mean += np.float64(weight) * member
    if rule == "mean":
        return mean
    votes = smoothing_votes * mean
    for member in predictions:
        votes[np.arange(len(votes)), member.argmax(axis=1)] += 1
    return votes / votes.sum(axis=1, keepdims=True)


@dataclass
class Member(Component):
    """One trial's fitted models, usually one for each cross-validation fold. They are averaged."""

    name: str
    family: str
    params: dict[str, Any]
    stages: int
    weight: float
    predictors: list[Predictor]

    def predict(self, inputs: Any) -> np.ndarray:
        total = self.predictors[0].predict(inputs).astype(np.float64)
        for predictor in self.predictors[1:]:
            total += predictor.predict(inputs)
        return total / len(self.predictors)


@dataclass
class Ensemble(Component):
    rule: Rule
    members: list[Member]
    min_probability: float = MIN_PROBABILITY
    smoothing_votes: float = SMOOTHING_VOTES
    _shared: SharedWork | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def members_with_training_rows(self) -> list[str]:
        return [each.name for each in self.members if each.predictors[0].keeps_training_rows]

    def shared_work(self, width: int) -> SharedWork:
        """How a tabular model's members predict together. It is kept until they are refitted."""
        members = [member.predictors for member in self.members]
        if self._shared is None or not self._shared.serves(members):
            self._shared = SharedWork(members, width)
        return self._shared

    def predict(self, inputs: Any) -> np.ndarray:
        return self.combine(*(member.predict(inputs) for member in self.members))

    def combine(self, *predictions: np.ndarray) -> np.ndarray:
        weights = [member.weight for member in self.members]
        return combine(self.rule, predictions, weights, self.min_probability, self.smoothing_votes)
