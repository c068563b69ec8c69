"""What classification and regression share: one encoded table, and folds of its rows."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from automl.errors import SettingsError, did_you_mean
from automl.families import Family, Params, Shape, Stage
from automl.families.tabular import Fold, baseline, pipeline
from automl.features.matrix import Features
from automl.features.target_encoding import discrete_columns, repeating_numbers
from automl.schema.cells import subsample
from automl.settings import Settings
from automl.tasks import FINER_FOLDS, Plan, Task, digest
from automl.tasks.dataset import Dataset
from automl.tasks.splits import Splits, StoredSplits, halved, plan_splits

# Beyond this many rows a holdout is as sure as folds, at a fraction of the cost.
HOLDOUT_FROM_ROWS = 100_000
MAX_HOLDOUT_ROWS = 100_000
# More would test only the near future and flatter a drifting target; fewer pick worse models.
_FORWARD_FOLDS = 5
_MAX_ADDED_CELLS = 50_000_000
_COLUMNS_ADDED = {
    "crosses": 1,
    "selected_crosses": 1,
    "group_scores": 1,
    "category_pairs": 4,
    "binned_pairs": 4,
}
_MEMO_UP_TO_ROWS = 1_000_000


class Tabular(Task):
    family_package: ClassVar[str] = "tabular"

    def __init__(
        self, dataset: Dataset, settings: Settings, classes: int, stored: list[Any] | None
    ) -> None:
        assert dataset.target is not None
        self.dataset, self.target, self.classes = dataset, dataset.target, classes
        self.seed = settings.seed
        self.findings, self.held_out = dataset.findings, dataset.held_out
        self.monotone = self._directions(settings)
        rows, columns = dataset.features.values.shape
        if stored:
            splits, *finer = (each.splits() for each in stored)
            self._halves = finer[0] if finer else None
        else:
            splits, self._halves = _plan_folds(dataset, settings)
        self._use(splits)
        self.validation, self.refits = splits.description, splits.refits
        training_rows = len(splits.fits[-1][0])
        text = dataset.features.text
        terms = 0 if text is None else text.nnz * training_rows // rows
        self.shape = Shape(training_rows, columns, classes or 1, terms)

    def _use(self, splits: Splits) -> None:
        self.splits, self.scored_rows = splits, np.concatenate(splits.folds)
        self.folds = _consecutive([len(fold) for fold in splits.folds])
        self._memos: dict[Any, pipeline.Memo] = {}

    @cached_property
    def _finer(self) -> tuple[Tabular, np.ndarray] | None:
        if self._halves is None:
            return None
        finer = copy.copy(self)
        finer._use(self._halves)
        finer.seed += 1
        order = np.argsort(finer.scored_rows)[self.scored_rows]
        finer.truth = self.truth.take(np.argsort(order))
        return finer, order

    @property
    def may_refit(self) -> bool:
        return self.refits or len(self.splits.fits) == 1

    def to_plan(self) -> Plan:
        dataset, layouts = self.dataset, filter(None, (self.splits, self._halves))
        folds: list[Any] = [StoredSplits.of(splits, len(dataset.y)) for splits in layouts]
        hashed = digest(dataset.features.values, dataset.y, self.scored_rows)
        return Plan(dataset.preparation, folds, hashed)

    def validated_as(self, finer_folds: bool) -> tuple[Tabular, np.ndarray | slice]:
        return (finer_folds and self._finer) or (self, slice(None))

    def left_out_by(self, models: int) -> np.ndarray:
        """Which of a trial's stored models left each validation row out; negative if none did."""
        task, order = self.validated_as(models > len(self.splits.fits))
        sizes = [len(valid) for _, valid in task.splits.fits]
        return np.repeat(np.arange(len(sizes)), sizes)[order] - (len(sizes) - models)

    def __getstate__(self) -> dict[str, Any]:
        # Workers need neither the raw held-out rows nor what this process has cached.
        return self.__dict__ | {"_memos": {}, "held_out": None}

    def _directions(self, settings: Settings) -> np.ndarray | None:
        if not settings.monotone:
            return None
        if self.classes > 2:
            raise SettingsError("--monotone needs a numeric target or two classes.")
        names = list(self.dataset.encoder.names)
        numbers = [
            name for name, n in zip(names, self.dataset.features.levels, strict=True) if not n
        ]
        directions = np.zeros(len(names), int)
        for name, direction in settings.monotone.items():
            if name not in numbers:
                hint = did_you_mean(name, numbers)
                raise SettingsError(f"--monotone: {name!r} is not a numeric column in use.{hint}")
            directions[names.index(name)] = 1 if direction == "up" else -1
        return -directions if self.classes and self.target.positive == 0 else directions

    def scored(self, values: np.ndarray | None) -> Any:
        """The values of a per-row array that belong to the validation rows."""
        return None if values is None else values[self.scored_rows]

    def fits(self, family: Family) -> list[slice]:
        return _consecutive([len(valid) for _, valid in self.splits.fits])

    def one_input(self) -> Features:
        return self.dataset.features.take(slice(0, 1))

    @cached_property
    def _inactive_params(self) -> set[str]:
        """Feature parameters that can change nothing on this table."""
        sample = self.dataset.features.take(subsample(self.shape.rows, 5000))
        free = self.monotone is None
        works = {
            "crosses": free and len(pipeline.crossable_columns(sample)) > 1,
            "category_pairs": free and len(discrete_columns(sample)) > 1,
            "target_encoding": len(pipeline.encodable_categories(sample)) > 0,
            "value_encoding": free and len(repeating_numbers(sample)) > 0,
            "top_columns": free,
        }
        works["selected_crosses"] = works["binned_pairs"] = works["crosses"]
        has_both = len(pipeline.groupings(sample)) and len(pipeline.crossable_columns(sample))
        works["group_scores"] = free and bool(has_both)
        return {name for name, useful in works.items() if not useful}

    def normalise(self, params: Params) -> Params:
        inactive = set(self._inactive_params)
        if not 0 < params.get("top_columns", 0) < self.shape.columns:
            inactive.add("top_columns")
        if FINER_FOLDS in params and not self._finer:
            inactive.add(FINER_FOLDS)
        params = {name: value for name, value in params.items() if name not in inactive}
        room = _MAX_ADDED_CELLS // self.shape.rows
        if room < 2 * pipeline.MAX_ENCODED_NUMBERS:
            params.pop("value_encoding", None)
        for name, columns_each in _COLUMNS_ADDED.items():
            if params.get(name, 0) * columns_each > room:
                params[name] = room // columns_each
        return params

    def train(
        self, family: Family, params: Params, fit: int | None, threads: int
    ) -> Iterator[Stage]:
        features, weights = self.dataset.features, self.dataset.weights
        config = family.config({"metric": self.metric} if family.fit is baseline.fit else params)
        if not family.reads_columns:
            features = Features(features.values[:, :0], features.levels[:0])
        if fit is None:
            rows, valid = np.arange(len(features)), np.empty(0, int)
        else:
            rows, valid = self.splits.fits[fit]
        seed = (self.seed + (0 if fit is None else 1000 * (fit + 1))) % 2**30
        if config.max_rows and len(rows) > config.max_rows:
            rows = self._sample(rows, config.max_rows, seed)
        fold = Fold(
            features if len(rows) == len(features) else features.take(rows),
            self.dataset.y[rows],
            None if weights is None else weights[rows] / (weights[rows].mean() or 1),
            features.take(valid),
            self.classes,
            seed,
            threads,
            self.monotone,
            config.features,
        )
        if self.dataset.roles.times is not None:
            fold = self._for_later_rows(fold, family)
        if fold.y.min() == fold.y.max():
            # No learner takes a single class, and none could do better than the constant.
            return baseline.fit(fold, {})
        memo = self._memos.setdefault((fit, len(rows)), {}) if len(rows) < _MEMO_UP_TO_ROWS else {}
        return pipeline.fit_pipeline(family, fold, config.model, memo)

    def _for_later_rows(self, fold: Fold, family: Family) -> Fold:
        """Keep a learner from carrying drift on into the future, other than as a straight line."""
        dates = self.dataset.encoder.dates
        if family.extrapolation == "constant":
            return fold
        # A cycle that was seen less than twice cannot be told from drift.
        cycles = [first + i for first, encoder in dates.items() for i in encoder.unrepeated]
        capped = list(dates) if family.extrapolation == "curved" else []
        return replace(fold, left_out=cycles, capped=capped)

    def _sample(self, rows: np.ndarray, count: int, seed: int) -> np.ndarray:
        """Random rows, with at least one of every class."""
        chosen = np.random.default_rng(seed).choice(rows, count, replace=False)
        if self.classes:
            y = self.dataset.y
            lost = rows[~np.isin(y[rows], y[chosen])]
            chosen = np.append(chosen, lost[np.unique(y[lost], return_index=True)[1]])
        return np.sort(chosen)

    def describe(self) -> list[str]:
        return self.dataset.describe()

    def _identified(self, actual: np.ndarray, columns: dict[str, np.ndarray]) -> pd.DataFrame:
        fold = np.repeat(np.arange(len(self.folds)), [len(rows) for rows in self.splits.folds])
        table = {"row": self.scored(self.dataset.rows), "fold": fold + 1, "actual": actual}
        return pd.DataFrame(table | columns).sort_values("row", ignore_index=True)


def shuffled_folds(rows: int) -> int:
    return 8 if rows < 2500 else 5


def _plan_folds(dataset: Dataset, settings: Settings) -> tuple[Splits, Splits | None]:
    """The folds, and their halves if a trial may be validated on those."""
    rows, holdout = len(dataset.y), None
    if rows >= HOLDOUT_FROM_ROWS and settings.folds is None:
        holdout = min(rows // 10, MAX_HOLDOUT_ROWS)
    folds = shuffled_folds(rows) if dataset.roles.times is None else _FORWARD_FOLDS
    splits = plan_splits(dataset, settings.folds or folds, settings.seed, holdout)
    may_halve = not (settings.folds or settings.fold_column or holdout or splits.refits)
    return splits, halved(splits, dataset, settings.seed) if may_halve else None


def _consecutive(lengths: list[int]) -> list[slice]:
    ends = np.cumsum(lengths).tolist()
    return [slice(end - length, end) for end, length in zip(ends, lengths, strict=True)]
