"""The sections that compare a sweep's models, whatever its task."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from automl.errors import count
from automl.leaderboard.ranking import ENSEMBLE, TrialRecord, best_of_each_family, by_family, ranked
from automl.report import charts
from automl.report.blocks import Block, Cell, Chart, Notes, Section, Table, number
from automl.storage.folder import RunInfo

_MAX_ROWS = 300
_MAX_FOLD_COLUMNS = 10
_TRIALS_TO_COMPARE = 8
_MIN_SHARE = 0.05


def settings_text(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={_value(value)}" for name, value in values.items())


def _value(value: Any) -> str:
    return number(value, 3) if isinstance(value, float) else str(value)


def leaderboard_section(table: pd.DataFrame, info: RunInfo, metrics: list[str]) -> Section:
    shown = table[(np.arange(len(table)) < _MAX_ROWS) | table["selected"]]
    others = [name for name in metrics if name != info.metric and name in table]
    rows = []
    for row in shown.to_dict("records"):
        finished = row["status"] == "ok"
        marks = ["saved"] * row["selected"] + [row["status"]] * (not finished)
        details = [row["note"], settings_text(row["members"] or row["params"])]
        figures = ["score", "score_std", "family", "fit_seconds", "predict_ms", *others]
        rows.append(
            [
                int(row["rank"]) if finished else None,
                row["model"] + "".join(f" ({mark})" for mark in marks),
                *(row[name] if finished else None for name in figures),
                Cell("; ".join(filter(None, details)), long=True),
            ]
        )
    direction = "higher" if info.greater_is_better else "lower"
    caption = (
        f"Ranked by {info.metric}, where {direction} is better: the mean over {info.validation}. "
        "Click a heading to sort."
    )
    if len(shown) < len(table):
        caption += f" The first {_MAX_ROWS} of {len(table):,} rows; leaderboard.csv has them all."
    columns = ["rank", "model", info.metric, "std", "family", "fit (s)", "predict (ms)", *others]
    marked = int(shown["selected"].to_numpy().argmax())
    return Section("Leaderboard", [Table("", caption, [*columns, "details"], rows, marked=marked)])


def comparison_section(
    table: pd.DataFrame,
    records: list[TrialRecord],
    saved: TrialRecord,
    info: RunInfo,
    baseline: str,
) -> Section:
    finished = ranked(records, info.greater_is_better)
    source = f"From the validation scores, over {info.validation}."
    # A baseline far behind would squeeze every other model into one line.
    rivals = [r for r in finished if r.family != baseline] or finished
    families = [leader.family for leader in best_of_each_family(finished)]
    near = _without_stragglers(rivals)
    trials = [record for record in near if record.family != ENSEMBLE] or finished
    left_out = len(rivals) - len(near)
    some = f"Not drawn: {count(left_out, 'model')} far behind. " * bool(left_out) + source
    blocks: list[Block] = [
        _folds_chart(best_of_each_family(rivals), info.metric, source),
        _members(saved, records, info.metric),
        _folds_table(table, source),
        _against_time(trials, families, info, some),
        _against_latency(near, families, saved, info.metric, some),
        _hyperparameters(finished),
    ]
    return Section("Algorithms", blocks)


def _without_stragglers(records: list[TrialRecord]) -> list[TrialRecord]:
    """`records` are ranked. Those far beyond the usual distance from the best are left out."""
    gaps = [abs(record.score - records[0].score) for record in records]
    far = 4 * gaps[3 * len(gaps) // 4] or np.inf
    return [record for record, gap in zip(records, gaps, strict=True) if not gap > far]


def _folds_chart(leaders: list[TrialRecord], metric: str, source: str) -> Chart:
    scores = [score for leader in leaders for score in leader.fold_scores]
    rows = [row for row, leader in enumerate(leaders) for _ in leader.fold_scores]
    folds = [f"fold {k + 1}" for leader in leaders for k in range(len(leader.fold_scores))]
    spread = {"array": charts.compact([r.score_std for r in leaders]), "color": charts.BLUE}
    traces = [
        charts.dots(scores, rows, "one fold", charts.GREY, hovertext=folds, hoverinfo="text+x"),
        charts.dots([r.score for r in leaders], range(len(leaders)), "mean ± std")
        | {"error_x": spread, "hoverinfo": "x", "marker": {"color": charts.BLUE, "size": 10}},
    ]
    names = [leader.family for leader in leaders]
    return Chart(
        "Algorithms, fold by fold",
        f"Each family's best model. {source}",
        traces,
        charts.rows_layout(names, metric),
        height=charts.rows_height(names) + 60,
    )


def _folds_table(table: pd.DataFrame, source: str) -> Table:
    best = by_family(table)
    best = best[best["rank"].notna()]
    folds = min(len(best["fold_scores"].iloc[0]), _MAX_FOLD_COLUMNS)
    rows = []
    for row in best.itertuples():
        tied = "yes" if row.tied_with_leader else "no"
        rows.append([row.model, row.score, row.score_std, tied, *row.fold_scores[:folds]])
    return Table(
        "Each family's best model",
        f"A model is tied if a paired test cannot tell it from the best single one. {source}",
        ["model", "mean", "std", "tied with the best", *(f"fold {k + 1}" for k in range(folds))],
        rows,
    )


def _members(saved: TrialRecord, records: list[TrialRecord], metric: str) -> Table:
    by_name = {record.model: record for record in records}
    rows = []
    for name, weight in (saved.members or {saved.model: 1.0}).items():
        params = Cell(settings_text(by_name[name].params), long=True)
        rows.append([name, Cell(f"{weight:.0%}", weight), by_name[name].score, params])
    caption = "Each member's own validation score. Click its parameters to see them all."
    columns = ["member", "weight", metric, "parameters"]
    return Table("Members of the saved model", caption, columns, rows, wide=False)


def _by_family(records: list[TrialRecord]) -> dict[str, list[TrialRecord]]:
    groups = defaultdict(list)
    for record in records:
        groups[record.family].append(record)
    return groups


def _scores_against(
    name: str, records: list[TrialRecord], families: list[str]
) -> list[charts.Trace]:
    traces, groups = [], _by_family(records)
    for family in sorted(groups, key=families.index):
        x, y = [getattr(r, name) for r in groups[family]], [r.score for r in groups[family]]
        trace = charts.group_dots(x, y, family, families.index(family))
        traces.append(trace | {"hovertext": [record.model for record in groups[family]]})
    return traces


def _against_time(
    trials: list[TrialRecord], families: list[str], info: RunInfo, source: str
) -> Chart:
    trials = sorted(trials, key=lambda trial: trial.finished_at)
    better = np.fmax if info.greater_is_better else np.fmin
    so_far = better.accumulate([trial.score for trial in trials])
    best = charts.guide([trial.finished_at for trial in trials], so_far)
    best["line"]["shape"] = "hv"
    return Chart(
        "Score against time",
        f"Each trial when it finished; the dashed line is the best so far. {source}",
        [best, *_scores_against("finished_at", trials, families)],
        charts.axes("seconds into the run", info.metric, {"rangemode": "tozero"}),
        height=360,
    )


def _against_latency(
    records: list[TrialRecord], families: list[str], saved: TrialRecord, metric: str, source: str
) -> Chart:
    logarithmic = {"type": "log", "dtick": "D2", "minorloglabels": "complete"}
    ring = {"symbol": "circle-open", "size": 18, "color": "#101828", "line": {"width": 2}}
    traces = _scores_against("predict_ms", records, families)
    traces.append(charts.dots([saved.predict_ms], [saved.score], marker=ring, hoverinfo="skip"))
    return Chart(
        "Score against latency",
        f"The ring marks the saved model; --max-latency-ms asks for a quicker one. {source}",
        traces,
        charts.axes("milliseconds to predict one row", metric, logarithmic),
        height=360,
    )


def _hyperparameters(finished: list[TrialRecord]) -> Block:
    title, rows, families = "The parameters that mattered", [], _by_family(finished)
    compared = {name: group for name, group in families.items() if len(group) >= _TRIALS_TO_COMPARE}
    for family, trials in compared.items():
        names = dict.fromkeys(name for trial in trials for name in trial.params)
        values = {name: [trial.params.get(name) for trial in trials] for name in names}
        shares = {name: explained_share(tried) for name, tried in values.items()}
        rows += [
            [family, name, Cell(f"{shares[name]:.0%}", shares[name]), *_tried(values[name])]
            for name in sorted(shares, key=lambda name: -shares[name])[:5]
            if shares[name] >= _MIN_SHARE
        ]
    if not rows:
        why = f"No family had the {_TRIALS_TO_COMPARE} finished trials that it takes to tell."
        return Notes(["No parameter stood out from chance." if compared else why], title)
    caption = (
        "The share of the variation in a family's ranking that goes with one parameter, beyond "
        "chance. Trials are no random sample, so read it as a hint."
    )
    return Table(title, caption, ["family", "parameter", "share", "best trial's", "tried"], rows)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def explained_share(values: list[Any]) -> float:
    """Adjusted R² of the trials' ranks on a hyperparameter, given its `values` by rank."""
    keys = [str(value) for value in values]
    numbers = [value for value in values if _is_number(value)]
    if len(set(numbers)) > 3:
        cuts = np.quantile(numbers, [1 / 3, 2 / 3])
        keys = [f"third {np.searchsorted(cuts, v)}" if _is_number(v) else str(v) for v in values]
    groups = np.unique(keys, return_inverse=True)[1]
    if not 0 < groups.max() < len(values) / 2:
        return 0.0
    ranks = np.arange(len(values))
    within = ranks - (np.bincount(groups, ranks) / np.bincount(groups))[groups]
    return float(1 - within @ within / (len(ranks) - groups.max() - 1) / ranks.var(ddof=1))


def _tried(values: list[Any]) -> tuple[str, Cell]:
    numbers = sorted({value for value in values if _is_number(value)})
    names = ["default" if value is None else _value(value) for value in values]
    tried = sorted({name for name, v in zip(names, values, strict=True) if not _is_number(v)})
    ends = " to ".join(dict.fromkeys(map(_value, numbers[:1] + numbers[-1:])))
    return names[0], Cell(", ".join(filter(None, [ends, *tried])), long=True)
