"""Options that only forecasting reads."""

from typing import Literal

from pydantic import Field

from automl.settings.base import Names, Options


class ForecastOptions(Options):
    horizon: int | None = Field(None, ge=1, description="steps to forecast; implies forecasting")
    id_columns: Names = Field([], description="columns that together name a series")
    known_columns: Names = Field([], description="columns whose future values you will have")
    gaps: Literal["zero", "missing"] | None = Field(None, description="what an absent row means")
