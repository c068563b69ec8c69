"""Ranks columns and arithmetic features by their use to a small, quick boosted model."""

from itertools import combinations, product
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from automl.families.tabular import Fold
from automl.families.tabular.lightgbm import QUIET_AND_REPEATABLE
from automl.features.arithmetic import ADD, NONE, SUBTRACT, Crosses, Formula, all_pairs
from automl.features.design import mean_and_std
from automl.features.group_scores import GroupScores
from automl.features.interactions import Generator
from automl.features.matrix import Features
from automl.features.target_encoding import Group, Term, find_groups
from automl.schema.cells import subsample

_RANKING_ROWS = 10_000
_MIN_SCREENING_ROWS, _MAX_SCREENING_ROWS = 4000, 30_000  # between them, an eighth of the rows
_MAX_PAIRS, _MAX_TRIPLES = 450, 250
_BASE_ROUNDS, _SCREENING_TREES = 6, 40
# Triples extend the best pairs by the best columns.
_KEPT_PAIRS, _EXTENDED_PAIRS, _EXTENDING_COLUMNS = 60, 12, 10
# The best columns are also mixed at several angles, which rotates coordinates.
_ROTATED_COLUMNS, _SLOPES = 5, (0.4, 1.0, 2.5)
_SCORED_NUMBERS, _GROUPINGS = 12, 10
_MAX_CLASSES = 4
_MAX_CORRELATION = 0.98

T = TypeVar("T")


def _quick_booster(fold: Fold) -> tuple[Any, np.ndarray]:
    """A booster of all columns, and the standardised target of all rows."""
    import lightgbm

    rows = subsample(len(fold.x), _RANKING_ROWS)
    y = fold.y.astype(float)
    if fold.classes > 2:
        # One tree a round, on a random number for each class, instead of a tree for each class.
        y = np.random.default_rng(fold.seed).permutation(fold.classes)[fold.y]
    y = (y - y[rows].mean()) / (y[rows].std() or 1)
    params = QUIET_AND_REPEATABLE | {"num_threads": fold.threads, "seed": fold.seed}
    params |= {"learning_rate": 0.15, "feature_fraction": 0.5, "max_bin": 31, "num_leaves": 24}
    params |= {"min_data_in_leaf": 5, "force_col_wise": True}
    return lightgbm.train(params, lightgbm.Dataset(fold.x.values[rows], y[rows]), 30), y


def rank_columns(fold: Fold) -> np.ndarray:
    """Columns from most to least useful."""
    return np.argsort(-_quick_booster(fold)[0].feature_importance("gain"), kind="stable")


def select_binned_groups(fold: Fold, terms: list[Term]) -> list[Group]:
    """Groups with a binned number, by how much they explain of what trees find hard."""
    booster, y = _quick_booster(fold)
    groups = find_groups(fold, terms, y - booster.predict(fold.x.values, num_threads=fold.threads))
    return [group for group in groups if any(width != 1 for _, width in group)]


def select_group_scores(
    fold: Fold, numbers: np.ndarray, categories: np.ndarray, context: np.ndarray
) -> list[tuple[int, int]]:
    """Pairs of a number and a category, by what they add to the `context` columns."""
    pairs = list(product(numbers[:_SCORED_NUMBERS].tolist(), categories[:_GROUPINGS].tolist()))
    screen = _Screen(fold, context)
    return screen(pairs, GroupScores.fit(fold.x, pairs))


