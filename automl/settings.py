"""Every option, declared once. Flags, keywords and config keys all come from these classes."""

import inspect
import pkgutil
import re
import sys
import tomllib
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from automl.errors import SettingsError, did_you_mean

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _split_names(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


def _split_pairs(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    pairs = _split_names(value)
    if not all("=" in pair for pair in pairs):
        raise ValueError("write name=value pairs, separated by commas")
    halves = (pair.rsplit("=", 1) for pair in pairs)
    return {name.strip(): setting.strip() for name, setting in halves}


def _to_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"\s*(\d*\.?\d+)\s*([smhd]?)\s*", value):
        return float(match[1]) * _SECONDS_PER_UNIT[match[2]]
    raise ValueError("give a positive number of seconds, or a duration such as 5m or 2h")


Names = Annotated[list[str], BeforeValidator(_split_names)]
Duration = Annotated[float, BeforeValidator(_to_seconds), Field(gt=0, allow_inf_nan=False)]
FROM_PAIRS = BeforeValidator(_split_pairs)


class Options(BaseModel):
    """A group of options. A field's description is its help text."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True
    )

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`; the error gives the option, what it allows and what it got."""
        for name in values:
            if name not in cls.model_fields:
                hint = did_you_mean(name, cls.model_fields)
                raise SettingsError(f"{name!r} is not an option.{hint}")
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            reason = problem["msg"].removeprefix("Value error, ")
            if not problem["loc"]:
                raise SettingsError(reason) from None
            option = flag(str(problem["loc"][0]))
            reason = reason[0].lower() + reason[1:]
            raise SettingsError(f"{option}: {reason}; got {problem['input']!r}.") from None


def with_options[F: Callable[..., Any]](group: type[Options]) -> Callable[[F], F]:
    """Makes `help` show the options that a function takes as `**options`."""

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
        *named, _ = signature.parameters.values()
        fields = {n: f for n, f in group.model_fields.items() if n not in signature.parameters}
        keyword = inspect.Parameter.KEYWORD_ONLY
        named += [inspect.Parameter(name, keyword, default=f.default) for name, f in fields.items()]
        function.__signature__ = signature.replace(parameters=named)
        listed = "".join(f"{name}\n    {field.description}\n" for name, field in fields.items())
        section = f"Other Parameters\n----------------\n{listed}\nExamples\n"
        function.__doc__ = (inspect.getdoc(function) or "").replace("Examples\n", section)
        return function

    return decorate


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class ReadOptions(Options):
    sheet: str | None = Field(None, description="the Excel sheet to read")
    query: str | None = Field(None, description="the SQL query to run on a database URL")
    encoding: str | None = Field(None, description="the text encoding (default: detected)")
    separator: str | None = Field(None, description="the field separator (default: detected)")
    header: bool | None = Field(None, description="whether a row names the columns")
    decimal: Literal[".", ","] | None = Field(None, description="the decimal mark")
    date_order: Literal["day-first", "month-first"] | None = Field(
        None, description="how to read 01/02/2024"
    )


ColumnType = Literal["number", "category", "boolean", "date", "text", "identifier", "constant"]
# The options that name a column which steers validation, and those that name any one column.
STEERING = ("group_column", "fold_column", "time_column", "weight_column")
ROLES = ("target", *STEERING)


class ColumnOptions(ReadOptions):
    target: str | None = Field(None, description="the column to predict")
    task: Literal["classification", "regression", "forecasting", "clustering"] | None = Field(
        None, description="the kind of problem (default: inferred)"
    )
    positive_class: str | bool | None = Field(
        None, description="the positive label (default: true, 1, yes, or else the rarer)"
    )
    types: Annotated[dict[str, ColumnType], FROM_PAIRS] = Field(
        {}, description="column types to force, such as zip=category,notes=text"
    )
    missing: Names = Field([], description="numbers that mean missing, such as --missing=-200,999")
    drop: Names = Field([], description="columns to leave out")
    keep: Names = Field([], description="columns to use although a guardrail would drop them")
    folds: int | None = Field(
        None, ge=2, le=100, description="validation folds or backtests (default: by table size)"
    )
    split: Literal["auto", "random"] = Field(
        "auto",
        description="auto validates by group or time where shuffled folds flatter; random never",
    )
    group_column: str | None = Field(None, description="rows that share its value share a fold")
    fold_column: str | None = Field(None, description="gives each row's fold")
    time_column: str | None = Field(None, description="orders rows in time")
    weight_column: str | None = Field(None, description="gives each row's weight")
    test: Any = Field(None, description="a table scored once, after the model is chosen")
    test_fraction: float | None = Field(
        None, gt=0, lt=1, description="a share of rows held out and scored once"
    )
    seed: int = Field(0, ge=0, lt=2**31, description="the random seed (default: 0)")

    def roles(self) -> dict[str, str]:
        """The role of each column that has one, such as `target` or `time`."""
        named = ((getattr(self, option), option.removesuffix("_column")) for option in ROLES)
        return {name: role for name, role in named if name is not None}

    @field_validator("missing")
    @classmethod
    def _check_markers(cls, markers: list[str]) -> list[str]:
        if not all(re.fullmatch(r"-?\d+(\.\d+)?", marker) for marker in markers):
            raise ValueError("list numbers; blanks, ? and NA count as missing already")
        return markers


MAX_HORIZON = 10_000


def _split_numbers(value: Any) -> Any:
    return str(value).split(",") if isinstance(value, str | int) else value


Seasons = Annotated[list[Annotated[int, Field(ge=1, le=100_000)]], BeforeValidator(_split_numbers)]


class ForecastOptions(Options):
    horizon: int | None = Field(
        None, ge=1, le=MAX_HORIZON, description="steps to forecast; implies forecasting"
    )
    id_columns: Names = Field([], description="columns that together name a series")
    known_columns: Names = Field([], description="columns whose future values you will have")
    gaps: Literal["zero", "missing"] | None = Field(
        None, description="what an absent row means (default: inferred)"
    )
    frequency: str | None = Field(
        None, description="the length of a step: 15min, h, D, B, W, M, Q or Y (default: inferred)"
    )
    seasons: Seasons = Field(
        [], description="steps in each season, the main one first, such as 24,168; 1 for none"
    )
    aggregate: Literal["sum", "mean", "median", "min", "max"] | None = Field(
        None, description="how to combine rows that fall in the same step"
    )
    time_zone: str | None = Field(
        None, description="the local clock, such as Europe/Paris (default: that of the times)"
    )
    holidays: str | None = Field(None, description="a country's holidays, such as US or DE-BY")
    level: float = Field(80, gt=0, lt=100, description="the intervals' percentage (default: 80)")


class HistoryOptions(ReadOptions):
    history: Any = Field(None, description="a table of newer history to forecast from")


class ForecastPredictOptions(HistoryOptions):
    level: float | None = Field(
        None, gt=0, lt=100, description="the intervals' percentage (default: the sweep's)"
    )


DEFAULT_BUDGET = 60.0


class SearchOptions(Options):
    """When to stop and where to run: the options that `resume` may change."""

    time_budget: Duration | None = Field(
        None, description="seconds from start to exit, or 5m, 2h (default: 60)"
    )
    max_trials: int | None = Field(
        None, ge=1, description="stop after this many trials; alone, it sets no deadline"
    )
    target_score: float | None = Field(
        None, allow_inf_nan=False, description="stop once a model scores this well"
    )
    workers: int | None = Field(None, ge=1, description="cores to use (default: all usable)")
    address: str | None = Field(None, description="a Ray cluster, as host:port or auto")
    quiet: bool = Field(False, description="print no progress")

    @property
    def budget(self) -> float | None:
        """Seconds allowed, or None when only the trial count ends the search."""
        if self.time_budget is None and self.max_trials is None:
            return DEFAULT_BUDGET
        return self.time_budget


class Settings(SearchOptions, ForecastOptions, ColumnOptions):
    out: Path | None = Field(None, description="the run folder (default: new, in automl-runs/)")
    metric: str | Callable[..., float] | None = Field(
        None, description="what to rank by: a metric's name, or module:function"
    )
    greater_is_better: bool | None = Field(None, description="the direction of your own metric")
    threshold: float | None = Field(
        None, ge=0, le=1, description="the probability from which a row is positive"
    )
    families: Names = Field([], description="families to search (default: all that suit)")
    space: Path | dict[str, Any] | None = Field(
        None, description="a TOML file of ranges or listed values to search"
    )
    monotone: Annotated[dict[str, Literal["up", "down"]], FROM_PAIRS] = Field(
        {}, description="columns that may move the prediction one way only, such as price=down"
    )
    embeddings: Literal["auto", "always", "never"] = Field(
        "auto", description="sentence embeddings of text (auto: if installed, and quick enough)"
    )
    max_latency_ms: float | None = Field(
        None, gt=0, description="the longest that predicting one row may take"
    )
    clusters: int | None = Field(None, ge=2, description="the number of clusters, if you know it")

    @classmethod
    def with_config(cls, values: Mapping[str, Any], config: Path | str | None) -> Self:
        """Settings from a TOML file, where `values` win."""
        from_file = read_toml(Path(config)) if config else {}
        return cls.of(
            {key.replace("-", "_"): value for key, value in from_file.items()} | {**values}
        )

    def reading(self) -> dict[str, Any]:
        """The options that were given for reading tables."""
        return self.model_dump(include=ReadOptions.model_fields.keys() & self.model_fields_set)

    def refuse(self, options: Iterable[str], task: str) -> None:
        """Raise if any of `options` was given."""
        for name in options:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise SettingsError(f"{flag(name)} does not apply to {task}.")

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.target is None and self.task != "clustering":
            raise ValueError("Name the column to predict with --target.")
        if self.horizon and self.task not in (None, "forecasting"):
            raise ValueError(f"--horizon asks for forecasting, but --task is {self.task}.")
        if not self.horizon and self.task == "forecasting":
            raise ValueError("Forecasting needs --horizon: the number of steps to forecast.")
        if self.clusters and self.task != "clustering":
            raise ValueError("--clusters needs --task clustering.")
        if self.test is not None and self.test_fraction:
            raise ValueError("Give --test or --test-fraction, not both.")
        if not self.horizon:
            for name, field in ForecastOptions.model_fields.items():
                if getattr(self, name) != field.default:
                    raise ValueError(f"{flag(name)} is for forecasts: add --horizon.")
        return self


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}.") from error


