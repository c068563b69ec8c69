"""The configurations to choose from: designed ones, then random draws."""

import math
import tomllib
from pathlib import Path

import numpy as np

from automl.search.space import Choices, Configuration, built_in_space
from automl.tasks.regression import Regression

DRAWN_FAMILIES = ("lightgbm", "neural_network")
KEEP_DEFAULT = 0.4
LOWEST = {("lightgbm", "learning_rate"): 0.035}


def candidates(draws: int) -> list[Configuration]:
    """More `draws` only add to the list."""
    designed = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    found = [(name, params) for name, listed in designed.items() for params in listed]
    families, random = built_in_space(Regression).families, np.random.default_rng(0)
    for index in range(draws):
        name = DRAWN_FAMILIES[index % len(DRAWN_FAMILIES)]
        drawn = {
            key: _draw(parameter, LOWEST.get((name, key)), random)
            for key, parameter in families[name].parameters.items()
            if key not in ("objective", "log_target") and random.random() > KEEP_DEFAULT
        }
        found.append((name, drawn))
    return found


def _draw(parameter, lowest, random):
    if isinstance(parameter, Choices):
        return parameter.choices[random.integers(len(parameter.choices))]
    low, high = lowest or parameter.low, parameter.high
    if parameter.log:
        value = math.exp(random.uniform(math.log(low), math.log(high)))
    else:
        value = random.uniform(low, high)
    return round(value) if parameter.whole else float(f"{value:.2g}")
