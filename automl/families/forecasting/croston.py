"""Croston's method and its relatives, for demand that is zero most of the time."""

from dataclasses import dataclass

import numpy as np

from automl.families.forecasting.base import Forecast, PanelShape, local_family
from automl.series.panel import Origins, known_mean

CONTEXT = 400


@dataclass
class Croston(Forecast):
    """Smooths the size of demands, and either the wait between them or (TSB) their chance."""

    method: str = "tsb"
    alpha: float = 0.1
    beta: float = 0.1
    max_context: int = CONTEXT

    def forecast(self, origins: Origins) -> np.ndarray:
        length = min(self.max_context, int(origins.lengths.max()))
        history = origins.history(length, origins.panel.values)
        seen = ~np.isnan(history)
        demanded = seen & (history != 0)
        size = np.nan_to_num(known_mean(np.where(demanded, history, np.nan)))
        chance = demanded.sum(axis=1) / seen.sum(axis=1)
        wait, waited = 1 / np.maximum(chance, 1 / self.max_context), np.zeros(len(origins))
        for value, known, demand in zip(history.T, seen.T, demanded.T, strict=True):
            waited += known
            size = np.where(demand, size + self.alpha * (value - size), size)
            wait = np.where(demand, wait + self.beta * (waited - wait), wait)
            chance += known * self.beta * (demand - chance)
            waited[demand] = 0
        rates = {"tsb": chance, "croston": 1 / wait, "sba": (1 - self.beta / 2) / wait}
        return np.repeat((size * rates[self.method])[:, None], origins.panel.horizon, axis=1)


def _objection(shape: PanelShape) -> str | None:
    return "it is for series with many zeros" if shape.zero_share < 0.05 else None


FAMILY = local_family(Croston, lambda shape, params: 0.01 + 4e-8 * shape.cells(CONTEXT), _objection)