def select_crosses(fold: Fold, numbers: np.ndarray, context: np.ndarray) -> list[Formula]:
    """Pairs and triples of `numbers`, by what they add to the `context` columns; the best first.

    Both lists of columns start with the most useful.
    """
    random = np.random.default_rng(fold.seed)
    screen = _Screen(fold, context)

    def best(formulas: list[Formula]) -> list[Formula]:
        return screen(formulas, Crosses.of(formulas))

    def some(formulas: list[Formula], count: int) -> list[Formula]:
        return [formulas[i] for i in np.sort(random.permutation(len(formulas))[:count])]

    spreads = mean_and_std(screen.x.values[:, numbers].astype(float))[1].clip(1e-18, 1e18)
    rotations = [
        (
            int(numbers[i]),
            sign,
            float(np.float32(slope * spreads[i] / spreads[j])),
            int(numbers[j]),
            NONE,
            int(numbers[i]),
        )
        for i, j in combinations(range(len(numbers)), 2)
        for slope in (_SLOPES if j < _ROTATED_COLUMNS else [1.0])
        for sign in (ADD, SUBTRACT)
    ]
    pairs = best(some(all_pairs(numbers) + rotations, _MAX_PAIRS))[:_KEPT_PAIRS]
    triples = [
        (a, first, factor, b, second, c)
        for a, first, factor, b, _, _ in pairs[:_EXTENDED_PAIRS]
        for c in numbers[:_EXTENDING_COLUMNS].tolist()
        for second in range(NONE)
        if c not in (a, b)
    ]
    return best(pairs + some(triples, _MAX_TRIPLES)) if triples else pairs


class _Screen:
    """Boosts on from a model of the original columns, so that only what is new gains."""

    def __init__(self, fold: Fold, context: np.ndarray) -> None:
        import lightgbm

        size = np.clip(len(fold.x) // 8, _MIN_SCREENING_ROWS, _MAX_SCREENING_ROWS)
        rows = subsample(len(fold.x), int(size))
        self.x, y = Features(np.asfortranarray(fold.x.values[rows]), fold.x.levels), fold.y[rows]
        self.context = self.x.select(context).values
        self.params: dict[str, Any] = QUIET_AND_REPEATABLE | {
            "num_threads": fold.threads,
            "seed": fold.seed,
            "learning_rate": 0.15,
            "num_leaves": 16,
            "min_data_in_leaf": max(3, min(20, len(y) // 50)),
            "lambda_l2": 3.0,
            "max_bin": 31,
            "force_col_wise": True,
            "bin_construct_sample_cnt": 400,
            "enable_bundle": False,
            "is_enable_sparse": False,
        }
        self.trees = 1
        if fold.classes > 2:
            self.trees = min(fold.classes, _MAX_CLASSES)
            self.y = np.random.default_rng(fold.seed).permutation(fold.classes)[y] % self.trees
            self.params |= {"objective": "multiclass", "num_class": self.trees}
        elif fold.classes:
            self.y, self.params["objective"] = y, "binary"
        else:
            y = y.clip(*np.quantile(y, [0.005, 0.995]))
            self.y = (y - y.mean()) / (y.std() or 1)
        base = lightgbm.train(self.params, lightgbm.Dataset(self.context, self.y), _BASE_ROUNDS)
        self.scores = base.predict(self.context, raw_score=True, num_threads=fold.threads)

    def __call__(self, candidates: list[T], step: Generator) -> list[T]:
        """The candidates, one for each of the step's columns, that a tree used; the best first.

        Near copies of a better column are left out.
        """
        import lightgbm

        added, known = step.generate(self.x), self.context.shape[1]
        table = np.vstack([self.context.T, added.T]).T
        dataset = lightgbm.Dataset(table, self.y, init_score=self.scores)
        params = self.params | {"feature_fraction": min(0.6, 70 / table.shape[1])}
        booster = lightgbm.train(params, dataset, _SCREENING_TREES // self.trees + 3)
        use = (booster.feature_importance("gain") * booster.feature_importance("split"))[known:]
        order = np.argsort(-use, kind="stable")[: min(np.count_nonzero(use), 2 * _KEPT_PAIRS)]
        columns = table[subsample(len(table), 400)][:, np.r_[:known, known + order]]
        return [candidates[i] for i in order[_unlike_earlier(columns, known)]]


def _unlike_earlier(columns: np.ndarray, first: int) -> np.ndarray:
    """For each column from `first` on, whether it ranks rows unlike all those kept before it."""
    ranks = pd.DataFrame(columns).rank(na_option="top").to_numpy(np.float32)
    ranks = ranks - ranks.mean(axis=0)
    ranks /= np.linalg.norm(ranks, axis=0) + 1e-9
    alike, kept = np.abs(ranks.T @ ranks) > _MAX_CORRELATION, np.arange(ranks.shape[1]) < first
    for index in range(first, len(kept)):
        kept[index] = not (alike[index] & kept).any()
    return kept[first:]
