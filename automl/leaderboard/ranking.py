"""The record of a trial or ensemble, and the leaderboard that ranks such records."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

BASELINE = "baseline"
ENSEMBLE = "ensemble"
Status = Literal["ok", "pruned", "timed out", "failed", "skipped"]
TIE_SIGNIFICANCE = 0.05
_UNSAVED_NOTE = "it keeps training rows, so it is saved only if --families or --model names it"


@dataclass
class TrialRecord:
    """A trial's or an ensemble's hyperparameters, scores and timings."""

    model: str
    family: str
    status: Status = "ok"
    params: dict[str, Any] = field(default_factory=dict)
    note: str = ""
    fold_scores: list[float] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    fit_seconds: float = 0.0
    predict_ms: float = np.nan
    members: dict[str, float] = field(default_factory=dict)
    # The rest is for the search itself.
    number: int = 0
    planned: dict[str, Any] = field(default_factory=dict)  # `params` before scaling to budget
    stages: int = 0
    row_nanoseconds: float = 0.0  # see `Predictor.nanoseconds`; 0 if it is not estimated
    model_bytes: int = 0
    refit_seconds: float = 0.0  # an estimate
    cut_short: bool = False  # by its deadline
    unconverged: bool = False  # cut short while its loss was still falling fast
    savable: bool = True  # see `Family.savable`
    loss: float = np.inf  # the surrogate's, over all folds
    first_loss: float = np.inf  # the same over the first fit, to prune others by
    worker: str = ""
    finished_at: float = 0.0  # seconds into the run, over all its resumptions

    @property
    def score(self) -> float:
        return mean_score(self.fold_scores)

    @property
    def score_std(self) -> float:
        defined = [score for score in self.fold_scores if np.isfinite(score)]
        return float(np.std(defined, ddof=1)) if len(defined) > 1 else np.nan

    def record_scores(self, scores: dict[str, list[float]], metric: str) -> None:
        self.fold_scores = [float(score) for score in scores[metric]]
        self.metrics = {name: mean_score(folds) for name, folds in scores.items()}


def mean_score(fold_scores: list[float]) -> float:
    """The mean over the folds where the score is defined."""
    defined = [score for score in fold_scores if score == score]
    return float(sum(defined) / len(defined)) if defined else np.nan


def ranked(records: Iterable[TrialRecord], greater_is_better: bool) -> list[TrialRecord]:
    """Finished records, best first."""
    sign = -1 if greater_is_better else 1
    finished = [record for record in records if record.status == "ok"]
    return sorted(
        finished, key=lambda r: (np.nan_to_num(sign * r.score, nan=np.inf), r.loss, r.number)
    )


def best_of_each_family(records: Sequence[TrialRecord]) -> list[TrialRecord]:
    """The first record of each family, in their order."""
    first: dict[str, TrialRecord] = {}
    for record in records:
        first.setdefault(record.family, record)
    return list(first.values())


def leaderboard_table(
    records: Sequence[TrialRecord], greater_is_better: bool, selected: str | None
) -> pd.DataFrame:
    """Ranked rows, then failures, then the families that have no ranked row and why."""
    finished = ranked(records, greater_is_better)
    failed = [record for record in records if record.status == "failed"]
    shown = {record.family for record in finished + failed}
    absent = best_of_each_family([record for record in records if record.family not in shown])
    metrics = list(finished[0].metrics) if finished else []
    rows = [
        {
            "rank": position if record.status == "ok" else None,
            "model": record.model,
            "family": record.family,
            "score": record.score,
            "score_std": record.score_std,
            "fit_seconds": round(record.fit_seconds, 3),
            "predict_ms": round(record.predict_ms, 3),
            "selected": record.model == selected,
            "status": record.status,
            **{name: record.metrics.get(name, np.nan) for name in metrics},
            "fold_scores": record.fold_scores,
            "params": record.params,
            "members": record.members,
            "note": record.note or _UNSAVED_NOTE * (not record.savable and record.status == "ok"),
        }
        for position, record in enumerate(finished + failed + absent, start=1)
    ]
    columns = list(rows[0]) if rows else ["rank", "model", "family", "score"]
    return pd.DataFrame(rows, columns=columns).astype({"rank": "Int64"})


def by_family(table: pd.DataFrame) -> pd.DataFrame:
    """Each family's best row, and whether the folds can tell it from the best single model."""
    best = table.drop_duplicates("family").reset_index(drop=True)
    singles = best[(best["family"] != ENSEMBLE) & best["rank"].notna()]
    tied = [
        bool(folds) and not _differs(folds, singles["fold_scores"].iloc[0])
        for folds in best.get("fold_scores", ())
    ]
    # An ensemble above the best single model leads; it has nothing to catch up with.
    leads = (best["rank"] == 1).fillna(False).to_numpy(bool)
    best.insert(min(8, best.shape[1]), "tied_with_leader", np.array(tied, bool) | leads)
    return best


def _differs(scores: Sequence[float], others: Sequence[float]) -> bool:
    """A paired t-test, widened because folds share training rows (Nadeau and Bengio, 2003)."""
    from scipy.special import stdtr

    gaps = np.subtract(scores, others)
    gaps = gaps[np.isfinite(gaps)]
    if len(gaps) < 2 or not gaps.any():
        return False
    error = np.sqrt(gaps.var(ddof=1) * (1 / len(gaps) + 1 / (len(gaps) - 1)))
    return not error or 2 * stdtr(len(gaps) - 1, -abs(gaps.mean()) / error) < TIE_SIGNIFICANCE


def flat(leaderboard: pd.DataFrame) -> pd.DataFrame:
    """The leaderboard with its lists and dicts as JSON text, as CSV needs them."""
    nested = leaderboard.columns.intersection(["fold_scores", "params", "members"])
    return leaderboard.assign(
        **{name: [json.dumps(cell, default=repr) for cell in leaderboard[name]] for name in nested}
    )
