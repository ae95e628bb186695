"""The matrix that an iterative fit multiplies again and again."""

from __future__ import annotations

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.learners.linear.least_squares import block_slices


class Design:
    """A matrix whose products a solver needs."""

    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix
        self.n_rows, self.n_columns = matrix.shape

    def times(self, coefficients: Floats) -> Floats:
        return self.matrix @ coefficients

    def sums(self, weights: Floats) -> Floats:
        """The weighted sum of the rows."""
        return weights @ self.matrix

    def gram(self, rows: Ints, weights: Floats) -> Floats:
        """The sum of the outer products of `rows`, under `weights` of either sign."""
        gram = np.zeros((self.n_columns, self.n_columns))
        for sign in (1, -1):
            chosen = np.flatnonzero(sign * weights > 0)
            positions, roots = rows[chosen], np.sqrt(sign * weights[chosen])
            for part in block_slices(len(chosen), self.n_columns):
                block = self.matrix.take(positions[part], axis=0)
                block *= roots[part, None]
                gram += sign * (block.T @ block)
        return gram


class Curvature:
    """A weighted Gram matrix that follows changing weights by redoing only the rows that moved.

    Each row's weight stays within the share `slack` of the true one, and so does the matrix in
    every direction. That slows Newton's method a little, and does not move its solution.
    """

    def __init__(self, design: Design) -> None:
        self.design = design
        self.held = np.zeros(design.n_rows)
        self.gram = np.zeros((design.n_columns, design.n_columns))

    def at(self, weights: Floats, slack: float) -> Floats:
        changes = weights - self.held
        moved = np.flatnonzero(np.abs(changes) > slack * weights)
        if len(moved) > 0.8 * len(weights):
            self.gram = self.design.gram(np.arange(len(weights)), weights)
            self.held = weights.copy()
        elif len(moved):
            self.gram = self.gram + self.design.gram(moved, changes[moved])
            self.held[moved] = weights[moved]
        return self.gram
