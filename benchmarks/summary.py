"""From cached runs to figures: per run, per data set, and one system against another."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import losses
from benchmarks.runs import Run
from benchmarks.systems import OURS

BEST_PEER = "best peer"
PLAIN_LIGHTGBM = "lightgbm"
# Keeps the ratio of two perfect scores at 1.
SMALLEST_LOSS = 1e-9
OVERRUN_SHARE, OVERRUN_SECONDS = 0.03, 1.0
OPTIONAL_FIGURES = ("budget", "one_row_ms", "reported_loss", "coverage")


def measure(run: Run) -> dict[str, Any]:
    figures, predictions, data = run.figures(), run.predictions(), run.case.data
    figures |= {
        "set": data.name,
        "system": str(run.entrant),
        "ours": run.entrant.name == OURS,
        "loss": losses.loss_of(run.case, predictions),
    }
    if (score := figures.pop("reported_score", None)) is not None:
        figures["reported_loss"] = 1 - score if data.kind == "binary" else score
    if data.kind in ("forecast", "regression") and "lower" in predictions:
        figures["coverage"] = losses.coverage(run.case, predictions)
    return figures


def results_of(runs: Sequence[Run]) -> pd.DataFrame:
    """A row per run. A system counts on a set only once all its windows there are done."""
    unfinished = {(run.case.data.name, run.entrant) for run in runs if not run.done}
    rows = [measure(run) for run in runs if (run.case.data.name, run.entrant) not in unfinished]
    results = pd.DataFrame(rows)
    return results.assign(
        **{name: pd.Series(results.get(name), dtype=float) for name in OPTIONAL_FIGURES}
    )


def by_set(results: pd.DataFrame, figure: str) -> pd.DataFrame:
    """Sets down and systems across, averaged over test windows."""
    table = results.pivot_table(figure, "set", "system", sort=False)
    return table[[system for system in results["system"].unique() if system in table]]


def geometric_mean(values: pd.Series) -> float:
    return float(np.exp(np.log(values).mean()))


def loss_ratios(results: pd.DataFrame) -> dict[tuple[str, str], pd.Series]:
    """Our loss over each peer's, the best peer's and our own with less time, on shared sets."""
    loss = by_set(results, "loss").clip(lower=SMALLEST_LOSS)
    ours = results.loc[results["ours"], "system"].unique()
    peers = loss.drop(columns=ours)
    if peers.shape[1] > 1:
        peers[BEST_PEER] = peers.min(axis="columns")
    ratios = {(us, peer): (loss[us] / peers[peer]).dropna() for us in ours for peer in peers}
    budgets = results[results["ours"]].groupby("system")["budget"].mean().sort_values().index
    ratios |= {(us, less): (loss[us] / loss[less]).dropna() for less, us in pairwise(budgets)}
    return {pair: ratio for pair, ratio in ratios.items() if len(ratio)}


def standings(results: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "system": us,
            "against": peer,
            "sets": len(ratio),
            "loss ratio": geometric_mean(ratio),
            "median": ratio.median(),
            "wins": (ratio < 1).sum(),
            "losses": (ratio > 1).sum(),
            "worst ratio": ratio.max(),
            "worst set": ratio.idxmax(),
        }
        for (us, peer), ratio in loss_ratios(results).items()
    )


def costs(results: pd.DataFrame) -> pd.DataFrame:
    overrun = results["fit_seconds"] - results["budget"]
    allowed = np.maximum(OVERRUN_SHARE * results["budget"], OVERRUN_SECONDS)
    columns = {
        "runs": ("loss", "size"),
        "median wall s": ("fit_seconds", "median"),
        "worst overrun s": ("overrun", "max"),
        "late runs": ("late", "sum"),
        "one row ms": ("one_row_ms", "median"),
        "batch s": ("predict_seconds", "median"),
        "model MB": ("megabytes", "median"),
        "version": ("version", lambda versions: ", ".join(versions.unique())),
    }
    results = results.assign(
        overrun=overrun.clip(lower=0),
        late=overrun > allowed,
        megabytes=results["model_bytes"] / 1e6,
    )
    return results.groupby("system", sort=False).agg(**columns).reset_index()


def score_gaps(results: pd.DataFrame) -> pd.DataFrame:
    """Test loss over the leaderboard's loss: above 1, the leaderboard was optimistic."""
    reported = by_set(results, "reported_loss").clip(lower=SMALLEST_LOSS)
    tested = by_set(results, "loss").clip(lower=SMALLEST_LOSS).reindex_like(reported)
    gaps = tested / reported
    if not gaps.empty:
        gaps.loc["geometric mean"] = gaps.apply(geometric_mean)
    return gaps


def against_lightgbm(runs: Sequence[Run]) -> pd.DataFrame:
    done = [run for run in runs if run.done]
    plain = {run.case.data.name: run for run in done if run.entrant.name == PLAIN_LIGHTGBM}
    rows = []
    for run in done:
        name = run.case.data.name
        if run.entrant.name == OURS and name in plain:
            low, high = losses.difference_interval(
                run.case, run.predictions(), plain[name].predictions()
            )
            summary = "worse" if low > 0 else "better" if high < 0 else "within noise"
            rows.append((name, str(run.entrant), low, high, summary))
    return pd.DataFrame(rows, columns=["set", "system", "from", "to", "verdict"])
