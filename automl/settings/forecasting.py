"""Options that only forecasting reads."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from automl.settings.base import Names, Options
from automl.settings.reading import ReadOptions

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
