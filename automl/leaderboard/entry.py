"""One trial or ensemble, as the journal keeps it and the leaderboard shows it."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

BASELINE = "baseline"
ENSEMBLE = "ensemble"
Status = Literal["ok", "pruned", "timed out", "failed", "skipped"]


@dataclass
class Entry:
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
    planned: dict[str, Any] = field(default_factory=dict)  # `params` before any hurrying
    stages: int = 0
    refit_seconds: float = 0.0  # an estimate
    cut_short: bool = False  # by its deadline
    unconverged: bool = False  # cut short while its loss was still falling fast
    savable: bool = True  # see `Family.savable`
    loss: float = np.inf  # the surrogate's, over all folds
    first_loss: float = np.inf  # the same over the first fit, to prune others by
    worker: str = ""
    finished_at: float = 0.0  # seconds into the run, over all its sittings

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
