"""Prediction intervals, calibrated on the errors of the backtests (split conformal prediction)."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import numpy as np

from automl.families.forecasting import MIN_VALUES, settle
from automl.model.ensemble import Ensemble
from automl.storage.archive import Component
from automl.timeseries.panel import Cutoffs, Panel, known_mean

ERRORS_PER_STEP = 150  # a step with fewer borrows those of its neighbours
STORED_QUANTILES, SHORT_QUANTILES = 2001, 301
FITTED_ERRORS = 40_000
SHORT_LENGTHS = (*range(1, 8), *range(8, 21, 2), 24, 28)  # the longest of each group
EXCERPTS, MODELLED_EXCERPTS = 1000, 200  # for each group; fewer where a model has to forecast
MIN_FORECASTS = 20
SLOW_FAMILIES = ("arima", "chronos")  # they would take seconds over the excerpts
_SIZE = 6  # its place among the measures


@dataclass
class Intervals(Component):
    """Forecast intervals: a series' noise, times the step's width, times the level's multiple."""

    mix: np.ndarray  # how much each measure of a series' noise counts
    widths: np.ndarray  # by step
    upward: float  # how much wider the upper side is than the width, and the lower narrower
    multiples: np.ndarray  # the sorted errors, in widths
    relative_change: float  # as a share of its size, for a series too short to show its own
    zero_size: float = 0.0  # the size of a short series that has only been zero
    # Series with little history have their own calibrations, each up to a length.
    short: list[Intervals] = field(default_factory=list)
    short_lengths: list[int] = field(default_factory=list)

    @classmethod
    def with_short_series(
        cls, cutoffs: Cutoffs, forecasts: np.ndarray, errors: np.ndarray, ensemble: Ensemble
    ) -> Self:
        """Calibrate on the backtests, and for short series on short excerpts of the history."""
        bounds, excerpts = _excerpts(cutoffs.panel)
        if not len(excerpts):
            return cls.calibrate(cutoffs, forecasts, errors)
        long = _history_lengths(cutoffs) > bounds[-1]
        long |= long.sum() < MIN_FORECASTS
        main = cls.calibrate(cutoffs.take(long), forecasts[long], errors[long])
        answers = excerpts.answers()
        estimates = _forecast(excerpts, ensemble)
        # A new series may be noisier than the few that there are to learn from.
        residuals = (answers - estimates) * np.sqrt(1 + 1 / len(np.unique(excerpts.series)))
        groups = np.searchsorted(bounds, _history_lengths(excerpts))
        for group in np.flatnonzero(np.bincount(groups) >= MIN_FORECASTS):
            rows = groups == group
            subset, actual = excerpts.take(rows), answers[rows]
            # Zeros say nothing of a series' size, but what came after other zeros does.
            after_zeros = np.abs(actual[~(np.abs(subset.history(bounds[group])) > 0).any(axis=1)])
            size = np.nanmean(after_zeros if (after_zeros > 0).any() else np.abs(actual))
            main.short.append(
                cls.calibrate(subset, estimates[rows], residuals[rows], size, SHORT_QUANTILES)
            )
            main.short_lengths.append(bounds[group])
        return main

    @classmethod
    def calibrate(
        cls,
        cutoffs: Cutoffs,
        forecasts: np.ndarray,
        errors: np.ndarray,
        zero_size: float = 0.0,
        quantiles: int = STORED_QUANTILES,
    ) -> Self:
        """Fit to `errors`: actual less forecast, (cutoffs, horizon), and NaN where not scored."""
        measures = _measures(cutoffs)
        shares = measures[:, 1] / np.where(measures[:, _SIZE] > 0, measures[:, _SIZE], np.nan)
        relative = float(np.median(shares[shares > 0])) if (shares > 0).any() else 0.0
        measures = _completed(measures, relative, zero_size)
        usable = measures[:, _SIZE] > 0
        measures, forecasts, errors = (
            measures[usable],
            forecasts[usable],
            errors[usable],
        )
        if not (np.abs(errors) > 0).any():
            return cls(np.zeros(measures.shape[1]), np.zeros(errors.shape[1]), 1, np.zeros(1), 0)
        mix = _fit_mix(measures, forecasts, np.abs(errors))
        scaled = errors / _noise(measures, mix, forecasts)
        widths = np.ones(errors.shape[1])
        # The second pass judges outliers by their own step's width.
        for _ in range(2):
            widths = _widths(np.abs(scaled), widths)
        scaled = (scaled / widths)[~np.isnan(scaled)]
        upward = _upward(scaled, len(cutoffs))
        multiples = np.sort(np.where(scaled > 0, scaled / upward, -scaled * upward))
        if len(multiples) > quantiles:
            multiples = np.quantile(multiples, np.linspace(0, 1, quantiles))
        return cls(mix, widths, upward, multiples, relative, float(zero_size))

    def around(
        self, cutoffs: Cutoffs, forecasts: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The bounds that should hold `level` percent of actual values."""
        measures = _completed(_measures(cutoffs), self.relative_change, self.zero_size)
        count = len(self.multiples)
        ranks = np.arange(count + 1) / (count + 1)
        multiple = np.interp(level / 100, ranks, np.concatenate([[0], self.multiples]))
        # Past the largest error seen, the tail is taken to be exponential.
        beyond = max(-np.log((1 - level / 100) * (count + 1)), 0) * self.multiples.mean()
        reach = _noise(measures, self.mix, forecasts) * self.widths * (multiple + beyond)
        lower = np.maximum(forecasts - reach / self.upward, cutoffs.floor[:, None])
        upper = forecasts + reach * self.upward
        groups = np.searchsorted(self.short_lengths, _history_lengths(cutoffs))
        for group, intervals in enumerate(self.short):
            if (rows := groups == group).any():
                bounds = intervals.around(cutoffs.take(rows), forecasts[rows], level)
                lower[rows], upper[rows] = bounds
        return lower, upper


def _history_lengths(cutoffs: Cutoffs) -> np.ndarray:
    """The steps of history, or only its values where they are too few for a model."""
    return np.where(cutoffs.observed < MIN_VALUES, cutoffs.observed, cutoffs.lengths)


def _excerpts(panel: Panel) -> tuple[list[int], Cutoffs]:
    """Short pieces of the series, and the longest length of each group of them.

    Series that began late lend their first steps, since a launch may differ from what follows.
    """
    season, lengths = panel.seasons[0], panel.lengths
    # Longer histories are like those of the backtests. A forecast changes once it sees a season.
    ordered = np.sort(lengths)
    typical = ordered[np.searchsorted(np.cumsum(ordered), ordered.sum() / 2)]
    ladder = SHORT_LENGTHS if panel.horizon <= 40 else (1, 2, 4, 10, 28)  # long ones cost more
    bounds = sorted({*ladder, *((season - 1, 2 * season - 1) if season > 6 else ())})
    bounds = [bound for bound in bounds if bound <= typical / 2]
    late = np.flatnonzero(panel.first_steps > np.quantile(panel.first_steps, 0.1) + season)
    random, pieces = np.random.default_rng(0), [np.empty((3, 0), np.int64)]
    for shorter, longest in pairwise([0, *bounds]):
        count = EXCERPTS if longest < MIN_VALUES else MODELLED_EXCERPTS
        count = max(min(count, 20 * count // panel.horizon), count // 4)
        room = np.maximum(lengths - longest, 0)
        launches = random.permutation(late[room[late] > 0])[:count]
        others = random.choice(len(room), count - len(launches), p=room / room.sum())
        skipped = np.concatenate([0 * launches, random.integers(room[others])])
        sizes = random.integers(shorter + 1, longest + 1, count)
        pieces.append(np.stack([np.concatenate([launches, others]), sizes, skipped]))
    excerpts = Cutoffs(panel, *np.unique(np.hstack(pieces), axis=1))
    begun = ~np.isnan(panel.values[panel.starts[excerpts.series] + excerpts.skipped])
    return bounds, excerpts.take(begun & ~np.isnan(excerpts.answers()).all(axis=1))


def _forecast(excerpts: Cutoffs, ensemble: Ensemble) -> np.ndarray:
    """The ensemble's forecasts, with each excerpt's mean in place of a slow member's."""
    shape = len(excerpts), excerpts.panel.horizon
    forecasts = settle(excerpts, np.full(shape, np.nan)).reshape(shape)
    if (modelled := excerpts.observed >= MIN_VALUES).any():
        cutoffs, means = excerpts.take(modelled), forecasts[modelled]
        outputs = [
            means if each.family in SLOW_FAMILIES else each.predict(cutoffs).reshape(means.shape)
            for each in ensemble.members
        ]
        forecasts[modelled] = ensemble.combine(*outputs)
    return forecasts


def _measures(cutoffs: Cutoffs) -> np.ndarray:
    """Signs of how far off a forecast may be, (cutoffs, measures); NaN where history is too short.

    The change from step to step, then from season to season: each of late, over a longer time, and
    over all history in proportion to the present size. Then that size. The last two are shares of
    the forecast itself. A stored `mix` depends on this order.
    """
    panel = cutoffs.panel
    season = panel.seasons[0]
    late, longer = max(season, 12), max(4 * season, 2 * panel.horizon, 36)
    length = max(min(3 * longer, int(cutoffs.lengths.max())), season + 1)
    blocks = []
    for batch in cutoffs.batches(1_000_000 // length):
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
        blocks.append(np.column_stack([*columns, size, share, np.ones(len(batch))]))
    return np.vstack(blocks)


def _completed(measures: np.ndarray, relative_change: float, zero_size: float) -> np.ndarray:
    measures[measures[:, _SIZE] == 0, _SIZE] = zero_size
    estimates = relative_change * measures[:, _SIZE, None]
    steps = np.where(np.isnan(measures[:, :3]), estimates, measures[:, :3])
    fallbacks = np.hstack([steps, steps, np.full((len(steps), 3), relative_change)])
    return np.where(np.isnan(measures), fallbacks, measures)


def _noise(measures: np.ndarray, mix: np.ndarray, forecasts: np.ndarray) -> np.ndarray:
    own, shares = np.split(measures * mix, [_SIZE + 1], axis=1)
    return own.sum(axis=1, keepdims=True) + np.abs(forecasts) * shares.sum(axis=1, keepdims=True)


def _fit_mix(measures: np.ndarray, forecasts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The measures' positive weights, by maximum likelihood under Laplace errors."""
    cells = np.flatnonzero(~np.isnan(sizes))
    cells = np.random.default_rng(0).permutation(cells)[:FITTED_ERRORS]
    rows, steps = np.divmod(cells, sizes.shape[1])
    terms, sizes = measures[rows], sizes[rows, steps]
    terms[:, _SIZE + 1 :] *= np.abs(forecasts[rows, steps, None])
    shares = (terms / terms.sum(axis=1, keepdims=True)).mean(axis=0)
    mix = 1 / np.where(shares > 0, shares, np.inf)
    # All start as equals, and few forecasts move them only a little.
    for _ in range(min(2 + len(measures) // 10, 30)):
        weighted = terms * mix
        noise = weighted.sum(axis=1)
        weighted /= noise[:, None]
        surprise = sizes / noise + 1e-12
        surprise /= np.bincount(steps, surprise)[steps] / np.bincount(steps)[steps]
        surprise = np.minimum(surprise, 8)
        change = (surprise / surprise.mean() @ weighted + 1e-9) / (weighted.sum(axis=0) + 1e-9)
        mix *= np.maximum(change, 0.01) ** 2  # or a weight could round to zero
    return mix


def _widths(sizes: np.ndarray, rough: np.ndarray) -> np.ndarray:
    """The mean absolute error at each step of the horizon, smoothed over nearby steps."""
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
    """The errors' skew, shrunk towards none when few forecasts show it."""
    low, high = np.quantile(scaled, [0.05, 0.95])
    floor = 0.05 * np.abs(scaled).mean()
    ratio = max(high, floor) / max(-low, floor)
    return float(ratio ** (0.5 * forecasts / (forecasts + 100)))
