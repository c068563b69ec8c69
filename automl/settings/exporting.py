"""Options for taking a model out of its run, and for fitting it again."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from automl.settings.reading import ReadOptions


class ExportOptions(ReadOptions):
    out: Path | None = Field(None, description="the file to write; for MLflow, a new folder")
    format: Literal["automl", "onnx", "mlflow"] | None = Field(
        None, description="default: onnx for a name that ends in .onnx, else automl"
    )
    model: str | None = Field(None, description="a leaderboard row (default: the winner)")
    refit: bool = Field(
        False, description="fit each member once on all rows: a smaller and faster model"
    )
    data: Any = Field(None, description="rows to check an ONNX graph on (default: the run's)")
    tracking_uri: str | None = Field(None, description="log every trial and the model to MLflow")
    experiment: str = Field("automl", description="the MLflow experiment (default: automl)")
    workers: int | None = Field(None, ge=1, description="cores to fit on (default: all usable)")

    @property
    def chosen_format(self) -> str:
        if self.format or self.tracking_uri:
            return self.format or "mlflow"
        return "onnx" if self.out and self.out.suffix.lower() == ".onnx" else "automl"

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.out is None and not self.tracking_uri:
            raise ValueError("Say where to write the model with --out.")
        if self.tracking_uri and self.chosen_format != "mlflow":
            raise ValueError("--tracking-uri needs --format mlflow.")
        if self.data is not None and self.chosen_format != "onnx":
            raise ValueError(
                "--data is for checking ONNX. To fit on new data, use `automl retrain`."
            )
        return self


class RetrainOptions(ReadOptions):
    out: Path | None = Field(None, description="the model file to write")
    test: Any = Field(None, description="a table on which to compare the old and the new model")
    only_if_better: bool = Field(False, description="fail if the new model is worse on --test")
    metric: str | Callable[..., float] | None = Field(
        None, description="what to score by (default: the sweep's metric)"
    )
    greater_is_better: bool | None = Field(None, description="the direction of your own metric")
    seed: int | None = Field(None, ge=0, lt=2**31, description="default: the sweep's")
    workers: int | None = Field(None, ge=1, description="cores to use (default: all usable)")

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.only_if_better and self.test is None:
            raise ValueError("--only-if-better needs --test.")
        return self
