"""Prediction intervals, calibrated on the errors of the backtests (split conformal prediction)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from automl.parts import Part
from automl.series.panel import Origins, known_mean

ERRORS_PER_STEP = 150  # a step with fewer borrows those of its neighbours
STORED_QUANTILES = 2001
FITTED_ERRORS = 40_000
_SIZE = 6  # its place among the measures


@dataclass
class Intervals(Part):
    """An interval is a forecast's own noise, times its step's width, times the level's multiple."""

    mix: np.ndarray  # how much each measure of a series' noise counts
    widths: np.ndarray  # by step
    upward: float  # how much wider the upper side is than the width, and the lower narrower
    multiples: np.ndarray  # the sorted errors, in widths
    relative_change: float  # as a share of its size, for a series too short to show its own

    @classmethod
    def calibrate(cls, origins: Origins, forecasts: np.ndarray, errors: np.ndarray) -> Self:
        """`errors` is actual less forecast, (origins, horizon), and NaN where not scored."""
        measures = _measures(origins)
        shares = measures[:, 1] / np.where(measures[:, _SIZE] > 0, measures[:, _SIZE], np.nan)
        relative = float(np.median(shares[shares > 0])) if (shares > 0).any() else 0.0
        measures = _completed(measures, relative)
        telling = measures[:, _SIZE] > 0
        measures, forecasts, errors = measures[telling], forecasts[telling], errors[telling]
        if not (np.abs(errors) > 0).any():
            return cls(np.zeros(measures.shape[1]), np.zeros(errors.shape[1]), 1, np.zeros(1), 0)
        mix = _fit_mix(measures, forecasts, np.abs(errors))
        scaled = errors / _noise(measures, mix, forecasts)
        widths = np.ones(errors.shape[1])
        # The second pass judges outliers by their own step's width.
        for _ in range(2):
            widths = _widths(np.abs(scaled), widths)
        scaled = (scaled / widths)[~np.isnan(scaled)]
        upward = _upward(scaled, len(origins))
        multiples = np.sort(np.where(scaled > 0, scaled / upward, -scaled * upward))
        if len(multiples) > STORED_QUANTILES:
            multiples = np.quantile(multiples, np.linspace(0, 1, STORED_QUANTILES))
        return cls(mix, widths, upward, multiples, relative)

    def around(
        self, origins: Origins, forecasts: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The bounds that should hold `level` percent of actual values."""
        measures = _completed(_measures(origins), self.relative_change)
        count = len(self.multiples)
        ranks = np.arange(count + 1) / (count + 1)
        multiple = np.interp(level / 100, ranks, np.concatenate([[0], self.multiples]))
        # Past the largest error seen, the tail is taken to be exponential.
        beyond = max(-np.log((1 - level / 100) * (count + 1)), 0) * self.multiples.mean()
        reach = _noise(measures, self.mix, forecasts) * self.widths * (multiple + beyond)
        lower = np.maximum(forecasts - reach / self.upward, origins.floor[:, None])
        return lower, forecasts + reach * self.upward


def _measures(origins: Origins) -> np.ndarray:
    """Signs of how far off a forecast may be, (origins, measures); NaN where history is too short.

    The change from step to step, then from season to season: each of late, over a longer time, and
    over all history in proportion to the present size. Then that size. The last two are shares of
    the forecast itself. A stored `mix` depends on this order.
    """
    panel = origins.panel
    season = panel.seasons[0]
    late, longer = max(season, 12), max(4 * season, 2 * panel.horizon, 36)
    length = max(min(3 * longer, int(origins.lengths.max())), season + 1)
    parts = []
    for batch in origins.batches(1_000_000 // length):
        history = batch.history(length, panel.values)
        usual = known_mean(np.abs(history))
        size = known_mean(np.abs(batch.history(late)))
        columns = []
        for lag in (1, season):
            changes = np.abs(history[:, lag:] - history[:, :-lag])
            share = known_mean(changes) / np.where(usual > 0, usual, np.inf)
            columns += [known_mean(changes[:, -late:]), known_mean(changes[:, -longer:])]
            columns.append(share * size)
        # A series that has lain at zero of late may move again as it once did.
        size = np.fmax(size, 0.1 * usual)
        parts.append(np.column_stack([*columns, size, share, np.ones(len(batch))]))
    return np.vstack(parts)


def _completed(measures: np.ndarray, relative_change: float) -> np.ndarray:
    guesses = relative_change * measures[:, _SIZE, None]
    steps = np.where(np.isnan(measures[:, :3]), guesses, measures[:, :3])
    stand_ins = np.hstack([steps, steps, np.full((len(steps), 3), relative_change)])
    return np.where(np.isnan(measures), stand_ins, measures)


def _noise(measures: np.ndarray, mix: np.ndarray, forecasts: np.ndarray) -> np.ndarray:
    own, shares = np.split(measures * mix, [_SIZE + 1], axis=1)
    return own.sum(axis=1, keepdims=True) + np.abs(forecasts) * shares.sum(axis=1, keepdims=True)


def _fit_mix(measures: np.ndarray, forecasts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The positive weights under which errors of these sizes are likeliest, if Laplace."""
    cells = np.flatnonzero(~np.isnan(sizes))
    cells = np.random.default_rng(0).permutation(cells)[:FITTED_ERRORS]
    rows, steps = np.divmod(cells, sizes.shape[1])
    terms, sizes = measures[rows], sizes[rows, steps]
    terms[:, _SIZE + 1 :] *= np.abs(forecasts[rows, steps, None])
    shares = (terms / terms.sum(axis=1, keepdims=True)).mean(axis=0)
    mix = 1 / np.where(shares > 0, shares, np.inf)
    # All start as equals, and few forecasts move them only a little.
    for _ in range(min(2 + len(measures) // 10, 30)):
        parts = terms * mix
        noise = parts.sum(axis=1)
        parts /= noise[:, None]
        surprise = sizes / noise + 1e-12
        surprise /= np.bincount(steps, surprise)[steps] / np.bincount(steps)[steps]
        surprise = np.minimum(surprise, 8)
        mix *= ((surprise / surprise.mean() @ parts + 1e-9) / (parts.sum(axis=0) + 1e-9)) ** 2
    return mix


def _widths(sizes: np.ndarray, rough: np.ndarray) -> np.ndarray:
    counts = (~np.isnan(sizes)).sum(axis=0)
    tested = int(np.flatnonzero(counts)[-1]) + 1
    reach = int(ERRORS_PER_STEP / counts[:tested].mean() / 2)
    # Outliers are cut, so that one wild series does not set a step's width.
    sizes = np.minimum(sizes, rough * np.quantile((sizes / rough)[sizes > 0], 0.95))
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
