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
    rivals = [e for e in finished if e.family != baseline] or finished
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
        _parameters(finished),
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
    spread = {"array": charts.compact([e.score_std for e in leaders]), "color": charts.BLUE}
    traces = [
        charts.dots(scores, rows, "one fold", charts.GREY, hovertext=folds, hoverinfo="text+x"),
        charts.dots([e.score for e in leaders], range(len(leaders)), "mean ± std")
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
    rows = [
        [
            r.model,
            r.score,
            r.score_std,
            "yes" if r.tied_with_leader else "no",
            *r.fold_scores[:folds],
        ]
        for r in best.itertuples()
    ]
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


def _by_family(
    records: list[TrialRecord], families: list[str], attribute: str
) -> list[charts.Trace]:
    groups = defaultdict(list)
    for record in records:
        groups[record.family].append(record)
    traces = []
    for family in sorted(groups, key=families.index):
        group, (turn, colour) = groups[family], divmod(families.index(family), len(charts.COLOURS))
        x, y = [getattr(e, attribute) for e in group], [e.score for e in group]
        trace = charts.dots(x, y, family, charts.COLOURS[colour])
        trace["marker"]["symbol"] = turn
        traces.append(trace | {"hovertext": [record.model for record in group]})
    return traces


def _against_time(
    trials: list[TrialRecord], families: list[str], info: RunInfo, source: str
) -> Chart:
    trials = sorted(trials, key=lambda trial: trial.finished_at)
    better = np.fmax if info.greater_is_better else np.fmin
    best = charts.guide(
        [t.finished_at for t in trials], better.accumulate([t.score for t in trials])
    )
    best["line"]["shape"] = "hv"
    return Chart(
        "Score against time",
        f"Each trial when it finished; the dashed line is the best so far. {source}",
        [best, *_by_family(trials, families, "finished_at")],
        charts.axes("seconds into the run", info.metric, {"rangemode": "tozero"}),
        height=360,
    )


def _against_latency(
    records: list[TrialRecord], families: list[str], saved: TrialRecord, metric: str, source: str
) -> Chart:
    ring = {"symbol": "circle-open", "size": 18, "color": "#101828", "line": {"width": 2}}
    traces = _by_family(records, families, "predict_ms")
    traces.append(charts.dots([saved.predict_ms], [saved.score], marker=ring, hoverinfo="skip"))
    return Chart(
        "Score against latency",
        f"The ring marks the saved model; --max-latency-ms asks for a quicker one. {source}",
        traces,
        charts.axes(
            "milliseconds to predict one row",
            metric,
            {"type": "log", "dtick": "D2", "minorloglabels": "complete"},
        ),
        height=360,
    )


def _parameters(finished: list[TrialRecord]) -> Block:
    families = defaultdict(list)
    for record in finished:
        families[record.family].append(record)
    title, rows = "The parameters that mattered", []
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
    """Adjusted R² of the trials' ranks on a parameter, whose `values` are in rank order."""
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
