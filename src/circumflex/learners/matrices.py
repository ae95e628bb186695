"""Centring, scaling and products of a matrix, whether it is dense or sparse."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse

from circumflex.core.arrays import Floats, Ints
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


Matrix: TypeAlias = "Floats | sparse.csr_array"

_SAMPLED_ROWS = 128


def dense(x: Matrix) -> Floats:
    return x if isinstance(x, np.ndarray) else x.toarray()


def columns_at(x: Matrix, positions: Ints) -> Matrix:
    """The columns at rising `positions`, with no copy if that is all of them."""
    if len(positions) == x.shape[1]:
        return x
    return x.take(positions, axis=1) if isinstance(x, np.ndarray) else x[:, positions]


def with_ones(x: Matrix, intercept: bool = True) -> Matrix:
    """`x` after a column of ones, if there is an `intercept`."""
    if not intercept:
        return x
    ones = np.ones((x.shape[0], 1))
    if isinstance(x, np.ndarray):
        return np.hstack([ones, x])
    return sparse.hstack([sparse.csr_array(ones), x], format="csr")


def near_centre(x: Matrix, centre: Floats) -> tuple[Matrix, Floats]:
    """`x - shift` and the shift, which is `centre` in the columns that can bear it.

    A sparse column that is mostly zeros stays as it is. Its mean is less than its spread, so
    taking the mean off later loses no accuracy.
    """
    if isinstance(x, np.ndarray):
        return x - centre, centre
    shift = np.where(filled_shares(x) > 0.5, centre, 0.0)
    return shifted_columns(x, shift), shift


def filled_shares(x: Matrix) -> Floats:
    """The share of each column that is not zero; for a dense matrix, in a sample of its rows."""
    if isinstance(x, np.ndarray):
        return np.asarray((x[:: max(len(x) // _SAMPLED_ROWS, 1)] != 0).mean(axis=0))
    return np.asarray(np.bincount(x.indices, minlength=x.shape[1]) / x.shape[0])


def shifted_columns(x: sparse.csr_array, shift: Floats) -> sparse.csr_array:
    """`x - shift`, which fills only the columns whose shift is not zero."""
    n_rows, moved = x.shape[0], np.flatnonzero(shift)
    if not len(moved):
        return x
    cells = np.tile(shift[moved], n_rows), np.tile(moved, n_rows)
    return x - sparse.csr_array((*cells, np.arange(n_rows + 1) * len(moved)), shape=x.shape)


def centre_and_spread(x: Matrix, weights: Floats) -> tuple[Floats, Floats]:
    """Each column's weighted mean and standard deviation, which is 0 if it is only rounding."""
    if isinstance(x, np.ndarray):
        scaling = Standardiser.of(x, weights)
        centre, spread = scaling.centre, scaling.spread
    else:
        shares = weights / weights.sum()
        shifted, shift = near_centre(x, shares @ x)
        left = shares @ shifted
        centre, spread = shift + left, np.sqrt((shares @ shifted**2 - left**2).clip(0))
    return centre, np.where(spread > ROUNDING * np.abs(centre), spread, 0.0)


def row_products(x: Matrix, coefficients: Floats) -> Floats:
    """`x @ coefficients`. Unlike BLAS, it rounds a row the same way alone as in a batch."""
    is_dense = isinstance(x, np.ndarray)
    return np.asarray(np.einsum("ij,j->i", x, coefficients) if is_dense else x @ coefficients)
