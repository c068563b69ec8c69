"""The settings of one sweep."""

import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from automl.errors import SettingsError
from automl.settings.base import FROM_PAIRS, Duration, Names, Options, flag
from automl.settings.columns import ColumnOptions
from automl.settings.forecasting import ForecastOptions
from automl.settings.reading import ReadOptions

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
