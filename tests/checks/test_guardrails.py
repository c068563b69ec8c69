import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from automl.checks.leakage import explained
from automl.errors import AutoMLError
from automl.io.read import read_table
from automl.report.profile import describe_table
from automl.settings import ColumnOptions


def found(dataset, check):
    return [finding for finding in dataset.findings if finding.check == check]


def noise(table):
    return np.random.default_rng(5).normal(size=len(table))


@pytest.fixture
def amounts(honest):
    return honest.assign(y=honest["size"] + 8 * np.random.default_rng(9).normal(size=len(honest)))


def test_clean_tables_raise_no_alarm(honest, amounts, prepared):
    assert prepared(honest).findings == prepared(amounts).findings == []
    for name, target in [("penguins", "species"), ("breast-cancer", "diagnosis")]:
        assert not found(prepared(read_table(name), target), "leakage")


@pytest.mark.parametrize(
    ("base", "leak"),
    [
        ("honest", lambda t: t["y"].map({"won": "W", "lost": "L"})),
        ("honest", lambda t: (t["y"] == "won") ^ (t.index < 3)),
        ("honest", lambda t: (t["y"] == "won") + 0.01 * noise(t)),
        ("amounts", lambda t: t["y"] * 1.19 + 3),
        ("amounts", lambda t: -np.log(t["y"])),
        ("amounts", lambda t: t["y"].round()),
    ],
)
def test_a_copy_of_the_target_is_dropped_unless_kept(request, prepared, base, leak):
    table = request.getfixturevalue(base).assign(leak=leak)
    dropped, kept = prepared(table), prepared(table, keep=["leak"])
    assert [finding.columns for finding in found(dropped, "leakage")] == [["leak"]]
    assert "leak" not in dropped.encoder.sources
    assert "leak" in kept.encoder.sources


@pytest.mark.parametrize(
    ("base", "suspect"),
    [
        ("honest", lambda t: (t["y"] == "won") * 9 + noise(t)),
        ("honest", lambda t: (t["y"] == "won") ^ (t.index < 25)),
        ("honest", lambda t: t["day"].where(t["y"] == "won")),
        ("honest", lambda t: t["y"] + t["colour"]),
        ("honest", lambda t: ((t["y"] == "won") & (noise(t) < 0.5)) * (1 + t["visits"] % 4)),
        ("amounts", lambda t: t["y"] + noise(t)),
        ("amounts", lambda t: t["y"].where(noise(t) > 0)),
    ],
)
def test_a_suspicious_column_is_flagged_and_stays(request, prepared, base, suspect):
    dataset = prepared(request.getfixturevalue(base).assign(suspect=suspect))
    assert [finding.columns for finding in found(dataset, "leakage")] == [["suspect"]]
    assert "suspect" in dataset.encoder.sources


def test_a_strong_smooth_predictor_is_left_alone(honest, prepared):
    table = honest.assign(y=honest["size"] + 4 * noise(honest) > 50)
    assert not found(prepared(table), "leakage")


def test_parts_that_add_up_to_the_target(amounts, prepared):
    [finding] = found(prepared(amounts.assign(rest=amounts["y"] - amounts["size"])), "leakage")
    assert sorted(finding.columns) == ["rest", "size"]


def test_row_order_and_identifiers(honest, prepared):
    numbered = honest.sort_values("y").assign(row_id=range(len(honest)))
    assert found(prepared(numbered), "row_order")
    shuffled = prepared(numbered.sample(frac=1, random_state=0))
    assert [(f.check, f.columns) for f in shuffled.findings] == [("identifier", ["row_id"])]
    assert "row_id" not in shuffled.encoder.sources
    assert "row_id" in prepared(numbered, keep=["row_id"]).encoder.sources


