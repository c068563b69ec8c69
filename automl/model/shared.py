"""What a tabular ensemble's models share: generated features, and batches of trees and networks."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from automl.families import Predictor
from automl.families.tabular.neural_network import NeuralNetwork
from automl.families.tabular.pipeline import Pipeline
from automl.families.tabular.tree_model import TreeModel
from automl.features.generated import GeneratedColumns
from automl.features.interactions import TextScore
from automl.features.matrix import Features
from automl.model.networks import Networks
from automl.trees import Trees
from automl.trees.scorer import TreeScorer


@dataclass
class _Placed:
    """One fold's model, and where in the table or in a batch's scores it finds what it needs."""

    pipeline: Pipeline
    place: np.ndarray | slice | None  # None if it applies its own steps to the encoded columns


class SharedWork:
    """Predicts for each member, a list of fold models, from `width` encoded columns."""

    def __init__(self, members: Sequence[Sequence[Predictor]], width: int) -> None:
        self.generated, self.reads_text = GeneratedColumns(width), False
        self._predictors = list(chain(*members))
        trees: list[Trees] = []
        networks: list[tuple[NeuralNetwork, np.ndarray]] = []
        outputs: Counter[type] = Counter()

        def place(predictor: Predictor) -> _Placed:
            pipeline = predictor if isinstance(predictor, Pipeline) else Pipeline([], predictor)
            model, columns = pipeline.predictor, self.generated.place(pipeline.steps)
            self.reads_text |= model.reads_text or TextScore in map(type, pipeline.steps)
            if columns is None:
                return _Placed(pipeline, None)
            if isinstance(model, TreeModel):
                trees.append(model.trees.reading(columns))
                columns, count = trees[-1].used_columns, model.trees.outputs
            elif isinstance(model, NeuralNetwork):
                networks.append((model, columns))
                count = model.network.dense.outputs
            else:
                self.generated.use(columns)
                return _Placed(pipeline, columns if pipeline.steps else None)
            self.generated.use(columns)
            outputs[type(model)] += count
            return _Placed(pipeline, slice(outputs[type(model)] - count, outputs[type(model)]))

        self._members = [[place(predictor) for predictor in each] for each in members]
        self._batches: dict[type, Callable[[np.ndarray], np.ndarray]] = {}
        if trees:
            self._batches[TreeModel] = TreeScorer(Trees.side_by_side(trees))
        if networks:
            self._batches[NeuralNetwork] = Networks(networks)

    def serves(self, members: Sequence[Sequence[Predictor]]) -> bool:
        return list(map(id, chain(*members))) == list(map(id, self._predictors))

    def scores(self, table: Features) -> dict[type, np.ndarray]:
        """The raw scores of all the trees, and of all the networks."""
        return {kind: batch(table.values) for kind, batch in self._batches.items()}

    def member(self, index: int, table: Features, scores: dict[type, np.ndarray]) -> np.ndarray:
        """The mean of a member's models."""

        def predict(placed: _Placed) -> np.ndarray:
            pipeline, model, place = placed.pipeline, placed.pipeline.predictor, placed.place
            if place is None:
                return pipeline.predict(table.select(slice(self.generated.width)))
            if isinstance(model, TreeModel | NeuralNetwork):
                return pipeline.on_target_scale(model.from_scores(scores[type(model)][:, place]))
            return pipeline.on_target_scale(model.predict(table.select(place)))

        first, *others = self._members[index]
        total = predict(first).astype(np.float64)
        for placed in others:
            total += predict(placed)
        return total / (1 + len(others))
