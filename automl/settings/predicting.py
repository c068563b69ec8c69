"""Options for using a saved model."""

from pydantic import Field

from automl.settings.forecasting import ForecastPredictOptions


class PredictOptions(ForecastPredictOptions):
    threshold: float | None = Field(
        None, ge=0, le=1, description="the probability from which a row is positive"
    )
