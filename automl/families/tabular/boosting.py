"""What all gradient-boosting families share: stage lengths, costs and target scaling."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from automl.families import Family, Params, Shape, TrialConfig
from automl.families.tabular import Fold
from automl.families.tabular.tree_model import Link

# A target without noise would otherwise grow a model without end.
MAX_ROUNDS_TIMES_RATE = 160
MAX_STAGE_CELLS = 4e8
MAX_LEARNING_RATE = 0.25
MIN_SAMPLE_ROWS, AMPLE_ROWS, HUGE_ROWS = 20_000, 200_000, 1_000_000
# No higher rate shortens this, and no deadline can stop it.
BINNING_SECONDS_PER_CELL = 8e-8
# On small tables a slower rate measures no better. The minimum rate only bounds the cost.
SLOWER_FROM_ROWS, SLOWER_FROM_RATE = 8000, 0.04


def stage_rounds(cells: int, learning_rate: float) -> Iterator[int]:
    """Rounds in each stage: growing, so that patience is a share of the rounds so far."""
    longest = max(1, int(MAX_STAGE_CELLS / cells))
    shortest = max(2, round(0.4 / learning_rate))
    done = 0
    while done < MAX_ROUNDS_TIMES_RATE / learning_rate:
        rounds = min(max(shortest, done // 12), longest)
        done += rounds
        yield rounds


def standard_target(fold: Fold, objective: str) -> tuple[np.ndarray, float, float]:
    """The target, offset and scale. Boosters hold labels as float32, which huge values outrun."""
    if fold.classes:
        return fold.y, 0.0, 1.0
    offset, scale = fold.target_scale()
    if objective in ("poisson", "tweedie"):
        offset, scale = 0.0, offset or 1.0
    return (fold.y - offset) / scale, offset, scale


def link(classes: int) -> Link:
    return "softmax" if classes > 2 else "logistic" if classes else "identity"


def outputs(scores: np.ndarray, classes: int, offset: float, scale: float) -> np.ndarray:
    """A booster's probabilities or standardised values, as predictions."""
    scores = scores.astype(np.float64, copy=False)
    if classes == 2:
        return np.column_stack([1 - scores, scores])
    return scores.reshape(-1, classes) if classes else offset + scale * scores.reshape(-1, 1)


def seconds(shape: Shape, config: TrialConfig) -> float:
    params, features = config.model, config.features
    rows, columns = config.rows(shape), config.columns(shape)
    columns += 2 * min(columns, 8) * features.value_encoding
    columns += features.all_crosses // 2 + 2 * features.all_pairs
    leaves = min(params.get("num_leaves", 64), rows / params.get("min_data_in_leaf", 10))
    rounds = 14 / params["learning_rate"] * (2 if params.get("extra_trees") else 1)
    trees = rounds * (shape.outputs * 0.6 if shape.outputs > 2 else 1)
    dense_columns = min(columns, 100 + columns / 10)
    per_tree = rows * (2e-8 + 1e-9 * dense_columns) + leaves * dense_columns * 3e-7
    return 0.01 + trees * per_tree * (31 / max(leaves, 8)) ** 0.2


def slower(shape: Shape, params: Params) -> Params:
    if shape.rows < SLOWER_FROM_ROWS or params["learning_rate"] < SLOWER_FROM_RATE:
        return params
    return {**params, "learning_rate": params["learning_rate"] / 2}


def scale_to_budget(shape: Shape, params: Params, speed_up: float) -> Params:
    """Learn at a higher rate and, if that is not enough or the table is huge, from a sample."""
    rate = max(params["learning_rate"], min(params["learning_rate"] * speed_up, MAX_LEARNING_RATE))
    faster = {**params, "learning_rate": float(f"{rate:.2g}")}
    before, after = (seconds(shape, TrialConfig.parse(each)) for each in (params, faster))
    needed = after + shape.rows * shape.columns * BINNING_SECONDS_PER_CELL
    rows = int(shape.rows * before / speed_up / needed)
    # Until rows are ample, stopping halfway costs less than losing half of them.
    rows = max(rows, min(2 * rows, AMPLE_ROWS))
    rows = max(rows, HUGE_ROWS if rate < MAX_LEARNING_RATE else MIN_SAMPLE_ROWS)
    return faster | {"max_rows": rows} if rows < shape.rows else faster


family = partial(
    Family, seconds=seconds, scale_to_budget=scale_to_budget, slower=slower, stoppable=True
)
