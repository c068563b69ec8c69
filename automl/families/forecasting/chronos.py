"""Chronos-Bolt, a pretrained model that forecasts a series from its history alone."""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from automl.errors import StorageError, require_extra
from automl.families import TrialConfig
from automl.families.forecasting import Forecast, PanelShape, local_family
from automl.timeseries.panel import Cutoffs

NEEDS = ("pretrained", "chronos", "torch")
# Millions of weights. A stored model names only a size and a commit, and no other repository.
SIZES = {"tiny": 9, "mini": 21, "small": 48, "base": 205}
LONGEST_CONTEXT = 2048


@dataclass
class Chronos(Forecast):
    size: str = "small"
    revision: str | None = None  # the commit of the weights; None is the newest
    max_context: int = LONGEST_CONTEXT

    def context(self, cutoffs: Cutoffs) -> int:
        return 4 * LONGEST_CONTEXT

    def forecast(self, cutoffs: Cutoffs) -> np.ndarray:
        pipeline = _pipeline(self.size, self.revision)
        import torch

        length = min(self.max_context, int(cutoffs.lengths.max()))
        history = torch.tensor(cutoffs.history(length, cutoffs.panel.values), dtype=torch.float32)
        quantiles, _ = pipeline.predict_quantiles(history, cutoffs.panel.horizon, [0.5])
        return quantiles[:, :, 0].numpy()


@functools.cache
def _newest(size: str) -> Chronos:
    with _repository(size) as name:
        from huggingface_hub import hf_hub_download

        # The cache keeps each file in a folder that is named after its commit.
        return Chronos(size, Path(hf_hub_download(name, "config.json")).parent.name)


@functools.cache
def _pipeline(size: str, revision: str | None) -> Any:
    if revision is not None and not re.fullmatch("[0-9a-f]{40}", revision):
        raise StorageError(f"{revision!r} is not a commit of Chronos-Bolt.")
    with _repository(size) as name:
        from chronos import ChronosBoltPipeline
        from transformers.utils import logging

        logging.disable_progress_bar()
        return ChronosBoltPipeline.from_pretrained(
            name, revision=revision, use_safetensors=True, device_map="cpu"
        )


@contextmanager
def _repository(size: str) -> Iterator[str]:
    require_extra(NEEDS[0], "Chronos-Bolt", *NEEDS[1:])
    if size not in SIZES:
        raise StorageError(f"Chronos-Bolt has no size {size!r}: choose from {', '.join(SIZES)}.")
    name = f"amazon/chronos-bolt-{size}"
    try:
        yield name
    except OSError as error:
        raise StorageError(
            f"Cannot fetch {name} from Hugging Face. Check the connection, "
            "or set HF_HOME to a folder that holds it."
        ) from error


def _seconds(shape: PanelShape, config: TrialConfig) -> float:
    return 6 + SIZES[config.model["size"]] * (
        1.5e-6 * shape.cells(LONGEST_CONTEXT) + 4e-5 * shape.cutoffs
    )


CHRONOS_FAMILY = local_family(_newest, _seconds, needs=NEEDS)
