"""The sections of a page that differ between tasks: a module for each, named after the task."""

import importlib
from typing import Any, Protocol, cast

import pandas as pd

from automl.report.blocks import Section
from automl.report.sample import Request, Sample
from automl.settings import PredictOptions


class View(Protocol):
    BASELINE: str  # the family that any model should beat; empty if nothing is predicted

    def sweep_sections(self, request: Request) -> list[Section]:
        """How the saved model did in validation."""

    def measure(
        self, model: Any, table: pd.DataFrame, options: PredictOptions, origin: str
    ) -> Sample:
        """The model's predictions for a table whose target is known."""

    def sections(self, model: Any, sample: Any, location: str) -> list[Section]:
        """The charts of a sample. `location` is the model's path, for commands to show."""


def view_of(task: str) -> View:
    return cast(View, importlib.import_module(f"{__name__}.{task}"))
