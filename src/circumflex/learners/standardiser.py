"""The centring and scaling that SVMs and neural networks do for themselves."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.state import require, storable

#: A spread below this share of a column's size cannot be told from rounding.
ROUNDING = 1e-11


@storable("standardiser")
@dataclass(frozen=True, eq=False)
class Standardiser:
    """Each column's mean and standard deviation. A constant column has a spread of 0."""

    centre: Floats
    spread: Floats

    @classmethod
    def of(cls, x: Floats, weights: Floats | None = None, ddof: int = 0) -> Standardiser:
        """Learn from the rows of `x`, whose `weights` are positive."""
        weights = np.ones(len(x)) if weights is None else weights
        # From the first row, so that a constant column is exactly 0 whatever the rounding.
        shifted = x - x[0]
        mean = weights @ shifted / weights.sum()
        shifted -= mean
        squares = weights @ np.square(shifted, out=shifted)
        centre, spread = x[0] + mean, np.sqrt(squares / (weights.sum() - ddof or 1.0))
        return cls(centre, np.where(spread > ROUNDING * np.abs(centre), spread, 0.0))

    def apply(self, x: Floats) -> Floats:
        """Standard scores. A column that was constant taught nothing, so it is always 0."""
        scores = x - self.centre
        scores /= np.where(self.spread > 0, self.spread, np.inf)
        return scores

    def undo(self, scores: Floats) -> Floats:
        return scores * self.spread + self.centre

    def require_columns(self, n_columns: int) -> None:
        for values in (self.centre, self.spread):
            require(values.dtype == np.float64 and values.shape == (n_columns,), "the scaling")