def test_spellings_and_stray_text_are_reported(honest, prepared):
    table = honest.astype({"size": "str"})
    table.loc[3:5, ["colour", "size"]] = ["RED", "ask"]
    findings = {f.check: f.columns for f in prepared(table).findings}
    assert findings == {"spellings": ["colour"], "unreadable_values": ["size"]}


def test_thin_data(honest, prepared):
    table = honest[:60].assign(y=["a"] * 55 + ["b"] * 2 + [None] * 3).sample(frac=1, random_state=0)
    dataset = prepared(table)
    checks = {finding.check for finding in dataset.findings}
    assert checks == {"few_rows", "rare_classes", "imbalance", "missing_target"}
    assert dataset.rows.tolist() == np.flatnonzero(table["y"].notna()).tolist()


def test_a_missing_marker_and_its_remedy(amounts, prepared):
    amounts.loc[::10, ["size", "y"]] = -200
    [finding] = prepared(amounts).findings
    assert (finding.check, finding.columns) == ("missing_marker", ["y", "size"])
    cured = prepared(amounts, missing="-200")
    assert (len(cured.y), [f.check for f in cured.findings]) == (540, ["missing_target"])


def test_explained_matches_leaving_each_row_out():
    rng = np.random.default_rng(0)
    bins = rng.integers(0, 5, 80)
    y = bins + rng.normal(size=80)
    guesses = [np.delete(y, i)[np.delete(bins, i) == bins[i]].mean() for i in range(80)]
    assert explained(bins, y) == pytest.approx(1 - np.mean((y - guesses) ** 2) / y.var())
    assert explained(bins, (y > 2).astype(int)) == pytest.approx(explained(bins, (y > 2) * 1.0))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t[:0], {}, "no rows"),
        (lambda t: t[["y"]], {}, "no column to learn from"),
        (lambda t: t[["y"]].assign(a=1, b=t["y"]), {}, "'a' is constant, 'b' is a copy"),
        (lambda t: t, {"drop": "color"}, "Did you mean 'colour'"),
        (lambda t: t, {"group_column": "y"}, "both the target"),
        (lambda t: t.assign(w=-1), {"weight_column": "w"}, "row 1 of 'w' has '-1'"),
        (lambda t: t, {"test": [{"size": 1, "y": "won"}]}, "--test: The data lacks"),
    ],
)
def test_mistakes_are_named(honest, prepared, change, options, message):
    with pytest.raises(AutoMLError, match=message):
        prepared(change(honest), **options)


def test_profile_agrees_with_pandas(honest):
    table = honest.assign(twice=honest["size"] * 2, gaps=honest["visits"].where(honest["member"]))
    table.loc[0, "size"] = 1000
    table = pd.concat([table, table[1:4]])
    facts = json.loads(
        json.dumps(describe_table(table, ColumnOptions(target="y")), allow_nan=False)
    )
    columns = {column["name"]: column for column in facts["columns"]}
    assert (facts["rows"], facts["duplicate_rows"]) == (603, 3)
    for name in table:
        assert columns[name]["missing"] == table[name].isna().sum()
        assert columns[name]["distinct"] == table[name].nunique()
    assert columns["size"]["outliers"] == 1
    assert columns["size"]["std"] == pytest.approx(table["size"].std())
    assert columns["size"]["histogram"]["counts"] == np.histogram(table["size"], 20)[0].tolist()
    assert columns["day"]["min"] == str(table["day"].min().date())
    assert columns["twice"]["relevance"] > columns["visits"]["relevance"]
    assert facts["correlations"][0] == {
        "columns": ["size", "twice"],
        "spearman": pytest.approx(table["size"].corr(table["twice"], "spearman")),
    }


def test_profile_command():
    def profiled(*arguments):
        command = [Path(sys.executable).with_name("automl"), "profile", "penguins", *arguments]
        return subprocess.check_output(command, text=True)

    assert re.search(r"bill_depth_mm +number +feature +2 +80 ", profiled("--target", "species"))
    assert json.loads(profiled("--format", "json"))["rows"] == 344
