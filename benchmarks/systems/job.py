"""What a system is told. Peers import this, so it needs only the standard library."""

import dataclasses
import json
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Job:
    folder: Path
    python: str
    adapter: str
    preset: str
    budget: float | None
    kind: str
    metric: str
    target: str
    horizon: int
    freq: str
    season: int
    covariates: list[str]

    @property
    def train(self) -> Path:
        return self.folder / "train.parquet"

    @property
    def rows(self) -> Path:
        """The test rows, without their target."""
        return self.folder / "rows.parquet"

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def predictions(self) -> Path:
        return self.folder / "predictions.parquet"

    @property
    def figures(self) -> Path:
        return self.folder / "figures.json"

    def write(self) -> None:
        fields = {name: value for name, value in vars(self).items() if name != "folder"}
        (self.folder / "job.json").write_text(json.dumps(fields))

    @classmethod
    def read(cls, folder: Path) -> "Job":
        return cls(folder, **json.loads((folder / "job.json").read_text()))


def size_on_disk(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
