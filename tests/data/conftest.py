import numpy as np
import pandas as pd
import pytest

from automl.data.dataset import prepare
from automl.data.read import read_table
from automl.settings.columns import ColumnOptions
from automl.settings.reading import ReadOptions


@pytest.fixture
def saved(tmp_path):
    """Writes text or bytes to a file and returns its path."""

    def save(content, name="table.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save


@pytest.fixture
def read(saved):
    return lambda content, **options: read_table(saved(content), ReadOptions(**options))


@pytest.fixture
def prepared():
    return lambda table, target="y", **more: prepare(table, ColumnOptions(target=target, **more))


@pytest.fixture
def honest():
    """A table whose two-class target follows its columns, with noise."""
    rng = np.random.default_rng(0)
    rows = 600
    table = pd.DataFrame(
        {
            "size": rng.normal(50, 10, rows).round(2),
            "visits": rng.integers(0, 30, rows),
            "colour": rng.choice(["red", "green", "blue"], rows),
            "member": rng.random(rows) < 0.4,
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 500, rows), "D"),
        }
    )
    signal = (table["size"] - 50) / 10 + (table["colour"] == "red") + rng.normal(size=rows)
    return table.assign(y=np.where(signal > 0.5, "won", "lost"))
