"""The numbers and words inside labels, such as a quantity with its unit or a product's brand."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self
from zlib import crc32

import numpy as np

from automl.features.matrix import MIN_SHARED_ROWS
from automl.storage.archive import Component

# A learner can take fewer labels one by one, and the ends of longer text say little.
MIN_LABELS, MAX_MEAN_LENGTH = 16, 60
_MAX_NUMBERS, _MIN_DISTINCT_NUMBERS, _MAX_WORDS, _MAX_LENGTH = 2, 6, 2000, 200
_NUMBER = re.compile(r"((?:(?<!\S)-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+))(?:[.,](\d+))?", re.ASCII)
_WORD = re.compile(r"[^\W\d_]+")


def _numbers(label: str) -> list[float]:
    """A comma before three digits separates thousands; any other is a decimal mark."""
    found = _NUMBER.findall(label, 0, _MAX_LENGTH)[:_MAX_NUMBERS]
    return [float(whole.replace(",", "") + "." + fraction) for whole, fraction in found]


def _end_words(label: str) -> tuple[int, int]:
    """Hashes of the first and last word, so that a model holds no text; 0 without a word."""
    words = _WORD.findall(label[:_MAX_LENGTH].casefold()) or [""]
    return crc32(words[0].encode()), crc32(words[-1].encode())


@dataclass(frozen=True)
class LabelParts(Component):
    """A label's first few numbers, then its first and last word as categories."""

    numbers: int
    first_words: list[int]  # commonest first; empty if that word is no output
    last_words: list[int]

    @classmethod
    def fit(cls, counts: Counter[str]) -> Self | None:
        """From each label's number of rows. None unless the labels have parts in common."""
        if len(counts) < MIN_LABELS or np.mean(list(map(len, counts))) > MAX_MEAN_LENGTH:
            return None
        # Codes of digits alone were made categories so that their order would not count.
        if all(map(_NUMBER.fullmatch, counts)):
            return None
        found = [_numbers(label) for label in counts]
        places = ([each[i] for each in found if len(each) > i] for i in range(_MAX_NUMBERS))
        common = (len(p) >= len(found) / 2 and len(set(p)) >= _MIN_DISTINCT_NUMBERS for p in places)
        numbers = max((place + 1 for place, holds in enumerate(common) if holds), default=0)
        firsts, lasts = zip(*map(_end_words, counts), strict=True)
        first, last = (_shared(words, counts) for words in (firsts, lasts))
        last = last if np.not_equal(firsts, lasts).mean() > 0.5 else []
        return cls(numbers, first, last) if numbers or first or last else None

    @property
    def suffixes(self) -> list[str]:
        ends = [" (first word)"] * bool(self.first_words) + [" (last word)"] * bool(self.last_words)
        return [" (number)", " (second number)"][: self.numbers] + ends

    @property
    def levels(self) -> list[int]:
        return [0] * self.numbers + [len(codes) for _, codes in self._codes]

    @cached_property
    def _codes(self) -> list[tuple[int, dict[int, int]]]:
        ends = enumerate([self.first_words, self.last_words])
        return [(end, {word: i for i, word in enumerate(words)}) for end, words in ends if words]

    def encode(self, labels: Sequence[str]) -> np.ndarray:
        """By output and label."""

        def parts(label: str) -> list[float]:
            numbers, words = _numbers(label) + [np.nan] * _MAX_NUMBERS, _end_words(label)
            return numbers[: self.numbers] + [c.get(words[end], np.nan) for end, c in self._codes]

        return np.reshape(list(map(parts, labels)), (len(labels), len(self.levels))).T


def _shared(words: Sequence[int], counts: Counter[str]) -> list[int]:
    """The words that several rows have, if they gather the labels into far fewer groups."""
    rows: Counter[int] = Counter()
    for word, count in zip(words, counts.values(), strict=True):
        rows[word] += count
    kept = [word for word in rows if word and rows[word] >= MIN_SHARED_ROWS]
    if len(kept) < 2 or len(rows) > len(counts) / 2:
        return []
    return sorted(kept, key=lambda word: (-rows[word], word))[:_MAX_WORDS]
