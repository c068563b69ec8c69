"""The forecasting families: what each one is given, and what their forecasts share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from automl.families import Family, Params, Predictor, Shape, Stage, TrialConfig
from automl.timeseries.panel import Cutoffs, known_mean

MIN_VALUES = 5  # a series with fewer is forecast by their mean
BATCH_CELLS = 1_000_000


@dataclass(frozen=True)
class TrainingData:
    """One fit's data. Nothing after `history` may be learned from."""

    history: Cutoffs
    validation: Cutoffs
    weights: np.ndarray  # for each of `history`: how much an error of one unit counts
    squared: bool  # whether errors are squared, so that the mean is wanted and not the median
    seed: int
    threads: int


@dataclass(frozen=True)
class PanelShape(Shape):
    """`rows` counts steps of history, `columns` covariates and `outputs` the horizon."""

    cutoffs: int = 0  # forecasts that one fit makes
    seasons: tuple[int, ...] = (1,)
    zero_share: float = 0.0

    def cells(self, context: int) -> float:
        """Values read by forecasts that each look back over `context` steps."""
        return self.cutoffs * min(context, 1.5 * self.rows / self.series)


@dataclass(frozen=True)
class LocalFamily(Family):
    """A local model: it fits each series afresh at every forecast, so one fit serves all folds."""

    refit_cost: float = 0.0


class Forecast(Predictor):
    """A model that forecasts from cutoffs, into one column: cutoff by cutoff, step by step."""

    keeps_training_rows = True  # the forecaster keeps the history that its members read

    def forecast(self, cutoffs: Cutoffs) -> np.ndarray:
        """(cutoffs, horizon), with NaN where the model has nothing to say."""
        raise NotImplementedError

    def context(self, cutoffs: Cutoffs) -> int:
        """Roughly how many values one forecast holds in memory."""
        return min(int(cutoffs.lengths.max()), 1000)

    def predict(self, inputs: Cutoffs) -> np.ndarray:
        size = BATCH_CELLS // (self.context(inputs) + inputs.panel.horizon)
        with np.errstate(all="ignore"):
            return settle(inputs, np.vstack([self.forecast(part) for part in inputs.batches(size)]))

    def stage(self, validation: Cutoffs) -> Stage:
        forecasts = self.predict(validation) if len(validation) else np.empty((0, 1))
        return Stage(forecasts, lambda: self)


def settle(cutoffs: Cutoffs, forecasts: np.ndarray) -> np.ndarray:
    """Put a series' own recent mean where a model cannot be trusted, and keep to its sign."""
    forecasts = forecasts.astype(np.float64)
    plain = (cutoffs.observed < MIN_VALUES) | cutoffs.constant
    plain |= ~np.isfinite(forecasts).all(axis=1)
    forecasts[plain] = known_mean(cutoffs.take(plain).history(MIN_VALUES))[:, None]
    return np.maximum(forecasts, cutoffs.floor[:, None]).reshape(-1, 1)


def local_family(
    model: Callable[..., Forecast],
    seconds: Callable[[PanelShape, TrialConfig], float],
    reason_unsupported: Callable[[PanelShape], str | None] = lambda shape: None,
    needs: tuple[str, ...] = (),
) -> LocalFamily:
    """The family of a model whose fields are its parameters."""

    def fit(data: TrainingData, params: Params) -> Iterator[Stage]:
        yield model(**params).stage(data.validation)

    return LocalFamily(fit, seconds, reason_unsupported, needs=needs)


def reading_seconds(shape: PanelShape, config: TrialConfig) -> float:
    """The cost of a model that does little more than read its history."""
    return 0.002 + 2e-8 * (shape.rows + shape.cells(1000))
