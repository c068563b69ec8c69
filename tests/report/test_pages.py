"""Opens each kind of page in a real browser."""

import os
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest

TASKS = ["binary", "multiclass", "regression", "forecasting", "clustering"]
CURVES = ["ROC curve", "Precision and recall", "Lift", "Cumulative gains", "Calibration"]
COMMON = ["Algorithms, fold by fold", "Score against time", "Score against latency", "Columns"]
EXPECTED = {
    "binary": [*CURVES, "Confusion matrix and threshold", "Each class", "Permutation importance"],
    "multiclass": [*CURVES, "Confusion matrix", "Confusion matrix, as shares", "Each class"],
    "regression": [
        *("Predicted against true", "Residuals", "Residuals against fitted", "Normal Q-Q"),
        *("Scale-location", "Linear fit: residuals against leverage", "Linear fit: coefficients"),
        *("Linear fit: analysis of variance", "Permutation importance"),
    ],
    "forecasting": ["History, backtests and forecast", "Error by step", "The worst series"],
    "clustering": ["Map of the clusters", "Cluster sizes"],
}
MARKS = ".trace .point, .trace .js-line, .heatmaplayer image"


@pytest.fixture(scope="module")
def browser():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("No browser to open the pages in: install chromium, or name one in CHROMIUM.")
    from playwright.sync_api import sync_playwright

    flags = "gpu quic background-networking component-update sync"
    with sync_playwright() as playwright:
        arguments = ["--no-first-run", *(f"--disable-{flag}" for flag in flags.split())]
        yield playwright.chromium.launch(executable_path=path, args=arguments)


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails on any console error or request for anything else."""
    page, trouble = browser.new_page(viewport={"width": 420, "height": 800}), []
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))

    def open_page(path):
        own = (path.as_uri(), "data:", "blob:")
        page.on("request", lambda asked: asked.url.startswith(own) or trouble.append(asked.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-drawn]")
        undrawn = f"charts => charts.filter(chart => !chart.querySelector('{MARKS}')).length"
        assert page.locator(".chart").evaluate_all(undrawn) == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 420
        assert page.locator("main :is(img, s, a, i:not(.bars i), b:not(.matrix b))").count() == 0
        assert page.locator(".chart tspan[style]").count() == 0
        return page

    yield open_page
    page.close()
    assert trouble == []


def figure(page, title):
    return page.locator("figure", has=page.get_by_role("heading", name=title, exact=True))


@pytest.mark.parametrize("task", TASKS)
def test_a_sweeps_page_draws_everything_and_keeps_text_as_text(
    task, swept, command, visit, hostile
):
    run, _ = swept(task)
    command("report", run.path)
    page = visit(run.report)
    assert set(page.locator("h3").all_text_contents()) >= {*COMMON, *EXPECTED[task]}
    assert hostile["target"] in page.locator("body").inner_text()
    assert f"{run.model.metadata.score:.4g}" in page.locator(".lead").first.inner_text()
    assert all(
        "From " in text for text in page.locator("figure:has(.chart) figcaption").all_inner_texts()
    )
    drawn = set(page.locator(".chart text").all_text_contents())
    names = [hostile["number"], hostile["kind"], *hostile["levels"]]
    wanted = {"multiclass": names + hostile["labels"], "forecasting": [hostile["target"]]}
    assert drawn >= set((wanted | {"clustering": ["cluster 2"]}).get(task, names))
    if task == "forecasting":
        assert page.locator("option").first.text_content().startswith(hostile["labels"][2])
        page.select_option("select", index=2)
        lines = page.locator("[data-widget] .chart").evaluate("chart => chart.data.map(t => t.y)")
        forecast = run.model.predict()
        smallest = forecast[forecast[hostile["kind"]] == hostile["labels"][0]]
        assert lines[-1][:-1] == pytest.approx(smallest.prediction.tolist(), abs=1e-2)
        assert lines[-2][:7] == pytest.approx(smallest.upper.tolist(), abs=1e-2)


def test_the_slider_and_sorting_work(swept, command, visit, hostile):
    run, test_file = swept("binary")
    command("report", run.path, "--time-budget", 0.01)
    page = visit(run.report)
    assert "automl report" in page.locator("section", has_text="relies on").inner_text()
    rows = run.out_of_fold()
    scores = rows[f"probability_{hostile['labels'][1]}"]
    positive = rows.actual == hostile["labels"][1]

    def shown(name):
        return page.locator(f"[data-show={name}]").inner_text()

    def cost(cut):
        return ((scores >= cut) & ~positive).sum() + 5 * ((scores < cut) & positive).sum()

    page.locator("[name=threshold]").fill("0.2")
    page.locator("[name=miss]").fill("5")
    counts = pd.crosstab(positive, scores >= 0.2).to_numpy().ravel()
    assert [int(shown(cell)) for cell in ("tn", "fp", "fn", "tp")] == counts.tolist()
    assert shown("recall") == f"{(scores[positive] >= 0.2).mean():.3f}"
    assert int(shown("cost")) == cost(0.2)
    words = [str(test_file) if word == "DATA" else word for word in shlex.split(shown("command"))]
    assert words[-2:] == ["--threshold", "0.2"] and "prediction" in command(*words[1:])
    page.locator("[name=cheapest]").click()
    assert int(shown("cost")) == min(map(cost, np.arange(1001) / 1000))

    board = page.locator("section", has_text="Click a heading")
    expected = run.leaderboard.dropna(subset="rank").sort_values("log_loss").log_loss.tolist()
    position = board.locator("th").all_inner_texts().index("log_loss") + 1
    for order in (expected, expected[::-1]):
        board.get_by_role("button", name="log_loss").click()
        cells = board.locator(f"td:nth-child({position})").all_inner_texts()
        assert list(map(float, cells[: len(order)])) == pytest.approx(order, rel=1e-3)


@pytest.mark.parametrize("task", ["binary", "forecasting"])
def test_a_comparison_page_shows_both_models(task, swept, command, visit, tmp_path):
    run, test_file = swept(task)
    options = ["--against", run.folder.model_file, "--resamples", 20, "--out", tmp_path / "a.html"]
    command("evaluate", run.path, test_file, *options)
    page = visit(tmp_path / "a.html")
    titles = page.locator("figure h3").all_text_contents()
    assert titles and [f"B{title[1:]}" for title in titles[::2]] == titles[1::2]
    assert "cannot tell" in page.locator(".lead").first.inner_text()


def test_a_profile_page_lists_the_columns(swept, command, visit, hostile, tmp_path):
    _, test_file = swept("regression")
    command("profile", test_file, "--target", hostile["target"], "--out", tmp_path / "a.html")
    table = figure(visit(tmp_path / "a.html"), "Columns")
    assert table.locator("td:first-child").all_text_contents() == list(pd.read_csv(test_file))
    assert hostile["levels"][0] in table.text_content()
