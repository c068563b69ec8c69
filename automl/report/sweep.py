"""The HTML report of a sweep: its summary, leaderboard, diagnostics and data."""

import importlib
import math
import os
import shlex
import time
from pathlib import Path
from typing import Any, Unpack

from automl.errors import AutoMLError, SettingsError, count
from automl.keywords import ReportKeywords
from automl.leaderboard.ranking import BASELINE, TrialRecord, leaderboard_table, ranked
from automl.leaderboard.selection import CandidateModel
from automl.model.tabular import TabularModel
from automl.report.blocks import Block, Command, Notes, Section, Table, Tiles, number, write_page
from automl.report.models import comparison_section, leaderboard_section
from automl.report.profile import columns_table, describe_table, guardrail_notes
from automl.report.sample import Request
from automl.report.views import view_of
from automl.schema.cells import subsample
from automl.settings import ColumnOptions, ReportOptions, flag, with_options
from automl.storage.journal import RunSummary
from automl.storage.run import Run
from automl.storage.snapshot import Job, restore_job

_UNTIMED_SECONDS = 1.0  # for the explanations of a sweep that has no deadline
_WRITING_SECONDS = 0.2  # kept back from them, for what follows
_PROFILED_CELLS = 60_000
_PROFILED_ROWS = (300, 5000)
_PROFILED_COLUMNS = 100
_NOT_PATHS = ("the table", "standard input")


def preload(task: str) -> None:
    """Import what a task's page needs, so that a sweep need not do so in its last second."""
    view_of(task)
    if task == "regression":
        importlib.import_module("statsmodels.regression.linear_model")


def write_sweep_report(run: Run, job: Job, candidate: CandidateModel, seconds: float) -> None:
    """Write the page at the end of a sweep, with the explanations that fit in `seconds`."""
    seconds = min(seconds - _WRITING_SECONDS, _UNTIMED_SECONDS)
    _write(Request(run, job, candidate, time.monotonic() + seconds))


@with_options(ReportOptions)
def write_report(
    run: os.PathLike[str] | str, *, trust: bool = False, **options: Unpack[ReportKeywords]
) -> Path:
    """Write a run's HTML report again, with the explanations that the sweep had no time for.

    Parameters
    ----------
    run : Run or path
        A run, or its folder.
    trust : bool, default False
        Whether the run may import code that it names, such as a custom metric.

    Returns
    -------
    pathlib.Path
        The page, report.html in the run's folder.

    Examples
    --------
    >>> automl.write_report(automl.sweep("penguins", target="species"))
    """
    given, opened = ReportOptions.of(options), Run(Path(run), trust)
    with opened.folder.locked():
        name = opened.model.metadata.name
        job = restore_job(opened.folder, {}, opened.trust)
        if given.series and not job.settings.id_columns:
            raise SettingsError("--series is for a forecast with --id-columns.")
        candidate = opened.candidate(job, name)
        deadline = time.monotonic() + (given.time_budget or math.inf)
        _write(Request(opened, job, candidate, deadline, given.series))
    return opened.report


def _write(request: Request) -> None:
    run, job = request.run, request.job
    info, summary, records = run.info, run.summary, run.records
    view = view_of(info.task)
    table = leaderboard_table(records, info.greater_is_better, summary.selected)
    saved = next(record for record in records if record.model == summary.selected)
    opening = [
        _summary(run, summary, records, saved, view.BASELINE),
        leaderboard_section(table, info, list(saved.metrics)),
        comparison_section(table, records, saved, info, view.BASELINE),
    ]
    # Before the explanations, which take whatever time is left.
    closing = [_data(run, job), _repeat(run)]
    sections = opening + view.sweep_sections(request) + closing
    title = f"Predicting {job.settings.target}" if view.BASELINE else info.task.capitalize()
    size = f"{count(len(job.table), 'row')}, {count(job.table.shape[1], 'column')}"
    kind, subtitle = f"Sweep report: {info.task}", f"{info.source}: {size}"
    write_page(run.folder.report_file, kind, title, subtitle, sections)


