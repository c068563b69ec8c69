"""Ordinary least squares, with the diagnostics that only a linear fit has."""

from dataclasses import dataclass
from typing import Self

import numpy as np

_ALIASED = 1e-6  # a unit column with less than this left beside the earlier ones repeats them


@dataclass(frozen=True)
class LinearFit:
    """Coefficients start with the intercept; the other arrays by term leave it out."""

    kept: np.ndarray  # the design's columns that repeat no earlier ones
    coefficients: np.ndarray
    standard_errors: np.ndarray
    term_squares: np.ndarray  # the sum of squares that each term adds to those before it
    fitted: np.ndarray
    residuals: np.ndarray
    leverage: np.ndarray

    @classmethod
    def of(cls, design: np.ndarray, y: np.ndarray) -> Self:
        """`design` has no column for the intercept, and at least two more rows than columns."""
        centred = design - design.mean(axis=0)
        lengths = np.linalg.norm(centred, axis=0)
        varied = np.flatnonzero(np.ptp(design, axis=0) > 0)
        q, r = np.linalg.qr(centred[:, varied] / lengths[varied])
        kept = varied[np.abs(r.diagonal()) > _ALIASED]
        if len(kept) < len(varied):
            q, r = np.linalg.qr(centred[:, kept] / lengths[kept])
        effects = q.T @ (y - y.mean())
        fitted = y.mean() + q @ effects
        # Each coefficient is a weighted sum of the independent `effects`.
        loadings = np.linalg.inv(r) / lengths[kept, None]
        offset = design[:, kept].mean(axis=0) @ loadings
        variance = np.square(y - fitted).sum() / (len(y) - len(kept) - 1)
        spreads = np.append(1 / len(y) + offset @ offset, np.square(loadings).sum(axis=1))
        return cls(
            kept,
            np.append(y.mean() - offset @ effects, loadings @ effects),
            np.sqrt(variance * spreads),
            np.square(effects),
            fitted,
            y - fitted,
            1 / len(y) + np.square(q).sum(axis=1),
        )

    @property
    def freedom(self) -> int:
        return len(self.residuals) - len(self.coefficients)

    @property
    def variance(self) -> float:
        return float(self.residuals @ self.residuals / self.freedom)

    @property
    def standardized(self) -> np.ndarray:
        """Residuals in their own standard errors; NaN for a row that alone decides its fit."""
        spread = self.variance * (1 - self.leverage)
        usable = (self.leverage < 1 - 1e-9) & (spread > 0)
        return self.residuals / np.sqrt(np.where(usable, spread, np.nan))

    @property
    def cooks_distance(self) -> np.ndarray:
        odds = self.leverage / (1 - self.leverage).clip(1e-9)
        return self.standardized**2 * odds / len(self.coefficients)
