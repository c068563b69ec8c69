"""What the kernel families share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from automl.families.base import Predictor
from automl.families.design import Design


@dataclass
class KernelModel(Predictor):
    """Compares a row with `vectors`: training rows, stored in float32."""

    design: Design
    vectors: np.ndarray

    @property
    def keeps_training_rows(self) -> bool:
        return True

    @cached_property
    def precise_vectors(self) -> np.ndarray:
        """So that a row gets the same prediction alone as in a batch."""
        return self.vectors.astype(np.float64)