class PredictOptions(ForecastPredictOptions):
    threshold: float | None = Field(
        None, ge=0, le=1, description="the probability from which a row is positive"
    )


class EvaluateOptions(PredictOptions):
    metric: str | Callable[..., float] | None = Field(
        None, description="a metric of your own to add, as module:function"
    )
    resamples: int = Field(
        200, ge=0, le=100_000, description="for the 95% intervals; 0 for none (default: 200)"
    )


class ReportOptions(Options):
    time_budget: Duration | None = Field(
        None, description="seconds for the explanations, or 5m (default: as long as they take)"
    )
    series: Names = Field([], description="forecast series to include; join several ids with /")


class ExportOptions(ReadOptions):
    out: Path | None = Field(None, description="the file to write; for MLflow, a new folder")
    format: Literal["automl", "onnx", "mlflow"] | None = Field(
        None, description="default: onnx for a name that ends in .onnx, else automl"
    )
    model: str | None = Field(None, description="a leaderboard row (default: the winner)")
    refit: bool = Field(
        False, description="fit each member once on all rows: a smaller and faster model"
    )
    data: Any = Field(None, description="rows to check an ONNX graph on (default: the run's)")
    tracking_uri: str | None = Field(None, description="log every trial and the model to MLflow")
    experiment: str = Field("automl", description="the MLflow experiment (default: automl)")
    workers: int | None = Field(None, ge=1, description="cores to fit on (default: all usable)")

    @property
    def chosen_format(self) -> str:
        if self.format or self.tracking_uri:
            return self.format or "mlflow"
        return "onnx" if self.out and self.out.suffix.lower() == ".onnx" else "automl"

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.out is None and not self.tracking_uri:
            raise ValueError("Say where to write the model with --out.")
        if self.tracking_uri and self.chosen_format != "mlflow":
            raise ValueError("--tracking-uri needs --format mlflow.")
        if self.data is not None and self.chosen_format != "onnx":
            raise ValueError(
                "--data is for checking ONNX. To fit on new data, use `automl retrain`."
            )
        return self


class RetrainOptions(ReadOptions):
    out: Path | None = Field(None, description="the model file to write")
    test: Any = Field(None, description="a table on which to compare the old and the new model")
    only_if_better: bool = Field(False, description="fail if the new model is worse on --test")
    metric: str | Callable[..., float] | None = Field(
        None, description="what to score by (default: the sweep's metric)"
    )
    greater_is_better: bool | None = Field(None, description="the direction of your own metric")
    seed: int | None = Field(None, ge=0, lt=2**31, description="default: the sweep's")
    workers: int | None = Field(None, ge=1, description="cores to use (default: all usable)")

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.only_if_better and self.test is None:
            raise ValueError("--only-if-better needs --test.")
        return self


class ServeOptions(Options):
    host: str = Field(
        "127.0.0.1", min_length=1, description="the address to listen on (default: 127.0.0.1)"
    )
    port: int = Field(8000, ge=0, le=65535, description="default: 8000; 0 takes a free one")
    max_body_mb: float = Field(
        16, gt=0, le=4096, description="the largest request, in MiB (default: 16)"
    )


def import_named(name: str) -> Any:
    """The object `module:attribute`, from an installed package or the working folder."""
    folder = str(Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(f"Cannot import {name!r}: {error}.") from error
