"""Seasonal ARIMA with covariates, from statsmodels, which fits one series at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from automl.families import Family, Params, Stage, TrialConfig
from automl.families.forecasting import Forecast, PanelShape, TrainingData
from automl.features.lags import LOG_KNEE
from automl.runtime import ignoring_warnings
from automl.timeseries.panel import Cutoffs

MAX_SERIES = 100
MAX_COVARIATES = 20
LONGEST_SEASONAL_AVERAGE = 12  # each step of a season adds a state to the Kalman filter
CONTEXT = 400


@dataclass
class ARIMA(Forecast):
    """Differences the series and its covariates, and fits a regression with ARMA errors."""

    p: int
    d: int
    q: int
    seasonal: bool
    transform: str
    # By series number. A series that came after the sweep is fitted when it is forecast.
    fitted: dict[str, list[float]] = field(default_factory=dict)
    max_context: int = CONTEXT
    max_covariates: int = MAX_COVARIATES
    max_seasonal_average: int = LONGEST_SEASONAL_AVERAGE
    log_knee: float = LOG_KNEE

    def forecast(self, cutoffs: Cutoffs) -> np.ndarray:
        return np.array([self.run(cutoff)[0] for cutoff in cutoffs.batches(1)])

    def run(self, cutoff: Cutoffs) -> tuple[np.ndarray, list[float]]:
        """One cutoff's forecast, and the coefficients behind it; NaN if the model breaks down."""
        panel = cutoff.panel
        season = panel.seasons[0] if self.seasonal else 1
        length = min(int(cutoff.lengths[0]), self.max_context + season)
        failed: tuple[np.ndarray, list[float]] = np.full(panel.horizon, np.nan), []
        if length < 2 * season + 8 or cutoff.constant[0]:
            return failed
        history = cutoff.history(length)[0]
        knee = self.log_knee * np.abs(history).mean()
        values = np.arcsinh(history / knee) if self.transform == "log" else history
        known = np.vstack([cutoff.history(length, panel.known)[0], cutoff.known_ahead()[0]])
        lags = [1] * self.d + [season] * (season > 1)
        stages = [values]
        for lag in lags:
            stages.append(stages[-1][lag:] - stages[-1][:-lag])
            known = known[lag:] - known[:-lag]
        coefficients = self.fitted.get(str(cutoff.series[0]))
        try:
            ahead, coefficients = self._arma(stages.pop(), known, season, len(lags), coefficients)
        except np.linalg.LinAlgError, ValueError:
            return failed
        for lag in reversed(lags):
            ahead = np.concatenate([stages.pop()[-lag:], ahead])
            for step in range(lag, len(ahead)):
                ahead[step] += ahead[step - lag]
            ahead = ahead[lag:]
        if self.transform == "log":
            ahead = knee * np.sinh(np.clip(ahead, -9, 9))
        return ahead, coefficients

    def _arma(
        self,
        changes: np.ndarray,
        known: np.ndarray,
        season: int,
        differences: int,
        coefficients: list[float] | None,
    ) -> tuple[np.ndarray, list[float]]:
        from statsmodels.tsa.statespace.sarimax import SARIMAX

        # Least squares finds the covariates' effects far faster than the likelihood's optimiser.
        design = np.nan_to_num(known[:, : self.max_covariates].astype(float))
        design = np.column_stack([design, np.full(len(design), differences < 2)])
        effects = design @ np.linalg.lstsq(design[: len(changes)], changes, rcond=1e-6)[0]
        errors = changes - effects[: len(changes)]
        scale = errors.std() or 1.0
        seasonal = (0, 0, 1, season) if self.q < season <= self.max_seasonal_average else (0,) * 4
        with ignoring_warnings():
            model = SARIMAX(
                errors / scale,
                order=(self.p, 0, self.q),
                seasonal_order=seasonal if season > 1 else (0,) * 4,
                concentrate_scale=True,
            )
            if not coefficients and model.k_params:
                coefficients = model.fit(disp=False, maxiter=25, return_params=True).tolist()
            result = model.filter(coefficients or [], cov_type="none")
            ahead = result.forecast(len(design) - len(changes))
        return scale * ahead + effects[len(changes) :], coefficients or []


def fit(data: TrainingData, params: Params) -> Iterator[Stage]:
    model = ARIMA(**params)
    with np.errstate(all="ignore"):
        model.fitted = {str(o.series[0]): model.run(o)[1] for o in data.history.batches(1)}
    yield model.stage(data.validation)


def _seconds(shape: PanelShape, config: TrialConfig) -> float:
    params = config.model
    states = max(params["p"], params["q"]) + params["seasonal"] * min(shape.seasons[0], 12)
    run = 0.001 + min(shape.rows / shape.series, CONTEXT) * (2e-6 + 3e-8 * states**2)
    return 0.3 + shape.series * 25 * (params["p"] + params["q"] + 1) * run + shape.cutoffs * 4 * run


def _reason_unsupported(shape: PanelShape) -> str | None:
    return f"it is too slow for over {MAX_SERIES} series" if shape.series > MAX_SERIES else None


ARIMA_FAMILY = Family(fit, _seconds, _reason_unsupported)