def _summary(
    run: Run,
    summary: RunSummary,
    records: list[TrialRecord],
    saved: TrialRecord,
    baseline_family: str,
) -> Section:
    info, metric = run.info, run.info.metric
    finished = [record for record in ranked(records, info.greater_is_better) if record.savable]
    baseline = next((record for record in finished if record.family == baseline_family), None)
    families = {record.model: record.family for record in records}
    made_of = ", ".join(dict.fromkeys(families[name] for name in saved.members)) or saved.family
    kind = f"blends {len(saved.members)} models" if len(saved.members) > 1 else "is one model"
    direction = "higher" if info.greater_is_better else "lower"
    lead = (
        f"The saved model, {saved.model}, {kind} ({made_of}). Its {metric} is "
        f"{number(saved.score)}, where {direction} is better, measured over {info.validation}."
    )
    spread = f"± {number(saved.score_std, 2)} between folds"
    tiles = [(f"Validation {metric}", number(saved.score), spread)]
    warnings = []
    if baseline is not None:
        sign = 1 if info.greater_is_better else -1
        pairs = zip(saved.fold_scores, baseline.fold_scores, strict=True)
        wins = sum(sign * (ours - theirs) > 0 for ours, theirs in pairs)
        folds = f"{wins} of {len(saved.fold_scores)} folds"
        lead += f" The baseline scores {number(baseline.score)}; the model beats it in {folds}."
        about = "always the same guess" if baseline.family == BASELINE else baseline.model
        tiles.append((f"Baseline {metric}", number(baseline.score), about))
        if 2 * wins <= len(saved.fold_scores) or not sign * (saved.score - baseline.score) > 0:
            warnings.append("The model is not clearly better than the baseline.")
    if metric in summary.test_scores:
        tiles.append((f"Test {metric}", number(summary.test_scores[metric]), "on rows held out"))
    trials = [record for record in records if record.number > 0]
    seconds = max((record.finished_at for record in records), default=0.0)
    tiles.append(("Trials", f"{len(trials):,}", f"in {number(seconds, 3)} s"))
    if math.isfinite(saved.predict_ms):
        tiles.append(("Latency", f"{number(saved.predict_ms, 2)} ms", "to predict one row"))
    if not summary.stopped:
        warnings.append(
            "The sweep did not finish, so the charts may include trials that the saved model "
            "lacks. `automl resume` finishes it."
        )
    blocks: list[Block] = [Tiles(tiles)]
    if warnings:
        blocks.append(Notes(warnings, warning=True))
    notes = [f"The search stopped because {summary.stopped}."] * bool(summary.stopped)
    notes += summary.notes
    if finished[0].model != saved.model:
        limited = " It also keeps to --max-latency-ms." * ("max_latency_ms" in info.settings)
        notes.append(
            f"{finished[0].model} ranks higher, but luck flatters the best of many scores. "
            f"The choice of model allows for that.{limited}"
        )
    guardrails = guardrail_notes(run.guardrails)
    if guardrails.warning:
        blocks.append(guardrails)
    else:
        notes += guardrails.lines
    if notes:
        blocks.append(Notes(notes))
    if scores := summary.test_scores:
        shown = [name for name in scores if name in saved.metrics] or list(scores)
        rows: list[list[Any]] = [
            ["validation", *(saved.metrics.get(name) for name in shown)],
            ["test", *(scores[name] for name in shown)],
        ]
        if baseline_scores := summary.baseline_test_scores:
            rows.append(["test, by the baseline", *map(baseline_scores.get, shown)])
        caption = "The test rows were scored once, after the model was chosen."
        blocks.append(Table("Validation and test", caption, ["rows", *shown], rows))
    return Section("Summary", blocks, lead)


def _data(run: Run, job: Job) -> Section:
    """A quick profile, without the target: the sweep has already run the guardrails on all rows."""
    settings, model = job.settings, run.model
    roles = settings.roles() | dict.fromkeys(settings.id_columns, "series")
    names = [n for i, n in enumerate(job.table.columns) if i < _PROFILED_COLUMNS or n in roles]
    limit = min(max(_PROFILED_CELLS // len(names), _PROFILED_ROWS[0]), _PROFILED_ROWS[1])
    table = job.table[names].iloc[subsample(len(job.table), limit)]
    # A sample can look like another type than its whole column.
    used = model.encoder.schema.columns if isinstance(model, TabularModel) else []
    types = {column.name: column.type for column in used if column.name in names}
    options = ColumnOptions.model_construct(
        **settings.reading(),
        types=types | dict.fromkeys(settings.id_columns, "category"),
        missing=settings.missing,
        drop=[name for name in settings.drop if name in names],
    )
    blocks: list[Block] = [Notes(run.info.description, "What the sweep inferred")]
    try:
        facts = describe_table(table, options)
    except AutoMLError as error:
        return Section("Data", [*blocks, Notes([f"A sample could not be profiled: {error}"])])
    for column in facts["columns"]:
        role = ("feature" if column["name"] in types else "unused") if used else column["role"]
        column["role"] = roles.get(column["name"], role)
    caption = f"From {len(table):,} of the {count(len(job.table), 'row')}"
    if len(names) < job.table.shape[1]:
        caption += f" and {len(names):,} of the {job.table.shape[1]:,} columns"
    caption += "; `automl profile` describes them all."
    if table.shape == job.table.shape:
        caption = f"From all {count(len(table), 'row')}."
    return Section("Data", [*blocks, columns_table(facts, caption)])


def repeat_command(run: Run) -> str:
    source = run.info.source
    is_gone = source in _NOT_PATHS or "://" in source
    words = ["automl", "sweep", str(run.folder.data_file) if is_gone else source]
    options = dict(sorted(run.info.settings.items(), key=lambda item: item[0] != "target"))
    if is_gone:
        options.pop("query", None)
    if run.folder.test_file.exists():
        options["test"] = run.folder.test_file
    if options.get("space"):
        options["space"] = "SPACE.toml"
    for name, value in options.items():
        words += _flag_words(name, value)
    return shlex.join(words)


def _flag_words(name: str, value: Any) -> list[str]:
    if value is None or value in ([], {}):
        return []
    if isinstance(value, bool) and name != "positive_class":
        return [flag(name if value else f"no_{name}")]
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    text = text.removesuffix(".0") if isinstance(value, float) else text
    return [f"{flag(name)}={text}"] if text.startswith("-") else [flag(name), text]


def _repeat(run: Run) -> Section:
    caption = "Runs the same sweep again, into a new folder."
    if run.info.settings.get("space"):
        caption += " SPACE.toml stands for your search space, which run.json records."
    data = " DATA" * (isinstance(run.model, TabularModel) or "known_columns" in run.info.settings)
    predict = f"automl predict {shlex.quote(str(run.path))}{data} --out predictions.csv"
    sweep = Command(repeat_command(run), caption)
    return Section("Commands", [sweep, Command(predict, "Uses the saved model.")])
