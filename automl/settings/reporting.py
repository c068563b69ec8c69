"""The options of an evaluation, and of writing a run's page again."""

from collections.abc import Callable

from pydantic import Field

from automl.settings.base import Duration, Names, Options
from automl.settings.predicting import PredictOptions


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
