"""Prediction intervals, calibrated on the errors of the backtests (split conformal prediction)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from automl.parts import Part
from automl.series.panel import Origins, known_mean

ERRORS_PER_STEP = 150  # a step with fewer borrows those of its neighbours
STORED_QUANTILES = 2001


@dataclass
class Intervals(Part):
    """An interval is a series' own noise, times its step's width, times the level's multiple."""

    widths: np.ndarray  # by step
    upward: float  # how much wider the upper side is than the width, and the lower narrower
    multiples: np.ndarray  # the sorted errors, in widths
    relative_noise: float  # as a share of its size, for a series too short to show its own

    @classmethod
    def calibrate(cls, origins: Origins, errors: np.ndarray) -> Self:
        """`errors` is actual less forecast, (origins, horizon), and NaN where not scored."""
        noise, size = _noise(origins)
        shares = noise[size > 0] / size[size > 0]
        relative = float(np.median(shares[shares > 0])) if (shares > 0).any() else 0.0
        noise = np.where(np.isnan(noise), relative * size, noise)
        scaled = errors[noise > 0] / noise[noise > 0, None]
        if not (np.abs(scaled) > 0).any():
            return cls(np.zeros(errors.shape[1]), 1.0, np.zeros(1), relative)
        widths = _widths(np.abs(scaled))
        scaled = (scaled / widths)[~np.isnan(scaled)]
        upward = _upward(scaled, len(origins))
        multiples = np.sort(np.where(scaled > 0, scaled / upward, -scaled * upward))
        if len(multiples) > STORED_QUANTILES:
            multiples = np.quantile(multiples, np.linspace(0, 1, STORED_QUANTILES))
        return cls(widths, upward, multiples, relative)

    def around(
        self, origins: Origins, forecasts: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The bounds that should hold `level` percent of actual values."""
        noise, size = _noise(origins)
        noise = np.where(np.isnan(noise), self.relative_noise * size, noise)
        count = len(self.multiples)
        ranks = np.arange(count + 1) / (count + 1)
        multiple = np.interp(level / 100, ranks, np.concatenate([[0], self.multiples]))
        # Past the largest error seen, the tail is taken to be exponential.
        beyond = max(-np.log((1 - level / 100) * (count + 1)), 0) * self.multiples.mean()
        reach = noise[:, None] * self.widths * (multiple + beyond)
        floor = np.where(origins.steps <= origins.panel.first_negative_step, 0, -np.inf)
        lower = np.maximum(forecasts - reach / self.upward, floor[:, None])
        return lower, forecasts + reach * self.upward


def _noise(origins: Origins) -> tuple[np.ndarray, np.ndarray]:
    """Each series' recent change, from step to step and season to season, and its size."""
    panel = origins.panel
    season = panel.seasons[0]
    noises, sizes = [], []
    length = max(4 * season, 2 * panel.horizon, 36)
    for batch in origins.batches(1_000_000 // length):
        recent = batch.history(length, panel.values)
        sizes.append(known_mean(np.abs(batch.history(length))))
        step = known_mean(np.abs(np.diff(recent)))
        seasonal = known_mean(np.abs(recent[:, season:] - recent[:, :-season]))
        noises.append(np.where(batch.observed > season + 3, np.fmin(seasonal, 3 * step), step))
    noise = np.concatenate(noises)
    # A series that has lain still of late may move again as it once did.
    noise = np.fmax(noise, 0.25 * origins.naive_error())
    return np.where(origins.observed < 3, np.nan, noise), np.concatenate(sizes)


def _widths(sizes: np.ndarray) -> np.ndarray:
    counts = (~np.isnan(sizes)).sum(axis=0)
    tested = int(np.flatnonzero(counts)[-1]) + 1
    reach = int(ERRORS_PER_STEP / counts[:tested].mean() / 2)
    # Outliers are cut, so that one wild series does not set a step's width.
    sizes = np.minimum(sizes, np.quantile(sizes[sizes > 0], 0.95))
    totals = np.nansum(sizes, axis=0)
    overall = totals.sum() / counts.sum()
    widths = np.empty(len(counts))
    for step in range(tested):
        # Errors grow fastest over the first steps, so those borrow from fewer neighbours.
        near = min(reach, step + 1)
        around = slice(max(step - near, 0), step + near + 1)
        widths[step] = (totals[around].sum() + overall) / (counts[around].sum() + 1)
    # Steps further ahead than any backtest widen as a random walk does.
    widths[tested:] = widths[tested - 1] * np.sqrt(np.arange(tested + 1, len(counts) + 1) / tested)
    return widths


def _upward(scaled: np.ndarray, forecasts: int) -> float:
    """The errors' skew, believed more the more forecasts show it."""
    low, high = np.quantile(scaled, [0.05, 0.95])
    floor = 0.05 * np.abs(scaled).mean()
    ratio = max(high, floor) / max(-low, floor)
    return float(ratio ** (0.5 * forecasts / (forecasts + 100)))
