"""Checks whether shuffled folds flatter a table, by comparing them with grouped and forward ones.

A small forest is cross-validated both ways on a sample, and scored on the same rows.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from automl.checks.leakage import Evidence, correlation, explained, ranks
from automl.errors import DataError, Finding
from automl.features.table_encoder import TableEncoder
from automl.schema.cells import factorize, matches, take
from automl.schema.inference import named_like_key, written_type
from automl.settings import ColumnOptions
from automl.tasks.roles import read_groups, read_times
from automl.tasks.splits import deal, periods, strata_of

_MIN_ROWS, _SAMPLE_ROWS, _SAMPLE_COLUMNS = 100, 3000, 30
_FOLDS, _TREES = 3, 16
_MAX_GROUP_COLUMNS, _MAX_TIME_COLUMNS = 3, 2
_MIN_KEYS, _MIN_GROUPS, _MANY_GROUPS = 8, 20, 100
_ROWS_OF_A_GROUP, _ROWS_OF_A_RUN = 100, 10
# A gap in squared error is clear from this many standard errors, if it is also this share of the
# error, or this share of what the model seemed to explain.
_STANDARD_ERRORS, _SHARE_OF_ERROR, _SHARE_OF_GAIN = 3.0, 0.2, 0.3
_LIFETIME_SECONDS = 30 * 365.25 * 86400

_ENTITY = re.compile(
    r"(patient|subject|participant|person|customer|client|user|member|account|student|employee"
    r"|household|speaker|player|animal|device|machine|sensor|session|serial|(^|_)(mrn|pid|uid))"
    r"[\W_]*(id|key|no|nr|num|number|name|code)?\W*$",
    re.IGNORECASE,
)
# Keys into a fixed list, to which new rows bring no new values.
_LOOKUP = re.compile(r"zip|postal|postcode|type|categor|status|region|country|city", re.IGNORECASE)
_BIRTH = re.compile(r"birth|born|dob|bday|geburt|naissance|nacimiento|nasc", re.IGNORECASE)
_TIME = re.compile(r"time|date|epoch|(^|_)(ts|at)$", re.IGNORECASE)

Fits = list[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Split:
    """A stricter way to validate. `groups` or `times` has a value for each row of the table."""

    column: str
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    is_key: bool = False
    ratio: float = 1.0  # of the stricter error to the shuffled one
    figures: str = ""

    def finding(self) -> Finding:
        name = repr(self.column)
        if self.times is None:
            cause, remedy = f"Rows of one {name} are alike", f"keeps each {name} in one fold"
        else:
            cause, remedy = f"Rows close in {name} are alike", "predicts later rows from earlier"
        message = (
            f"{cause}, so shuffled folds flatter the score: a quick model has {self.figures}. "
            f"Validation therefore {remedy}. If future rows will be like a random sample of "
            "these, pass --split random."
        )
        return Finding("split", [self.column], message)


@dataclass(frozen=True)
class SplitCheck:
    """Compares shuffled cross-validation with grouped and forward folds."""

    table: pd.DataFrame
    options: ColumnOptions
    encoder: TableEncoder
    evidence: Evidence
    rows: np.ndarray  # the training rows, without duplicates
    y: np.ndarray

    def stricter_split(self) -> Split | None:
        """The split under which a model does clearly worse than on shuffled folds, if any."""
        if len(self.rows) < _MIN_ROWS or not self.encoder.encoders:
            return None
        grouped = _clearest(self._compare(split, split) for split in self._group_columns())
        # With the groups' own effect learned, that of time stands out.
        forward = _clearest(self._compare(split, grouped) for split in self._time_columns())
        if not (forward and grouped):
            return forward or grouped
        assert grouped.groups is not None and forward.times is not None
        # Where the same shops report on the same days, the future holds new days, not new shops.
        cells = pd.DataFrame({"group": grouped.groups, "time": forward.times}).iloc[self.rows]
        is_panel = len(cells.drop_duplicates()) > cells.nunique().prod() / 2
        return forward if is_panel or forward.ratio > grouped.ratio else grouped

    def _time_columns(self) -> Iterator[Split]:
        types = {column.name: column.type for column in self.encoder.schema.columns}
        types |= {name: written_type(self.table[name]) or "text" for name in self.options.drop}
        names = [
            name
            for name, kind in types.items()
            if not _BIRTH.search(name)
            and (kind == "date" or (kind == "number" and self._holds_unix_times(name)))
        ]
        # The column that dates the row itself tells most about the target, or comes first.
        names.sort(key=lambda name: -round(self.evidence.scores.get(name, 1), 1))
        for name in names[:_MAX_TIME_COLUMNS]:
            with suppress(DataError):
                times = read_times(self.table, name, self.options)
                known = times[self.evidence.rows]
                known = known[~np.isnan(known)]
                if len(known) < 0.9 * len(self.evidence.rows) or len(np.unique(known)) < 6:
                    continue
                in_order = abs(correlation(ranks(known), np.arange(len(known)))) > 0.5
                # Unordered dates that span a lifetime describe the row, as a birth date does.
                if in_order or types[name] != "date" or np.ptp(known) < _LIFETIME_SECONDS:
                    yield Split(name, times=np.where(np.isnan(times), np.nanmin(times), times))

    def _holds_unix_times(self, name: str) -> bool:
        if not _TIME.search(name):
            return False
        first = pd.to_numeric(self.table[name].iloc[:100], errors="coerce").dropna()
        return any(first.between(6e8 * unit, 3e9 * unit).all() for unit in (1, 1e3))

    def _group_columns(self) -> Iterator[Split]:
        evidence = self.evidence
        ranked = [(-2.0, name) for name in self.options.drop if _named_like_entity(name)]
        for column in self.encoder.schema.columns:
            values = evidence.columns[column.name]
            name, score = column.name, evidence.scores[column.name]
            if column.type == "category":
                # Not by its codes: rare labels share one.
                levels = len(factorize(take(self.table[name], evidence.rows))[1])
                may_group = levels >= (_MIN_KEYS if _ENTITY.search(name) else _MIN_GROUPS)
            else:
                may_group = column.type == "number" and _acts_as_label(name, values, evidence.y)
            if may_group:
                ranked.append((-score - _named_like_entity(name), name))
        for _, name in sorted(ranked)[:_MAX_GROUP_COLUMNS]:
            groups = read_groups(self.table[name])
            sizes = np.bincount(groups[self.rows])
            sizes = sizes[sizes > 0]
            repeats = sizes[sizes > 1].sum() > 0.2 * len(self.rows)
            if repeats and len(sizes) >= _MIN_KEYS and sizes.max() < 0.3 * len(self.rows):
                yield Split(name, groups, is_key=self._is_key(name, sizes))

    def _is_key(self, name: str, sizes: np.ndarray) -> bool:
        """Whether new rows may well bring new values, as they do of patients and not of towns."""
        if _named_like_entity(name):
            return True
        labels = factorize(take(self.table[name], self.evidence.rows))[1]
        numbered = matches(labels, r"^[^.]*\d[^.]*$").all() and not _LOOKUP.search(name)
        return bool(numbered and len(sizes) >= _MANY_GROUPS and sizes.mean() <= 50)

    def _compare(self, split: Split, encoded: Split | None) -> Split | None:
        random = np.random.default_rng(self.options.seed)
        if split.times is not None:
            order = np.argsort(split.times[self.rows], kind="stable")
            runs = np.empty(len(order), int)
            runs[order] = np.arange(len(order)) // _ROWS_OF_A_RUN
            chosen = _sample_of_groups(runs, random)
            units = np.unique(split.times[self.rows[chosen]], return_inverse=True)[1]
            # On average these train on as many rows as the shuffled folds do.
            period = periods(units, np.linspace(0.5, 1, _FOLDS + 1)[:-1])
            strict = [(period < k, period == k) for k in range(1, period.max() + 1)]
        else:
            assert split.groups is not None
            chosen = _sample_of_groups(split.groups[self.rows], random)
            units = pd.factorize(split.groups[self.rows[chosen]])[0]
            strict = _k_fold(deal(strata_of(self.y[chosen]), units, _FOLDS, self.options.seed))
        y = self.y[chosen]
        y = y if y.dtype.kind == "f" else np.unique(y, return_inverse=True)[1]
        if not strict or np.ptp(y) == 0:
            return None
        # An ordinary category is meant to be learned, so only what other columns give away counts.
        x = self._features(chosen, None if split.groups is None else split.column)
        keys = None
        if encoded and encoded.is_key and encoded.groups is not None:
            keys = pd.factorize(encoded.groups[self.rows[chosen]])[0]
        scored = np.any([valid for _, valid in strict], axis=0)
        shuffled = _k_fold(deal(strata_of(y), None, _FOLDS, self.options.seed))
        loose, tight = (_out_of_fold(x, y, fits, keys)[scored] for fits in (shuffled, strict))
        if (ratio := _clear_gap(_as_matrix(y)[scored], loose, tight, units[scored])) is None:
            return None
        (name, before), (_, after) = _score(y[scored], loose), _score(y[scored], tight)
        where = "later rows" if split.groups is None else f"unseen values of {split.column!r}"
        figures = f"{name} {before:.3g} on shuffled folds and {after:.3g} on {where}"
        return replace(split, ratio=ratio, figures=figures)

    def _features(self, chosen: np.ndarray, without: str | None) -> np.ndarray:
        scores = self.evidence.scores
        names = sorted(self.encoder.schema.names, key=lambda name: -scores[name])
        encoder = self.encoder.without({*names[_SAMPLE_COLUMNS:], without or ""})
        values = encoder.values(self.table, self.options, self.rows[chosen])
        # Trees split faster on a value below all others than on a missing one.
        values = np.where(np.isnan(values), np.fmin.reduce(values, initial=0) - 1, values)
        return np.column_stack([values, np.zeros(len(values), np.float32)])


def _clearest(splits: Iterable[Split | None]) -> Split | None:
    return max(filter(None, splits), key=lambda split: split.ratio, default=None)


def _named_like_entity(name: str) -> bool:
    return bool(_ENTITY.search(name) or (named_like_key(name) and not _LOOKUP.search(name)))


def _acts_as_label(name: str, values: np.ndarray, y: np.ndarray) -> bool:
    """Whether a number names something: neighbouring values say much less than equal ones."""
    if len(pd.unique(values)) < _MIN_GROUPS:
        return False
    codes = np.unique(values, return_inverse=True)[1]
    if _ENTITY.fullmatch(name):
        return True
    exact = explained(codes, y)
    return exact > 0.05 and explained(codes // 4, y) < 0.6 * exact


def _sample_of_groups(groups: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Positions of rows from some of the groups: a sample of rows would break up the repeats."""
    if len(groups) <= _SAMPLE_ROWS:
        return np.arange(len(groups))
    sizes = np.bincount(groups)
    kept = np.minimum(sizes, max(_ROWS_OF_A_GROUP, _SAMPLE_ROWS // int((sizes > 0).sum())))
    order = random.permutation(len(sizes))
    kept[order[np.cumsum(kept[order]) > _SAMPLE_ROWS]] = 0
    return np.flatnonzero(random.random(len(groups)) * sizes[groups] < kept[groups])


def _k_fold(fold: np.ndarray) -> Fits:
    return [(fold != k, fold == k) for k in np.unique(fold) if (fold != k).any()]


def _as_matrix(y: np.ndarray) -> np.ndarray:
    """Indicators of the classes, or amounts with their extremes cut, so that none decides alone."""
    if y.dtype.kind != "f":
        return (y[:, None] == np.unique(y)).astype(float)
    low, high = np.quantile(y, [0.005, 0.995])
    return (y.clip(low, high) if low < high else y)[:, None]


def _out_of_fold(x: np.ndarray, y: np.ndarray, fits: Fits, keys: np.ndarray | None) -> np.ndarray:
    from sklearn.ensemble import ExtraTreesRegressor

    targets = _as_matrix(y)
    predictions = np.zeros(targets.shape)
    # Trees grow on a few mixtures of many classes; their leaves then average every class.
    guide = targets @ np.random.default_rng(0).normal(size=(targets.shape[1], 4))
    guide = targets[:, 0] if targets.shape[1] <= 2 else guide
    for train, valid in fits:
        inputs = x if keys is None else np.column_stack([x, _target_encoded(keys, guide, train)])
        forest = ExtraTreesRegressor(_TREES, min_samples_leaf=3, max_features=0.7, random_state=0)
        for leaves in forest.fit(inputs[train], guide[train]).apply(inputs).T:
            predictions[valid] += _means(leaves, targets, train, 0)[valid] / _TREES
    return predictions


def _means(keys: np.ndarray, values: np.ndarray, source: np.ndarray, prior: float) -> np.ndarray:
    """For each row, the mean of the `source` rows with its key, pulled toward that of them all."""
    totals = np.zeros((keys.max() + 1, values.shape[1]))
    np.add.at(totals, keys[source], values[source])
    counts = np.bincount(keys[source], minlength=len(totals))[:, None] + prior
    return ((totals + prior * values[source].mean(axis=0)) / np.maximum(counts, 1e-9))[keys]


def _target_encoded(keys: np.ndarray, values: np.ndarray, train: np.ndarray) -> np.ndarray:
    values = values.reshape(len(keys), -1)
    encoded = _means(keys, values, train, 1)
    for others, own in _k_fold(np.random.default_rng(0).integers(5, size=len(keys))):
        encoded[train & own] = _means(keys, values, train & others, 1)[train & own]
    return encoded


def _clear_gap(
    truth: np.ndarray, shuffled: np.ndarray, strict: np.ndarray, units: np.ndarray
) -> float | None:
    """The ratio of the two squared errors, if it is large and beyond chance."""
    before, after = (np.square(truth - each).sum(axis=1) for each in (shuffled, strict))
    gap, variance = (after - before).mean(), truth.var(axis=0).sum()
    # Rows of one group or time err together, so they count as one observation.
    error = np.linalg.norm(np.bincount(units, after - before - gap)) / len(units)
    gain = variance - before.mean()
    large = gap > _SHARE_OF_ERROR * before.mean() or (
        gap > _SHARE_OF_GAIN * gain and min(gap, gain) > 0.02 * variance
    )
    if large and gap > _STANDARD_ERRORS * error and gap > 1e-3 * variance:
        return float(after.mean() / max(before.mean(), 1e-12))
    return None


def _score(y: np.ndarray, predictions: np.ndarray) -> tuple[str, float]:
    from sklearn.metrics import roc_auc_score

    if y.dtype.kind == "f":
        return "rmse", float(np.sqrt(np.mean(np.square(y - predictions[:, 0]))))
    if predictions.shape[1] == 2 and np.ptp(y) > 0:
        return "roc_auc", float(roc_auc_score(y, predictions[:, 1]))
    return "accuracy", float(np.mean(predictions.argmax(axis=1) == y))
