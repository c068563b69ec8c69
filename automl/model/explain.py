"""Per-row contributions: Shapley values, estimated from a fixed set of permutations."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from automl.features.design import in_blocks
from automl.features.encoders import CategoryEncoder, ColumnEncoder, TextEncoder, texts
from automl.features.matrix import Features
from automl.features.table_encoder import TableEncoder
from automl.features.text import side_by_side
from automl.model.supervised import SupervisedModel
from automl.model.tabular import TabularModel
from automl.schema.locale import Locale
from automl.settings import ReadOptions

BASE = "base"
_MAX_PAIRS = 8  # of permutations; each has its own background row
_PREDICTIONS_PER_ROW = 2000  # a wide table gets fewer pairs
BLOCK_CELLS = 4_000_000


@dataclass(frozen=True)
class Mixer:
    """Encoded rows, from which new rows are made by taking each input column from a donor row."""

    encoder: TableEncoder
    values: np.ndarray
    ngrams: dict[int, Any]  # by the position of a text column
    operands: dict[str, np.ndarray]  # the columns that the encoder subtracts, unrounded

    @classmethod
    def of(cls, encoder: TableEncoder, *tables: tuple[pd.DataFrame, ReadOptions | None]) -> Self:
        values = np.vstack([encoder.values(table, options) for table, options in tables])
        ngrams = {
            index: each.terms([t for table, _ in tables for t in texts(table[name])])
            for index, (name, each) in enumerate(
                zip(encoder.schema.names, encoder.encoders, strict=True)
            )
            if isinstance(each, TextEncoder)
        }
        blocks = [encoder.operands(table, Locale(table, options)) for table, options in tables]
        operands = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
        return cls(encoder, values, ngrams, operands)

    @property
    def row_cells(self) -> int:
        """About how many numbers one row takes."""
        terms = sum(matrix.nnz for matrix in self.ngrams.values())
        return self.values.shape[1] + terms // len(self.values)

    def mix(self, donors: np.ndarray) -> Features:
        """`donors[i, j]` is the row from which new row `i` takes the user's column `j`."""
        by_output = np.repeat(donors, self.encoder.widths, axis=1)
        values = np.take_along_axis(self.values[:, : by_output.shape[1]], by_output, axis=0)
        if self.operands:
            position = self.encoder.schema.names.index
            mixed = {name: x[donors[:, position(name)]] for name, x in self.operands.items()}
            with np.errstate(all="ignore"):
                added = np.array(self.encoder.subtract(mixed), np.float32).T
            values = np.hstack([values, np.where(np.isinf(added), np.nan, added)])
        blocks = [matrix[donors[:, index]] for index, matrix in self.ngrams.items()]
        text = side_by_side(blocks) if any(block.shape[1] for block in blocks) else None
        return Features(np.ascontiguousarray(values), self.encoder.levels, text)


def contributions(model: TabularModel, table: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Shapley values for each input column, then `base`; each row sums to its prediction.

    For two classes that is the positive class's probability; for more, the predicted class's. For a
    clustering it is 1, for being in the row's own cluster.
    """
    names = model.encoder.schema.names
    pairs = int(np.clip(_PREDICTIONS_PER_ROW // (2 * len(names)), 1, _MAX_PAIRS))
    random = np.random.default_rng(0)
    made_up = background(model.encoder, 2 * pairs, random)
    mixer = Mixer.of(model.encoder, (made_up, None), (table, options))
    forward = np.array([random.permutation(len(names)) for _ in range(pairs)])
    # With its reverse, a permutation shares any effect of two columns evenly between them.
    turns = np.vstack([forward, len(names) - 1 - forward])

    def predict(donors: np.ndarray) -> np.ndarray:
        cells = mixer.row_cells + 100
        return in_blocks(lambda block: model.predict_encoded(mixer.mix(block)), donors, cells)

    paths = np.arange(len(turns))
    starts = predict(np.repeat(paths[:, None], len(names), axis=1))
    # On each path the row's own cells replace the background's one by one: (path, step, column).
    own = turns[:, None, :] <= np.arange(len(names))[:, None]

    def shapley(rows: np.ndarray) -> np.ndarray:
        donors = np.where(own, len(made_up) + rows[:, None, None, None], paths[:, None, None])
        outputs = predict(donors.reshape(-1, len(names)))
        outputs = outputs.reshape(len(rows), *turns.shape, starts.shape[1])
        first = np.broadcast_to(starts[:, None], outputs[:, :, :1].shape)
        walks = _explained_output(model, np.concatenate([first, outputs], axis=2))
        gains = np.take_along_axis(np.diff(walks), turns[None], axis=2)
        return np.column_stack([gains.mean(axis=1), walks[:, :, 0].mean(axis=1)])

    shares = in_blocks(shapley, np.arange(len(table)), own.size + turns.size * starts.shape[1])
    base = BASE
    while base in names:
        base += "_"
    return pd.DataFrame(shares, index=table.index, columns=[*names, base])


def _explained_output(model: TabularModel, outputs: np.ndarray) -> np.ndarray:
    """The one number to explain, from outputs by (row, path, step); a path ends at its row's."""
    own = outputs[:, :1, -1:]
    if not isinstance(model, SupervisedModel):
        return (outputs == own).all(axis=-1).astype(float)
    if model.target.positive is not None:
        return outputs[..., model.target.positive]
    return np.take_along_axis(outputs, own.argmax(axis=-1, keepdims=True), axis=-1)[..., 0]


def background(encoder: TableEncoder, rows: int, random: np.random.Generator) -> pd.DataFrame:
    """Made-up rows, in which each column covers its training values evenly and on its own."""
    shares = (np.arange(rows) + 0.5) / rows
    columns = {
        name: [_usual_cell(each, share) for share in random.permutation(shares)]
        for name, each in zip(encoder.schema.names, encoder.encoders, strict=True)
    }
    return pd.DataFrame(columns)


def _usual_cell(encoder: ColumnEncoder, share: float) -> Any:
    if share <= encoder.missing or isinstance(encoder, TextEncoder):
        return None
    share = (share - encoder.missing) / (1 - encoder.missing)
    # A model knows which categories are commoner, but not by how much.
    return encoder.example(share**1.5 if isinstance(encoder, CategoryEncoder) else share)
