"""The options as keywords, for editors. Written by `python -m scripts.reference`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict


class ReportKeywords(TypedDict, total=False):
    time_budget: float | str | None
    series: list[Any] | str


class ReadKeywords(TypedDict, total=False):
    sheet: str | None
    query: str | None
    encoding: str | None
    separator: str | None
    header: bool | None
    decimal: str | None
    date_order: str | None


class ResumeKeywords(TypedDict, total=False):
    time_budget: float | str | None
    max_trials: int | None
    target_score: float | None
    workers: int | None
    address: str | None
    quiet: bool
    metric: str | Callable[..., float] | None
    space: Path | str | dict[str, Any] | None


class EvaluateKeywords(ReadKeywords, total=False):
    history: Any
    level: float | None
    threshold: float | None
    metric: str | Callable[..., float] | None
    resamples: int


class ExportKeywords(ReadKeywords, total=False):
    format: str | None
    model: str | None
    refit: bool
    data: Any
    tracking_uri: str | None
    experiment: str
    workers: int | None


class RetrainKeywords(ReadKeywords, total=False):
    out: Path | str | None
    test: Any
    only_if_better: bool
    metric: str | Callable[..., float] | None
    greater_is_better: bool | None
    seed: int | None
    workers: int | None


class ProfileKeywords(ReadKeywords, total=False):
    target: str | None
    task: str | None
    positive_class: str | bool | None
    types: dict[str, Any] | str
    missing: list[Any] | str
    drop: list[Any] | str
    keep: list[Any] | str
    folds: int | None
    split: str
    group_column: str | None
    fold_column: str | None
    time_column: str | None
    weight_column: str | None
    test: Any
    test_fraction: float | None
    seed: int


class SweepKeywords(ReadKeywords, ResumeKeywords, total=False):
    task: str | None
    positive_class: str | bool | None
    types: dict[str, Any] | str
    missing: list[Any] | str
    drop: list[Any] | str
    keep: list[Any] | str
    folds: int | None
    split: str
    group_column: str | None
    fold_column: str | None
    time_column: str | None
    weight_column: str | None
    test: Any
    test_fraction: float | None
    seed: int
    horizon: int | None
    id_columns: list[Any] | str
    known_columns: list[Any] | str
    gaps: str | None
    frequency: str | None
    seasons: list[Any] | str
    aggregate: str | None
    time_zone: str | None
    holidays: str | None
    level: float
    out: Path | str | None
    greater_is_better: bool | None
    threshold: float | None
    families: list[Any] | str
    monotone: dict[str, Any] | str
    embeddings: str
    max_latency_ms: float | None
    clusters: int | None
