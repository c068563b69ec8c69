"""Says in words what sets each cluster apart from the whole table."""

import numpy as np

from automl.data.codings import CategoryCoding, NumberCoding
from automl.data.encoder import Encoder
from automl.data.features import MIN_SHARED_ROWS, Features, evenly_spaced

MOST_TRAITS = 3
LEAST_GAP = 0.25  # in standard deviations
_SAMPLE_ROWS = 50_000

Trait = tuple[float, str]


def describe_traits(encoder: Encoder, features: Features, labels: np.ndarray) -> list[str]:
    """One phrase for each label that occurs, in order."""
    sample = evenly_spaced(len(labels), _SAMPLE_ROWS)
    columns = list(zip(encoder.schema.names, encoder.codings, encoder.first_outputs, strict=True))
    phrases = []
    for label in np.unique(labels):
        inside, traits = labels[sample] == label, []
        for name, coding, output in columns:
            if not isinstance(coding, CategoryCoding | NumberCoding):
                continue
            values = features.values[sample, output].astype(float)
            known = ~np.isnan(values)
            if (known & inside).sum() < MIN_SHARED_ROWS:
                continue
            if isinstance(coding, CategoryCoding):
                traits.append(_level(name, coding.levels, values[known].astype(int), inside[known]))
            else:
                traits.append(_amount(name, coding, values[known] + coding.origin, inside[known]))
        strongest = sorted(traits, reverse=True)[:MOST_TRAITS]
        phrases.append("; ".join(words for gap, words in strongest if gap >= LEAST_GAP))
    return phrases


def _amount(name: str, coding: NumberCoding, values: np.ndarray, inside: np.ndarray) -> Trait:
    own, overall = values[inside].mean(), values.mean()
    amounts = " against ".join(coding.show(mean, ",.5g") for mean in (own, overall))
    words = f"{'high' if own > overall else 'low'} {name} ({amounts})"
    return abs(own - overall) / (values.std() or 1), words


def _level(name: str, levels: list[str], codes: np.ndarray, inside: np.ndarray) -> Trait:
    overall = np.bincount(codes) / len(codes)
    own = np.bincount(codes[inside], minlength=len(overall)) / inside.sum()
    gaps = (own - overall) / np.sqrt(overall * (1 - overall) + 0.01)
    code = gaps.argmax()
    level = levels[code] if code < len(levels) else "a rare value"
    return gaps[code], f"{name} is {level} ({own[code]:.0%} against {overall[code]:.0%})"
