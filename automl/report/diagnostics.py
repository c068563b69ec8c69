"""Regression diagnostics: residual charts, and the tables of an ordinary least-squares fit."""

from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from automl.errors import count
from automl.features.encoders import CategoryEncoder, DateEncoder
from automl.features.table_encoder import TableEncoder
from automl.report import charts
from automl.report.blocks import Cell, Chart, Section, Table, number
from automl.report.explanations import correlations
from automl.schema.cells import subsample

if TYPE_CHECKING:
    from statsmodels.regression.linear_model import RegressionResults

LINEAR_ROWS = 3000
_MAX_TERMS = 60
_SCREENED_ROWS = 400  # to pick the columns of a wide table by
_MAX_LEVELS = 8
_QUANTILES = 300
_INFLUENTIAL = 5
_ALIASED = 1e-6  # a unit column with less than this left beside the earlier ones repeats them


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
    """An OLS fit's diagnostics. `values` are encoded rows, at `rows` of the user's table."""
    from statsmodels.regression.linear_model import OLS  # slow, and only a page needs it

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
    # OLS would share a coefficient among repeated columns, and lose the rank of ill-scaled ones.
    means = design.mean(axis=0)
    lengths = np.linalg.norm(design - means, axis=0)
    scaled = (design - means) / lengths
    kept = chosen[np.abs(np.diag(np.linalg.qr(scaled[:, chosen], "r"))) > _ALIASED]
    fit = OLS(y, np.column_stack([np.ones(len(y)), scaled[:, kept]])).fit(method="qr")
    unscale = np.diag([1, *(1 / lengths[kept])])
    unscale[0, 1:] = -means[kept] / lengths[kept]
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
    owners, names = (np.array([terms[i][field] for i in kept]) for field in (0, 1))
    with np.errstate(divide="ignore", invalid="ignore"):  # the fit may be exact
        influence = fit.get_influence()
        leverage = influence.hat_matrix_diag
        # A row that alone decides its fitted value has no residual to judge.
        standardized, distance = np.where(
            leverage < 1 - 1e-9,
            [influence.resid_studentized_internal, influence.cooks_distance[0]],
            np.nan,
        )
        section.blocks = [
            *residual_charts(fit.fittedvalues, fit.resid, standardized, "Linear fit", source),
            _leverage(leverage, standardized, distance, len(fit.params), rows, source),
            _coefficients(fit, unscale, names.tolist(), source),
            _anova(fit, owners, source),
        ]
    return section


def _terms(
    encoder: TableEncoder, values: np.ndarray, wanted: set[str]
) -> list[tuple[str, str, np.ndarray]]:
    """For each term: the user's column, its own name, and its value in each row."""
    terms, columns = [], values[:, encoder.first_outputs].T
    for name, own, cells in zip(encoder.schema.names, encoder.encoders, columns, strict=True):
        if name not in wanted or (missing := np.isnan(cells)).all():
            continue
        if isinstance(own, CategoryEncoder):
            shown = own.levels[:_MAX_LEVELS]
            terms += [(name, f"{name} = {s}", cells == i) for i, s in enumerate(shown) if i]
            terms.append((name, f"{name}: other or missing", missing | (cells >= len(shown))))
        else:
            suffix = " (days)" if isinstance(own, DateEncoder) else own.suffixes[0]
            if missing.any():
                cells = np.where(missing, np.median(cells[~missing]), cells)
            terms.append((name, name + suffix, cells))
    return [(owner, name, v.astype(float)) for owner, name, v in terms if v.min() != v.max()]


def _leverage(
    leverage: np.ndarray,
    residuals: np.ndarray,
    distance: np.ndarray,
    terms: int,
    rows: np.ndarray,
    source: str,
) -> Chart:
    order = np.argsort(-np.nan_to_num(distance), kind="stable")

    def dots(chosen: np.ndarray, colour: str) -> charts.Trace:
        labels = [f"row {rows[i] + 1}: Cook's distance {number(distance[i], 3)}" for i in chosen]
        return charts.dots(leverage[chosen], residuals[chosen], "", colour, hovertext=labels)

    reach = 1.15 * max(float(np.nan_to_num(np.abs(residuals)).max()), 1)
    widest = min(1.05 * float(leverage.max()), 0.999)
    x = np.linspace(widest / 100, widest, 60)
    contours = [
        charts.guide(x, sign * np.sqrt(cook * terms * (1 / x - 1)))
        for cook in (0.5, 1)
        for sign in (1, -1)
    ]
    traces = [dots(order[_INFLUENTIAL:], charts.BLUE), dots(order[:_INFLUENTIAL], charts.ORANGE)]
    caption = (
        "The orange rows pull the fit most; dashed lines, where in view, mark Cook's distances of "
        f"0.5 and 1. The largest is {number(distance[order[0]], 3)}, in row {rows[order[0]] + 1:,}."
    )
    layout = charts.axes("leverage", "standardized residual", yaxis={"range": [-reach, reach]})
    title = "Linear fit: residuals against leverage"
    return Chart(title, f"{caption} {source}", contours + traces, layout)


def _p_value(p: float) -> Cell:
    return Cell("< 0.0001", p) if p < 1e-4 else Cell.of(p)


def _coefficients(
    fit: RegressionResults, unscale: np.ndarray, names: list[str], source: str
) -> Table:
    """`unscale` maps the fitted coefficients to those of the columns in their own units."""
    test = fit.t_test(unscale)
    t, p = np.where(test.sd > 0, [test.tvalue, test.pvalue], np.nan)
    rows = zip(["(intercept)", *names], test.effect, test.sd, t, map(_p_value, p), strict=True)
    return Table(
        "Linear fit: coefficients",
        f"A category is compared with its column's commonest. R² is {number(fit.rsquared, 3)}. "
        f"{source}",
        ["term", "estimate", "standard error", "t", "p"],
        list(rows),
        wide=False,
    )


def _anova(fit: RegressionResults, owners: np.ndarray, source: str) -> Table:
    from scipy.special import fdtrc

    rows, freedom = [], int(fit.df_resid)
    for name in dict.fromkeys(owners.tolist()):
        squares = fit.model.effects[1:][owners == name] ** 2
        f = squares.mean() / (fit.scale or np.nan)
        rows.append(
            [name, len(squares), squares.sum(), f, _p_value(fdtrc(len(squares), freedom, f))]
        )
    rows.append(["(residuals)", freedom, fit.ssr, None, None])
    return Table(
        "Linear fit: analysis of variance",
        f"What each column adds to those before it (type I). {source}",
        ["column", "df", "sum of squares", "F", "p"],
        rows,
        wide=False,
    )
