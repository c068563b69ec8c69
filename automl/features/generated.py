"""One table of all the columns that several pipelines generate, each computed once."""

import hashlib
import pickle
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from automl.features.arithmetic import Crosses, Formula
from automl.features.interactions import Generator, Selection, Step
from automl.features.matrix import Features
from automl.storage.archive import stored_fields


class GeneratedColumns:
    """The `width` encoded columns come first. Call `place` and `use`, and then the object."""

    def __init__(self, width: int) -> None:
        self.width = self._count = width
        self._crosses: dict[Formula, int] = {}
        self._generators: dict[bytes, tuple[Generator, slice]] = {}
        self._used: set[int] = set()

    def place(self, steps: Sequence[Step]) -> np.ndarray | None:
        """Where the table has each column that the steps give, unless one changes its inputs."""
        columns = np.arange(self.width)
        if not all(isinstance(step, Generator | Selection) for step in steps):
            return None
        for step in steps:
            if isinstance(step, Selection):
                columns = columns[step.columns]
            elif isinstance(step, Generator):
                columns = np.append(columns, self._positions(step))
        return columns

    def _positions(self, step: Generator) -> np.ndarray:
        if isinstance(step, Crosses):
            keys = step.formulas
            for key in keys:
                if key not in self._crosses:
                    self._crosses[key] = self._reserve(1).start
            return np.array([self._crosses[key] for key in keys], int)
        # Trials on the same fold fit equal encodings.
        digest = hashlib.sha256(pickle.dumps(list(stored_fields(step).values()))).digest()
        if digest not in self._generators:
            self._generators[digest] = step, self._reserve(step.width)
        return np.r_[self._generators[digest][1]]

    def _reserve(self, count: int) -> slice:
        self._count += count
        return slice(self._count - count, self._count)

    def use(self, columns: np.ndarray) -> None:
        """Only the generated columns that some model reads are computed."""
        self._used.update(columns.tolist())

    @cached_property
    def _work(self) -> list[tuple[Generator, slice | np.ndarray]]:
        work: list[tuple[Generator, slice | np.ndarray]] = [
            (step, place)
            for step, place in self._generators.values()
            if not self._used.isdisjoint(range(place.start, place.stop))
        ]
        if used := {key: place for key, place in self._crosses.items() if place in self._used}:
            work.append((Crosses.of(list(used)), np.array(list(used.values()))))
        return work

    def __call__(self, x: Features) -> Features:
        table = np.empty((self._count, len(x)), np.float32)
        table[: self.width] = x.values.T
        encoded = Features(table[: self.width].T, x.levels, x.text)
        for step, place in self._work:
            table[place] = step.generate(encoded).T
        return Features(table.T, np.pad(x.levels, (0, self._count - self.width)), x.text)
