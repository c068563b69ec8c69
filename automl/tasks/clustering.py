"""The clustering task: finding groups of similar rows. Resamples take the place of folds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from automl.errors import DataError, SettingsError
from automl.families import Family, Params, Shape, Stage
from automl.families.clustering import Sample
from automl.features.design import Design
from automl.metrics import SurrogateLoss, Truth, clustering
from automl.settings import Settings
from automl.tasks import Plan, Task, digest
from automl.tasks.dataset import Dataset

RESAMPLES, RESAMPLE_SHARE = 4, 0.8
# Silhouettes cost the square of the rows, and no family gains from more than the second figure.
MAX_SCORED_ROWS, MAX_FITTED_ROWS = 2000, 50_000
# Below this agreement between resamples, a trial keeps only that share of its silhouette.
STABLE_FROM = 0.8
_NOT_FOR_CLUSTERS = (
    "threshold",
    "monotone",
    "weight_column",
    "fold_column",
    "group_column",
    "embeddings",
)


@dataclass(frozen=True)
class _SilhouetteLoss(SurrogateLoss):
    task: Clustering

    def total(self, predictions: np.ndarray, points: slice = slice(None)) -> float:
        return sum(1 - score for score in self.task.silhouettes(self.task.labellings(predictions)))


class Clustering(Task):
    """Every fit learns from a random share of the rows, and labels the same scored rows."""

    name: ClassVar[str] = "clustering"
    family_package: ClassVar[str] = "clustering"
    blends: ClassVar[bool] = False

    def __init__(self, dataset: Dataset, settings: Settings, stored: list[Any] | None) -> None:
        self.dataset, self.seed, self.fixed_count = dataset, settings.seed, settings.clusters
        self.findings, self.held_out = dataset.findings, dataset.held_out
        self.design: Design = stored[0] if stored else Design.fit(dataset.features)
        if not self.design.width:
            raise DataError("Clustering needs numbers, categories or dates; free text is not used.")
        order = np.random.default_rng(settings.seed).permutation(len(dataset.features))
        self.sampled = order[:MAX_FITTED_ROWS]
        self.points = self.design.apply(dataset.features.values[self.sampled], np.float32)
        self.scored = self.points[:MAX_SCORED_ROWS]
        self.shape = Shape(int(len(self.points) * RESAMPLE_SHARE), self.design.width)
        self.max_clusters = max(2, self.shape.rows // 4)
        if (settings.clusters or 0) > self.max_clusters:
            raise SettingsError(
                f"--clusters {settings.clusters} is too many for {len(order):,} rows; "
                f"the most is {self.max_clusters}."
            )
        count, rows = settings.folds or RESAMPLES, len(self.scored)
        self.folds = [slice(index * rows, (index + 1) * rows) for index in range(count)]
        self.truth = Truth(np.tile(self.scored, (count, 1)))
        self.metric, self.metrics, self.refits = clustering.SILHOUETTE, {}, True
        self.validation = f"{count} resamples of {RESAMPLE_SHARE:.0%} of the rows"

    @staticmethod
    def check(settings: Settings) -> None:
        settings.refuse(_NOT_FOR_CLUSTERS, Clustering.name)
        if settings.metric not in (None, clustering.SILHOUETTE.name):
            raise SettingsError(f"Clusterings are ranked by silhouette; got {settings.metric!r}.")

    def to_plan(self) -> Plan:
        return Plan(self.dataset.preparation, [self.design], digest(self.points))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "distances"}

    def describe(self) -> list[str]:
        count = f"{self.fixed_count} clusters" if self.fixed_count else "their number is searched"
        lines = [f"Task: clustering ({count})", *self.dataset.describe()]
        if self.dataset.features.text is not None:
            lines.append("Free text is not used for clustering.")
        return lines

    @cached_property
    def distances(self) -> np.ndarray:
        return clustering.distance_matrix(self.scored)

    @property
    def known_classes(self) -> np.ndarray | None:
        """The target's class of each point. It is compared with, and never fitted to."""
        target = self.dataset.target
        return None if target is None or target.classes is None else self.dataset.y[self.sampled]

    def labellings(self, predictions: np.ndarray) -> np.ndarray:
        return predictions.astype(int).reshape(-1, len(self.scored))

    def silhouettes(self, fits: np.ndarray) -> list[float]:
        """Groups that come and go with the sample may be absent from the saved model."""
        agreement = np.mean(_agreements(fits) or 1)
        share = float(np.clip(agreement / STABLE_FROM, 0, 1))
        return [min(score, share * score) for score in map(self._silhouette, fits)]

    def _silhouette(self, labels: np.ndarray) -> float:
        # A fit that spent some of the wanted clusters on outliers has not found them.
        if self.fixed_count and labels.max() + 1 < self.fixed_count:
            return 0.0
        return clustering.silhouette(self.distances, labels)

    def surrogate(self) -> SurrogateLoss:
        return _SilhouetteLoss("squared", self.truth.values, None, self)

    def scores(self, predictions: np.ndarray) -> dict[str, list[float]]:
        fits = self.labellings(predictions)
        scores = {
            "silhouette": self.silhouettes(fits),
            "clusters": [labels.max() + 1.0 for labels in fits],
            "stability": _agreements(fits),
            "sum_of_squares": [clustering.sum_of_squares(self.scored, labels) for labels in fits],
        }
        if (classes := self.known_classes) is not None:
            known = classes[: len(self.scored)]
            scores["adjusted_rand"] = [clustering.adjusted_rand(known, labels) for labels in fits]
        return scores

    def normalise(self, params: Params) -> Params:
        count = self.fixed_count or min(params["clusters"], self.max_clusters)
        params = {**params, "clusters": count}
        if params.get("linkage") == "ward":
            params["distance"] = "euclidean"
        return params

    def one_input(self) -> np.ndarray:
        return self.points[:1]

    def train(
        self, family: Family, params: Params, fit: int | None, threads: int
    ) -> Iterator[Stage]:
        config, points, valid, seed = family.config(params), self.points, self.scored[:0], self.seed
        if fit is not None:
            random = np.random.default_rng([self.seed, fit])
            points = points[random.permutation(len(points))[: self.shape.rows]]
            valid, seed = self.scored, int(random.integers(2**31))
        return family.fit(Sample(points, valid, seed, config.max_rows), config.model)

    def validation_table(self, predictions: np.ndarray) -> pd.DataFrame:
        fits = self.labellings(predictions)
        table = {
            "row": np.tile(self.dataset.rows[self.sampled[: len(self.scored)]], len(fits)),
            "fold": np.repeat(np.arange(len(fits)) + 1, len(self.scored)),
            "prediction": fits.ravel(),
        }
        return pd.DataFrame(table).sort_values(["fold", "row"], ignore_index=True)


def _agreements(fits: np.ndarray) -> list[float]:
    return [clustering.adjusted_rand(*pair) for pair in combinations(fits, 2)]
