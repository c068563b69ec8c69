"""Chronos-Bolt, a pretrained model that forecasts a series from its history alone."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from automl.errors import StorageError, require_extra
from automl.families.base import Params
from automl.families.forecasting.base import Forecast, PanelShape, local_family
from automl.series.panel import Origins

NEEDS = ("pretrained", "chronos", "torch")
# Millions of weights. A stored model names only a size, so it cannot point to other weights.
SIZES = {"tiny": 9, "mini": 21, "small": 48, "base": 205}
LONGEST_CONTEXT = 2048


@dataclass
class Chronos(Forecast):
    size: str = "small"

    def context(self, origins: Origins) -> int:
        return 4 * LONGEST_CONTEXT

    def forecast(self, origins: Origins) -> np.ndarray:
        pipeline = _pipeline(self.size)
        import torch

        length = min(LONGEST_CONTEXT, int(origins.lengths.max()))
        history = torch.tensor(origins.history(length, origins.panel.values), dtype=torch.float32)
        quantiles, _ = pipeline.predict_quantiles(history, origins.panel.horizon, [0.5])
        return quantiles[:, :, 0].numpy()


@functools.cache
def _pipeline(size: str) -> Any:
    require_extra(NEEDS[0], "Chronos-Bolt", *NEEDS[1:])
    from chronos import ChronosBoltPipeline
    from transformers.utils import logging

    logging.disable_progress_bar()
    if size not in SIZES:
        raise StorageError(f"Chronos-Bolt has no size {size!r}: choose from {', '.join(SIZES)}.")
    name = f"amazon/chronos-bolt-{size}"
    try:
        return ChronosBoltPipeline.from_pretrained(name, device_map="cpu")
    except OSError as error:
        raise StorageError(
            f"Cannot fetch {name} from Hugging Face. Check the connection, "
            "or set HF_HOME to a folder that holds it."
        ) from error


def _seconds(shape: PanelShape, params: Params) -> float:
    return 6 + SIZES[params["size"]] * (
        1.5e-6 * shape.cells(LONGEST_CONTEXT) + 4e-5 * shape.origins
    )


FAMILY = local_family(Chronos, _seconds, needs=NEEDS)
