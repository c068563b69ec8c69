"""The clusterer: assigns rows to clusters, and describes each cluster."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from automl.features.design import Design, squared_distances
from automl.features.encoders import CategoryEncoder, NumberEncoder
from automl.features.matrix import MIN_SHARED_ROWS, Features
from automl.features.table_encoder import TableEncoder
from automl.metrics import Truth, clustering
from automl.model.base import Graph, Metadata, Node, compute
from automl.model.ensemble import Ensemble
from automl.model.tabular import TabularModel, read_rows
from automl.schema.cells import subsample
from automl.schema.target import Target
from automl.settings import PredictOptions

if TYPE_CHECKING:
    from automl.tasks.clustering import Clustering


MAX_TRAITS = 3
MIN_GAP = 0.25  # in standard deviations
_SILHOUETTE_ROWS = 4000
_SAMPLE_ROWS = 50_000

Trait = tuple[float, str]  # how far a cluster is from all rows in one column, and a phrase


@dataclass
class Clusterer(TabularModel):
    design: Design
    target: Target | None
    summary: dict[str, list[Any]]  # the columns of a table with a row for each cluster
    class_counts: np.ndarray | None  # by cluster and known class

    @classmethod
    def build(
        cls, metadata: Metadata, ensemble: Ensemble, task: Clustering, predictions: np.ndarray
    ) -> Self:
        dataset = task.dataset
        points = task.design.apply(dataset.features.values, np.float32)
        labels = ensemble.predict(points)[:, 0].astype(int)
        summary = _geometry(points, labels)
        summary["traits"] = _traits(dataset.encoder, dataset.features, labels)
        compared = task.known_classes is not None
        counts = clustering.cross_table(labels, dataset.y) if compared else None
        target = dataset.target if compared else None
        return cls(metadata, ensemble, dataset.encoder, task.design, target, summary, counts)

    _reads_text = False

    def _nodes(self) -> Graph:
        scale = Node(lambda encoded: self.design.apply(encoded.values, np.float32), ("encoder",))
        return {"features": scale} | self._ensemble_nodes("features")

    def columns(self, outputs: np.ndarray, options: PredictOptions) -> dict[str, np.ndarray]:
        return {"prediction": outputs[:, 0].astype(int)}

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {"Clusters, with distances in scaled units": pd.DataFrame(self.summary)}
        if self.target is not None and self.class_counts is not None:
            names = self.target.labels(np.arange(self.class_counts.shape[1]))
            counts = pd.DataFrame(self.class_counts, columns=[f"is {name}" for name in names])
            tables[f"Clusters against {self.target.name}"] = counts.reset_index(names="cluster")
        return tables

    def measured(self, table: pd.DataFrame, options: PredictOptions) -> tuple[Truth, np.ndarray]:
        """The points, and each one's cluster, silhouette and known class; NaN where it has none."""
        points = self.design.apply(self.encoder.values(table, options), np.float32)
        outputs = np.full((len(points), 3), np.nan)
        outputs[:, 0] = compute(self.graph, "combiner", {"features": points})[:, 0]
        some = np.random.default_rng(0).permutation(len(points))[:_SILHOUETTE_ROWS]
        distances = clustering.distance_matrix(points[some])
        outputs[some, 1] = clustering.silhouettes(distances, outputs[some, 0])
        if self.target is not None and self.target.name in table.columns:
            outputs[:, 2] = self.target.encode(table, options)
        return Truth(points), outputs

    def evaluate(self, rows: Any, **options: Any) -> dict[str, float]:
        truth, outputs = self.measured(*read_rows(rows, options))
        metrics = clustering.metrics_for(outputs)
        return {name: score(truth, outputs) for name, score in metrics.items()}


def _geometry(points: np.ndarray, labels: np.ndarray) -> dict[str, list[Any]]:
    present = np.unique(labels)
    centres = clustering.centres_of(points, labels)[present]
    own, others = [], []
    for position, label in enumerate(present):
        distances = np.sqrt(squared_distances(points[labels == label].astype(float), centres))
        own.append(distances[:, position])
        others.append((distances.sum() - own[-1].sum()) / max(distances.size - len(distances), 1))
    return {
        "cluster": present.tolist(),
        "points": [len(distances) for distances in own],
        "mean_distance": [float(distances.mean()) for distances in own],
        "max_distance": [float(distances.max()) for distances in own],
        "mean_distance_to_others": [float(distance) for distance in others],
    }


def _traits(table: TableEncoder, features: Features, labels: np.ndarray) -> list[str]:
    """For each cluster, a phrase about the columns that set it apart most."""
    sample = subsample(len(labels), _SAMPLE_ROWS)
    columns = list(zip(table.schema.names, table.encoders, table.first_outputs, strict=True))
    phrases = []
    for label in np.unique(labels):
        inside, traits = labels[sample] == label, []
        for name, encoder, output in columns:
            if not isinstance(encoder, CategoryEncoder | NumberEncoder):
                continue
            values = features.values[sample, output].astype(float)
            known = ~np.isnan(values)
            if (known & inside).sum() < MIN_SHARED_ROWS:
                continue
            if isinstance(encoder, CategoryEncoder):
                traits.append(
                    _level(name, encoder.levels, values[known].astype(int), inside[known])
                )
            else:
                traits.append(_amount(name, encoder, values[known] + encoder.origin, inside[known]))
        strongest = sorted(traits, reverse=True)[:MAX_TRAITS]
        phrases.append("; ".join(words for gap, words in strongest if gap >= MIN_GAP))
    return phrases


def _amount(name: str, encoder: NumberEncoder, values: np.ndarray, inside: np.ndarray) -> Trait:
    own, overall = values[inside].mean(), values.mean()
    amounts = " against ".join(encoder.show(mean, ",.5g") for mean in (own, overall))
    words = f"{'high' if own > overall else 'low'} {name} ({amounts})"
    return abs(own - overall) / (values.std() or 1), words


def _level(name: str, levels: list[str], codes: np.ndarray, inside: np.ndarray) -> Trait:
    overall = np.bincount(codes) / len(codes)
    own = np.bincount(codes[inside], minlength=len(overall)) / inside.sum()
    gaps = (own - overall) / np.sqrt(overall * (1 - overall) + 0.01)
    code = gaps.argmax()
    level = levels[code] if code < len(levels) else "a rare value"
    return gaps[code], f"{name} is {level} ({own[code]:.0%} against {overall[code]:.0%})"
