"""Turns free text into TF-IDF weighted word and character n-grams.

An n-gram is known by a 32-bit hash, so a model holds none of the text that it learned from.
Character n-grams stay inside words: they are found once for each distinct word, not each use.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Self
from zlib import crc32

import numpy as np
import pandas as pd

from automl.schema.cells import across_columns, subsample
from automl.storage.archive import Component

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


MAX_CHARACTERS = 10_000  # of one cell
_MAX_TERMS = 30_000  # of words and pairs, and again of character n-grams
_FIT_CHARACTERS = 4_000_000
_CHARACTER_GRAM_LIMIT = 10_000_000  # past this much text, words do as well in far less memory
_BLOCK_ROWS = 5000
_GRAM_SIZES = (3, 4, 5)
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:'\w+)?|[!?$%\u2600-\U0001faff]")


@dataclass(frozen=True)
class Vocabulary(Component):
    hashes: np.ndarray  # sorted
    weights: np.ndarray  # inverse document frequencies

    @classmethod
    def of(cls, hashes: np.ndarray, counts: csr_matrix) -> Self:
        """The commonest of `hashes`, which name the columns of `counts`."""
        documents = np.bincount(counts.indices, minlength=len(hashes))
        common = np.sort(np.argsort(-documents, kind="stable")[:_MAX_TERMS])
        common = common[documents[common] >= 2]
        weights = np.log((1 + counts.shape[0]) / (1 + documents[common])) + 1
        return cls(hashes[common], weights.astype(np.float32))

    def weigh(self, counts: csr_matrix) -> csr_matrix:
        counts.sort_indices()
        counts.data = (1 + np.log(counts.data)) * self.weights[counts.indices]
        return _unit_rows(counts)


@dataclass(frozen=True)
class NGrams(Component):
    words: Vocabulary  # words and pairs of words
    characters: Vocabulary
    max_characters: int = MAX_CHARACTERS
    gram_sizes: tuple[int, ...] = _GRAM_SIZES

    @classmethod
    def fit(cls, texts: Sequence[str], rows: int) -> Self:
        """Learn from `texts`, a sample of a column with `rows` cells."""
        mean_length = 1 + np.mean([min(len(text), MAX_CHARACTERS) for text in texts])
        tokens = _Tokens(
            [texts[i] for i in subsample(len(texts), int(_FIT_CHARACTERS / mean_length))]
        )
        words = Vocabulary.of(*tokens.word_counts(None))
        if mean_length * rows > _CHARACTER_GRAM_LIMIT:
            return cls(words, Vocabulary(words.hashes[:0], words.weights[:0]))
        return cls(words, Vocabulary.of(*tokens.character_counts(None)))

    def encode(self, texts: Sequence[str]) -> csr_matrix:
        from scipy import sparse

        parts = [texts[i : i + _BLOCK_ROWS] for i in range(0, max(len(texts), 1), _BLOCK_ROWS)]
        blocks = list(across_columns(self._encode_block, len(texts), parts))
        return sparse.vstack(blocks, format="csr") if blocks[1:] else blocks[0]

    def _encode_block(self, texts: Sequence[str]) -> csr_matrix:
        tokens = _Tokens(texts, self.max_characters)
        parts = [self.words.weigh(tokens.word_counts(self.words.hashes)[1])]
        if len(self.characters.hashes):
            counts = tokens.character_counts(self.characters.hashes, self.gram_sizes)[1]
            parts.append(self.characters.weigh(counts))
        return side_by_side(parts)


def side_by_side(parts: list[csr_matrix]) -> csr_matrix:
    """Matrices with rows of unit length, joined into one such."""
    from scipy import sparse

    return _unit_rows(sparse.hstack(parts, format="csr")) if parts[1:] else parts[0]


class _Tokens:
    def __init__(self, texts: Sequence[str], max_characters: int = MAX_CHARACTERS) -> None:
        split = [_TOKEN.findall(_folded(text[:max_characters])) for text in texts]
        self.documents = len(texts)
        self.rows = np.repeat(np.arange(len(texts)), [len(words) for words in split])
        self.codes, self.words = pd.factorize(np.array(list(chain.from_iterable(split)), object))

    def word_counts(self, known: np.ndarray | None) -> tuple[np.ndarray, csr_matrix]:
        single = np.array([crc32(word.encode()) for word in self.words], np.uint32)[self.codes]
        adjacent = self.rows[1:] == self.rows[:-1]
        pairs = (single[:-1] * np.uint32(0x9E3779B1) + single[1:])[adjacent]
        rows = np.concatenate([self.rows, self.rows[1:][adjacent]])
        return _count(rows, np.concatenate([single, pairs]), self.documents, known)

    def character_counts(
        self, known: np.ndarray | None, sizes: tuple[int, ...] = _GRAM_SIZES
    ) -> tuple[np.ndarray, csr_matrix]:
        padded = [f" {word[:30]} " for word in self.words]
        letters = np.frombuffer("".join(padded).encode("utf-32-le"), np.uint32)
        owners = np.repeat(np.arange(len(padded)), [len(word) for word in padded])
        rolling, rows, hashes = letters, [], []
        for size in range(2, max(sizes) + 1):
            rolling = rolling[:-1] * np.uint32(0x01000193) + letters[size - 1 :]
            if size in sizes:
                inside = owners[: len(rolling)] == owners[size - 1 :]
                rows.append(owners[size - 1 :][inside])
                hashes.append(rolling[inside])
        known, by_word = _count(np.concatenate(rows), np.concatenate(hashes), len(padded), known)
        uses = _count(self.rows, self.codes, self.documents, np.arange(len(padded)))[1]
        return known, uses @ by_word


def _folded(text: str) -> str:
    text = text.lower()
    return text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\u2019", "'")


def _count(
    rows: np.ndarray, hashes: np.ndarray, height: int, known: np.ndarray | None
) -> tuple[np.ndarray, csr_matrix]:
    """How often each row has each `known` hash (default: all that occur)."""
    from scipy.sparse import csr_matrix

    if known is None:
        known = np.sort(pd.unique(hashes))
    columns = np.searchsorted(known, hashes)
    found = columns < len(known)
    found[found] = known[columns[found]] == hashes[found]
    ones = np.ones(found.sum(), np.float32)
    return known, csr_matrix((ones, (rows[found], columns[found])), shape=(height, len(known)))


def _unit_rows(matrix: csr_matrix) -> csr_matrix:
    sizes = np.diff(matrix.indptr)
    filled = sizes > 0
    lengths = np.sqrt(np.add.reduceat(matrix.data**2, matrix.indptr[:-1][filled]))
    matrix.data /= np.repeat(lengths, sizes[filled])
    return matrix
