"""The comparison as Markdown and as a plot of loss against time."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from benchmarks import summary
from benchmarks.runs import Run


def cell(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value).replace("|", r"\|")


def markdown_table(table: pd.DataFrame) -> str:
    table = table.dropna(axis="columns", how="all")
    if table.index.name:
        table = table.reset_index()
    rule = ["--:" if pd.api.types.is_numeric_dtype(kind) else "---" for kind in table.dtypes]
    body = [[cell(value) for value in row] for row in table.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [list(table.columns), rule, *body])


def markdown(runs: Sequence[Run], results: pd.DataFrame) -> str:
    ratios = {f"{us} / {peer}": ratio for (us, peer), ratio in summary.loss_ratios(results).items()}
    unfinished = pd.DataFrame(
        {"set": run.case.data.name, "window": run.case.window, "system": str(run.entrant)}
        for run in runs
        if not run.done and run.log.exists()
    )
    sections = {
        "Loss ratios (geometric means; below 1, we are ahead)": summary.standings(results),
        "Runs that failed or were interrupted (in no figure here)": unfinished,
        "Test loss": summary.by_set(results, "loss"),
        "Loss ratio on each set": pd.DataFrame(ratios).rename_axis("set"),
        "Wall time of fitting, in seconds": summary.by_set(results, "fit_seconds"),
        "Time and size (medians over runs)": summary.costs(results),
        "Test loss over the leaderboard's (above 1, it was optimistic)": summary.score_gaps(
            results
        ),
        "Our loss minus plain LightGBM's (95% paired bootstrap)": summary.against_lightgbm(runs),
        "Coverage of 80% intervals": summary.by_set(results, "coverage"),
    }
    return "\n".join(
        f"### {title}\n\n{markdown_table(table)}\n"
        for title, table in sections.items()
        if not table.empty
    )


def plot(results: pd.DataFrame, path: Path) -> None:
    """A point per system, over the sets that every system finished."""
    from matplotlib.figure import Figure

    loss = summary.by_set(results, "loss").dropna().clip(lower=summary.SMALLEST_LOSS)
    relative = loss.div(loss.min(axis="columns"), axis="index")
    seconds = summary.by_set(results, "fit_seconds").loc[loss.index].mean()
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for system, ours in results.groupby("system", sort=False)["ours"].first().items():
        point = seconds[system], summary.geometric_mean(relative[system])
        axes.plot(*point, "o" if ours else "s", markersize=9 if ours else 7, label=system)
    axes.set(
        title=f"Loss against time on {len(loss)} data sets (lower left is better)",
        xlabel="Mean wall time of fitting, imports included (s)",
        ylabel="Test loss over the best on each set\n(geometric mean)",
    )
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, metadata={"Date": None})
