"""The data sets of a suite folder, as cases: one training table and one test table each."""

import dataclasses
import functools
import hashlib
import json
import random
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

METRICS = {"binary": "roc_auc", "multiclass": "log_loss", "regression": "rmse", "forecast": "mase"}
SERIES_KEY = ["id", "time"]
# One test window says little about so few series, so they get several.
FEW_SERIES = 2
ROLLING_WINDOWS = 5


@dataclasses.dataclass(frozen=True)
class DataSet:
    name: str
    kind: str
    target: str
    train: Path
    test: Path
    series: int = 0
    horizon: int = 0
    freq: str = ""
    season: int = 1
    covariates: list[str] = dataclasses.field(default_factory=list)

    @property
    def is_forecast(self) -> bool:
        return self.kind == "forecast"

    @property
    def group(self) -> str:
        return "forecasts" if self.is_forecast else "tables"

    @property
    def is_panel(self) -> bool:
        return self.series > FEW_SERIES

    @functools.cached_property
    def fingerprint(self) -> str:
        """Tells results for these files from results for others of the same name."""
        return hashlib.sha256(self.train.read_bytes() + self.test.read_bytes()).hexdigest()[:8]

    def cases(self) -> list[Case]:
        windows = ROLLING_WINDOWS if self.is_forecast and not self.is_panel else 1
        return [Case(self, window) for window in range(windows)]


@dataclasses.dataclass(frozen=True)
class Case:
    """Window 0 is the suite's own split; window n ends n horizons earlier."""

    data: DataSet
    window: int

    @functools.cached_property
    def tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The training rows and the test rows."""
        train, test = pd.read_parquet(self.data.train), pd.read_parquet(self.data.test)
        if not self.data.is_forecast:
            return train, test
        rows = pd.concat([train, test]).sort_values(SERIES_KEY, ignore_index=True)
        horizons_back = rows.groupby("id").cumcount(ascending=False) // self.data.horizon
        return (
            rows[horizons_back > self.window].reset_index(drop=True),
            rows[horizons_back == self.window].reset_index(drop=True),
        )


def read_suite(folder: Path) -> list[DataSet]:
    fields = {field.name for field in dataclasses.fields(DataSet)}
    data_sets = []
    for entry in json.loads((folder / "suite.json").read_text(encoding="utf-8")):
        entry |= {"train": folder / entry["train"], "test": folder / entry["test"]}
        data_sets.append(DataSet(**{key: entry[key] for key in entry.keys() & fields}))
    return data_sets


def set_aside(data_sets: Iterable[DataSet]) -> set[str]:
    """A random third of the tables. Nothing is tuned on them, so that they can be reported."""
    names = sorted(data.name for data in data_sets if not data.is_forecast)
    return set(random.Random(0).sample(names, len(names) // 3))
