import json

import numpy as np
import pandas as pd
import pytest

from benchmarks.suite import read_suite


@pytest.fixture
def suite_folder(tmp_path):
    """Three tables, a panel and a lone series. Series rise by `slope` a day."""
    folder = tmp_path / "suite"
    folder.mkdir()
    entries = []

    def add(name, kind, rows, is_test, **more):
        rows[~is_test].to_parquet(folder / f"{name}.train.parquet")
        rows[is_test].to_parquet(folder / f"{name}.test.parquet")
        files = {part: f"{name}.{part}.parquet" for part in ("train", "test")}
        entries.append(
            {"name": name, "kind": kind, "target": "y", "rows": len(rows)} | files | more
        )

    x = np.random.default_rng(0).normal(size=300)
    targets = {
        "binary": np.where(x > 0.3, "yes", "no"),
        "multiclass": np.digitize(x, [-0.5, 0.5]),
        "regression": 3 * x,
    }
    for kind, y in targets.items():
        add(kind, kind, pd.DataFrame({"x": x, "y": y}), np.arange(300) >= 200)

    days = pd.date_range("2024-01-01", periods=40)
    for name, slopes in {"panel": [0, 1, 5], "lone": [2]}.items():
        rows = pd.concat(
            pd.DataFrame({"id": f"s{slope}", "time": days, "y": slope * np.arange(40.0)})
            for slope in slopes
        )
        shape = {"series": len(slopes), "horizon": 4, "freq": "D", "season": 2}
        add(name, "forecast", rows, (rows["time"] >= days[-4]).to_numpy(), **shape)

    (folder / "suite.json").write_text(json.dumps(entries))
    return folder


@pytest.fixture
def data_sets(suite_folder):
    return {data.name: data for data in read_suite(suite_folder)}
