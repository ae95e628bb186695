"""Centring, scaling and the products that solvers need of a matrix, dense or sparse."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import scipy

from circumflex.core import graph
from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.graph import Expression
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import require, storable

#: A spread below this share of a column's size cannot be told from rounding.
ROUNDING = 1e-11
BLOCK_CELLS = 32_768
Matrix: TypeAlias = "Floats | scipy.sparse.csr_array"
_SAMPLED_ROWS = 128
# Up to this many multiplications, a Gram matrix costs too little to be worth sparing.
_CHEAP_GRAM = 2_000_000
_MOST_SPARSE_DENSITY = 0.3
_MOST_SLACK = 0.3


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

    def express(self, x: Sequence[Expression]) -> list[Expression]:
        return [
            (value - centre) / spread if spread > 0 else graph.constant(0)
            for value, centre, spread in zip(x, self.centre, self.spread, strict=True)
        ]

    def undo(self, scores: Floats) -> Floats:
        return scores * self.spread + self.centre

    def require_columns(self, n_columns: int) -> None:
        for values in (self.centre, self.spread):
            require(values.dtype == np.float64 and values.shape == (n_columns,), "the scaling")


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
    return scipy.sparse.hstack([scipy.sparse.csr_array(ones), x], format="csr")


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
        return np.asarray((some_rows(x) != 0).mean(axis=0))
    return np.asarray(np.bincount(x.indices, minlength=x.shape[1]) / x.shape[0])


def shifted_columns(x: scipy.sparse.csr_array, shift: Floats) -> scipy.sparse.csr_array:
    """`x - shift`, which fills only the columns whose shift is not zero."""
    n_rows, moved = x.shape[0], np.flatnonzero(shift)
    if not len(moved):
        return x
    cells = np.tile(shift[moved], n_rows), np.tile(moved, n_rows)
    return x - scipy.sparse.csr_array((*cells, np.arange(n_rows + 1) * len(moved)), shape=x.shape)


def centre_and_spread(x: Matrix, weights: Floats) -> tuple[Floats, Floats]:
    """Each column's weighted mean and standard deviation, which is 0 if it is only rounding."""
    if isinstance(x, np.ndarray):
        scaling = Standardiser.of(x, weights)
        return scaling.centre, scaling.spread
    shares = weights / weights.sum()
    shifted, shift = near_centre(x, shares @ x)
    left = shares @ shifted
    centre, spread = shift + left, np.sqrt((shares @ shifted**2 - left**2).clip(0))
    return centre, np.where(spread > ROUNDING * np.abs(centre), spread, 0.0)


def block_slices(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Runs of rows that fit the processor's cache, yet are long enough to keep BLAS busy."""
    length = max(BLOCK_CELLS // max(n_columns, 1), 512)
    for start in range(0, n_rows, length):
        stop_if_cancelled()
        yield slice(start, start + length)


def some_rows(x: Floats) -> Floats:
    """An evenly spaced sample."""
    return x[:: max(len(x) // _SAMPLED_ROWS, 1)]


def after_intercept(first: float, values: Floats, intercept: bool) -> Floats:
    """The columns' `values`, after the intercept's own if there is one."""
    return np.append(first, values) if intercept else values


class DesignMatrix:
    """The products that a solver needs of its matrix."""

    n_rows: int
    n_columns: int

    @property
    def is_small(self) -> bool:
        return self.n_rows * self.n_columns**2 <= _CHEAP_GRAM

    def times(self, coefficients: Floats) -> Floats:
        """The linear combination of the columns."""
        raise NotImplementedError

    def sums(self, weights: Floats) -> Floats:
        """The weighted sum of the rows."""
        raise NotImplementedError

    def gram(self, weights: Floats) -> Floats:
        """The sum of the rows' outer products, under `weights` of either sign, or often zero."""
        raise NotImplementedError


class DenseDesign(DesignMatrix):
    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix
        self.n_rows, self.n_columns = matrix.shape

    def times(self, coefficients: Floats) -> Floats:
        return coefficients @ self.matrix.T

    def sums(self, weights: Floats) -> Floats:
        return weights @ self.matrix

    def gram(self, weights: Floats) -> Floats:
        gram = np.zeros((self.n_columns, self.n_columns))
        for sign in (1, -1):
            chosen = np.flatnonzero(sign * weights > 0)
            roots = np.sqrt(sign * weights[chosen])
            for part in block_slices(len(chosen), self.n_columns):
                block = self.matrix.take(chosen[part], axis=0)
                block *= roots[part, None]
                gram += sign * (block.T @ block)
        return gram


def dense_design(x: Matrix, shift: Floats, scale: Floats, intercept: bool = True) -> DenseDesign:
    """`(x - shift) / scale`, after a column of ones."""
    matrix = np.empty((x.shape[0], int(intercept) + x.shape[1]))
    shifts = after_intercept(0.0, shift, intercept)
    factors = after_intercept(1.0, 1 / scale, intercept)
    is_scaled = (scale != 1).any()
    for rows in block_slices(*matrix.shape):
        block = matrix[rows]
        block[:, :1], block[:, int(intercept) :] = 1, dense(x[rows])
        block -= shifts
        if is_scaled:
            block *= factors
    return DenseDesign(matrix)


def quickest_design(
    x: Matrix,
    centre: Floats,
    scale: Floats,
    intercept: bool = True,
    density: float = _MOST_SPARSE_DENSITY,
) -> tuple[DesignMatrix, Floats]:
    """As `dense_design`, or sparse below `density`, with the shift that was applied.

    A column that is mostly zeros may stay unshifted: its mean is then less than its spread.
    """
    if (shifted := columns_to_shift(x, density)) is None:
        return dense_design(x, centre, scale, intercept), centre
    # Here, so that a fit on dense data never waits for numba.
    from circumflex.learners.linear.sparse import SparseDesign

    shift = np.where(shifted, centre, 0.0)
    return SparseDesign(x, shift, scale, intercept), shift


def columns_to_shift(x: Matrix, density: float = _MOST_SPARSE_DENSITY) -> Bools | None:
    """The mostly filled columns of a design that is best held sparse; None for any other."""
    if x.shape[0] * x.shape[1] ** 2 <= _CHEAP_GRAM:
        return None
    filled = filled_shares(x)
    return filled > 0.5 if np.where(filled > 0.5, 1, filled).mean() < density else None


class Curvature:
    """A weighted Gram matrix that follows changing weights by redoing only the rows that moved.

    Each row's weight stays within a set share of the true one, and so does the matrix in
    every direction. That slows Newton's method a little, and does not move its solution. It
    saves from a quarter to a half of the time of a logistic elastic net.
    """

    def __init__(self, design: DesignMatrix) -> None:
        self.design = design
        self.held = np.zeros(design.n_rows)
        self.gram = np.zeros((design.n_columns, design.n_columns))

    def at(self, weights: Floats, progress: float) -> Floats:
        """`progress` is the last step's gain, as a share of the deviance."""
        # Slack that shrinks with the steps keeps the last ones as sharp as Newton's own.
        slack = 0.0 if self.design.is_small else min(_MOST_SLACK, progress**0.25)
        changes = weights - self.held
        moved = np.abs(changes) > slack * weights
        n_moved = np.count_nonzero(moved)
        if n_moved > 0.8 * len(weights) or (n_moved and not slack):
            self.gram, self.held = self.design.gram(weights), weights.copy()
        elif n_moved:
            changes *= moved
            self.gram = self.gram + self.design.gram(changes)
            self.held += changes
        return self.gram
