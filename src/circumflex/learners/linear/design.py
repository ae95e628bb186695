"""The matrix that an iterative fit multiplies again and again."""

from __future__ import annotations

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.learners.linear.least_squares import block_slices
from circumflex.learners.matrices import Matrix, dense, filled_shares

# Up to this many multiplications, a Gram matrix costs too little to be worth sparing.
_CHEAP_GRAM = 2_000_000
_MOST_SPARSE_DENSITY = 0.3
_MOST_SLACK = 0.3


class Design:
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

    def gram(self, rows: Ints, weights: Floats) -> Floats:
        """The sum of the outer products of `rows`, under `weights` of either sign."""
        raise NotImplementedError


class DenseDesign(Design):
    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix
        self.n_rows, self.n_columns = matrix.shape

    def times(self, coefficients: Floats) -> Floats:
        return coefficients @ self.matrix.T

    def sums(self, weights: Floats) -> Floats:
        return weights @ self.matrix

    def gram(self, rows: Ints, weights: Floats) -> Floats:
        gram = np.zeros((self.n_columns, self.n_columns))
        for sign in (1, -1):
            chosen = np.flatnonzero(sign * weights > 0)
            positions, roots = rows[chosen], np.sqrt(sign * weights[chosen])
            for part in block_slices(len(chosen), self.n_columns):
                block = self.matrix.take(positions[part], axis=0)
                block *= roots[part, None]
                gram += sign * (block.T @ block)
        return gram


def dense_design(x: Matrix, shift: Floats, scale: Floats, intercept: bool = True) -> DenseDesign:
    """`(x - shift) / scale`, after a column of ones."""
    matrix = np.empty((x.shape[0], intercept + x.shape[1]))
    shifts, factors = np.append([0.0] * intercept, shift), np.append([1.0] * intercept, 1 / scale)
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
) -> tuple[Design, Floats]:
    """As `dense_design`, or sparse below `density`, with the shift that was applied.

    A column that is mostly zeros may stay unshifted: its mean is then less than its spread.
    """
    if (shifted := columns_to_shift(x, density)) is None:
        return dense_design(x, centre, scale, intercept), centre
    # Here, so that a fit on dense data never waits for numba.
    from circumflex.learners.linear.sparse import SparseDesign

    shift = np.where(shifted, centre, 0.0)
    return SparseDesign(x, shift, scale, intercept), shift


def columns_to_shift(x: Matrix, density: float) -> Bools | None:
    """The mostly filled columns of a design that is best held sparse; None for any other."""
    if x.shape[0] * x.shape[1] ** 2 <= _CHEAP_GRAM:
        return None
    filled = filled_shares(x)
    return filled > 0.5 if np.where(filled > 0.5, 1, filled).mean() < density else None


class Curvature:
    """A weighted Gram matrix that follows changing weights by redoing only the rows that moved.

    Each row's weight stays within a set share of the true one, and so does the matrix in
    every direction. That slows Newton's method a little, and does not move its solution.
    """

    def __init__(self, design: Design) -> None:
        self.design = design
        self.held = np.zeros(design.n_rows)
        self.gram = np.zeros((design.n_columns, design.n_columns))

    def at(self, weights: Floats, progress: float) -> Floats:
        """`progress` is the last step's gain, as a share of the deviance."""
        # Slack that shrinks with the steps keeps the last ones as sharp as Newton's own.
        slack = 0.0 if self.design.is_small else min(_MOST_SLACK, progress**0.25)
        changes = weights - self.held
        moved = np.flatnonzero(np.abs(changes) > slack * weights)
        if len(moved) > 0.8 * len(weights) or (len(moved) and not slack):
            self.gram = self.design.gram(np.arange(len(weights)), weights)
            self.held = weights.copy()
        elif len(moved):
            self.gram = self.gram + self.design.gram(moved, changes[moved])
            self.held[moved] = weights[moved]
        return self.gram
