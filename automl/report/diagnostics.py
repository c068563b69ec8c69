"""Residual charts, and the section on a plain linear fit."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from automl.errors import count
from automl.features.encoders import CategoryEncoder, DateEncoder
from automl.features.table_encoder import TableEncoder
from automl.report import charts
from automl.report.blocks import Cell, Chart, Section, Table, number
from automl.report.explanations import correlations
from automl.schema.cells import subsample

_ALIASED = 1e-6  # a unit column with less than this left beside the earlier ones repeats them


@dataclass(frozen=True)
class LinearFit:
    """Coefficients start with the intercept; the other arrays by term leave it out."""

    kept: np.ndarray  # the design's columns that repeat no earlier ones
    coefficients: np.ndarray
    standard_errors: np.ndarray
    term_squares: np.ndarray  # the sum of squares that each term adds to those before it
    fitted: np.ndarray
    residuals: np.ndarray
    leverage: np.ndarray

    @classmethod
    def of(cls, design: np.ndarray, y: np.ndarray) -> Self:
        """`design` has no column for the intercept, and at least two more rows than columns."""
        centred = design - design.mean(axis=0)
        lengths = np.linalg.norm(centred, axis=0)
        varied = np.flatnonzero(np.ptp(design, axis=0) > 0)
        q, r = np.linalg.qr(centred[:, varied] / lengths[varied])
        kept = varied[np.abs(r.diagonal()) > _ALIASED]
        if len(kept) < len(varied):
            q, r = np.linalg.qr(centred[:, kept] / lengths[kept])
        effects = q.T @ (y - y.mean())
        fitted = y.mean() + q @ effects
        # Each coefficient is a weighted sum of the independent `effects`.
        loadings = np.linalg.inv(r) / lengths[kept, None]
        offset = design[:, kept].mean(axis=0) @ loadings
        variance = np.square(y - fitted).sum() / (len(y) - len(kept) - 1)
        spreads = np.append(1 / len(y) + offset @ offset, np.square(loadings).sum(axis=1))
        return cls(
            kept,
            np.append(y.mean() - offset @ effects, loadings @ effects),
            np.sqrt(variance * spreads),
            np.square(effects),
            fitted,
            y - fitted,
            1 / len(y) + np.square(q).sum(axis=1),
        )

    @property
    def freedom(self) -> int:
        return len(self.residuals) - len(self.coefficients)

    @property
    def variance(self) -> float:
        return float(self.residuals @ self.residuals / self.freedom)

    @property
    def standardized(self) -> np.ndarray:
        """Residuals in their own standard errors; NaN for a row that alone decides its fit."""
        spread = self.variance * (1 - self.leverage)
        usable = (self.leverage < 1 - 1e-9) & (spread > 0)
        return self.residuals / np.sqrt(np.where(usable, spread, np.nan))

    @property
    def cooks_distance(self) -> np.ndarray:
        odds = self.leverage / (1 - self.leverage).clip(1e-9)
        return self.standardized**2 * odds / len(self.coefficients)


LINEAR_ROWS = 3000
_MAX_TERMS = 60
_SCREENED_ROWS = 400  # to pick the columns of a wide table by
_MAX_LEVELS = 8
_QUANTILES = 300
_INFLUENTIAL = 5


def residual_charts(
    fitted: np.ndarray, residuals: np.ndarray, standardized: np.ndarray, prefix: str, source: str
) -> list[Chart]:
    """Residuals against fitted values, normal Q-Q, and scale-location."""
    ordered = np.sort(standardized[np.isfinite(standardized)])
    ranks = np.arange(len(ordered))
    # The tails are what the chart is for, so they keep every point.
    ranks = ranks[
        (ranks % (len(ranks) // _QUANTILES + 1) == 0) | (np.minimum(ranks, ranks[::-1]) < 40)
    ]
    normal = [NormalDist().inv_cdf((rank + 0.5) / len(ordered)) for rank in ranks]
    ends, root = normal[:1] + normal[-1:], np.sqrt(np.abs(standardized))
    zero = charts.guide([fitted.min(), fitted.max()], [0, 0])
    return [
        Chart(
            _title(prefix, "residuals against fitted"),
            f"A bend in the orange line is a pattern that the model misses. {source}",
            [zero, charts.dots(fitted, residuals), _trend(fitted, residuals)],
            charts.axes("fitted", "true less fitted"),
        ),
        Chart(
            _title(prefix, "normal Q-Q"),
            f"Normal errors follow the dashed line; heavy tails leave it. {source}",
            [charts.guide(ends, ends), charts.dots(normal, ordered[ranks])],
            charts.axes("normal quantile", "standardized residual"),
        ),
        Chart(
            _title(prefix, "scale-location"),
            f"A slope means that errors grow or shrink with the prediction. {source}",
            [charts.dots(fitted, root), _trend(fitted, root)],
            charts.axes("fitted", "√|standardized residual|"),
        ),
    ]


def _title(prefix: str, name: str) -> str:
    return f"{prefix}: {name}" if prefix else name[0].upper() + name[1:]


def _trend(x: np.ndarray, y: np.ndarray) -> charts.Trace:
    order = np.argsort(x)
    order = order[np.isfinite(y[order])]
    bands = np.array_split(order, int(np.clip(len(order) // 30, 1, 12))) if len(order) else []
    means = [x[band].mean() for band in bands], [y[band].mean() for band in bands]
    return charts.line(*means, colour=charts.ORANGE)


def linear_section(
    encoder: TableEncoder, values: np.ndarray, y: np.ndarray, rows: np.ndarray, origin: str
) -> Section:
    """`values` are encoded rows, and `rows` their positions in the user's table."""
    section = Section("Linear fit")
    wanted = set(encoder.sources)
    if len(wanted) > 2 * _MAX_TERMS:
        some = subsample(len(y), _SCREENED_ROWS)
        best = np.argsort(-correlations(values[some], y[some]), kind="stable")[: 2 * _MAX_TERMS]
        wanted = {encoder.sources[index] for index in best}
    terms = _terms(encoder, values, wanted)
    if len(y) < 6 or not terms or not np.ptp(y):
        return section
    design, room = np.column_stack([cells for *_, cells in terms]), min(_MAX_TERMS, len(y) // 3)
    chosen = np.sort(np.argsort(-correlations(design, y), kind="stable")[:room])
    fit = LinearFit.of(design[:, chosen], y)
    if not len(fit.kept):
        return section
    explained = fit.term_squares.sum() / np.square(y - y.mean()).sum()
    section.lead = (
        "Not the saved model: an unweighted least-squares fit of the same target, for the "
        "diagnostics that only a linear fit has. "
        "A missing number is replaced by its column's median."
    )
    if len(chosen) < len(terms) or len(wanted) < len(encoder.encoders):
        section.lead += (
            f" It has only the {len(chosen)} terms most correlated with the target, "
            "which flatters their p-values."
        )
    source = f"From a plain linear fit to {count(len(y), 'row')} {origin}."
    owners, names = (np.array([terms[i][part] for i in chosen[fit.kept]]) for part in (0, 1))
    section.blocks = [
        *residual_charts(fit.fitted, fit.residuals, fit.standardized, "Linear fit", source),
        _leverage(fit, rows, source),
        _coefficients(fit, names.tolist(), f"R² is {number(explained, 3)}. {source}"),
        _anova(fit, owners, source),
    ]
    return section


def _terms(
    encoder: TableEncoder, values: np.ndarray, wanted: set[str]
) -> list[tuple[str, str, np.ndarray]]:
    """For each term: the user's column, its own name, and its value in each row."""
    terms, own_values = [], values[:, encoder.first_outputs].T
    for name, coding, cells in zip(encoder.schema.names, encoder.encoders, own_values, strict=True):
        if name not in wanted or (missing := np.isnan(cells)).all():
            continue
        if isinstance(coding, CategoryEncoder):
            shown = coding.levels[:_MAX_LEVELS]
            terms += [(name, f"{name} = {s}", cells == i) for i, s in enumerate(shown) if i]
            terms.append((name, f"{name}: other or missing", missing | (cells >= len(shown))))
        else:
            suffix = " (days)" if isinstance(coding, DateEncoder) else coding.suffixes[0]
            if missing.any():
                cells = np.where(missing, np.median(cells[~missing]), cells)
            terms.append((name, name + suffix, cells))
    return [(owner, name, v.astype(float)) for owner, name, v in terms if v.min() != v.max()]


def _leverage(fit: LinearFit, rows: np.ndarray, source: str) -> Chart:
    distance, residuals = fit.cooks_distance, fit.standardized
    order = np.argsort(-np.nan_to_num(distance), kind="stable")

    def points(chosen: np.ndarray, colour: str) -> charts.Trace:
        labels = [f"row {rows[i] + 1}: Cook's distance {number(distance[i], 3)}" for i in chosen]
        return charts.dots(fit.leverage[chosen], residuals[chosen], "", colour, hovertext=labels)

    reach = 1.15 * max(float(np.nan_to_num(np.abs(residuals)).max()), 1)
    widest = min(1.05 * float(fit.leverage.max()), 0.999)
    leverage = np.linspace(widest / 100, widest, 60)
    contours = [
        charts.guide(leverage, sign * np.sqrt(cook * len(fit.coefficients) * (1 / leverage - 1)))
        for cook in (0.5, 1)
        for sign in (1, -1)
    ]
    traces = [
        points(order[_INFLUENTIAL:], charts.BLUE),
        points(order[:_INFLUENTIAL], charts.ORANGE),
    ]
    caption = (
        "The orange rows pull the fit most; dashed lines, where in view, mark Cook's distances of "
        f"0.5 and 1. The largest is {number(distance[order[0]], 3)}, in row {rows[order[0]] + 1:,}."
    )
    layout = charts.axes("leverage", "standardized residual", yaxis={"range": [-reach, reach]})
    title = "Linear fit: residuals against leverage"
    return Chart(title, f"{caption} {source}", contours + traces, layout)


def _p_value(p: float) -> Cell:
    return Cell("< 0.0001", p) if p < 1e-4 else Cell.of(p)


def _coefficients(fit: LinearFit, names: list[str], source: str) -> Table:
    from scipy.special import stdtr

    t = fit.coefficients / np.where(fit.standard_errors > 0, fit.standard_errors, np.nan)
    p = map(_p_value, 2 * stdtr(fit.freedom, -np.abs(t)))
    rows = zip(["(intercept)", *names], fit.coefficients, fit.standard_errors, t, p, strict=True)
    return Table(
        "Linear fit: coefficients",
        f"A category is compared with its column's commonest. {source}",
        ["term", "estimate", "standard error", "t", "p"],
        list(rows),
        wide=False,
    )


def _anova(fit: LinearFit, owners: np.ndarray, source: str) -> Table:
    from scipy.special import fdtrc

    rows = []
    for name in dict.fromkeys(owners.tolist()):
        squares = fit.term_squares[owners == name]
        f = squares.mean() / (fit.variance or np.nan)
        rows.append(
            [name, len(squares), squares.sum(), f, _p_value(fdtrc(len(squares), fit.freedom, f))]
        )
    rows.append(["(residuals)", fit.freedom, fit.variance * fit.freedom, None, None])
    return Table(
        "Linear fit: analysis of variance",
        f"What each column adds to those before it (type I). {source}",
        ["column", "df", "sum of squares", "F", "p"],
        rows,
        wide=False,
    )
