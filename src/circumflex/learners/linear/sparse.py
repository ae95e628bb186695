"""A design that stores only its non-zero cells, row by row.

scipy's sparse product takes over ten times as long to make a Gram matrix as the kernel here.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from circumflex.core.arrays import Array, Floats, Ints, blocks
from circumflex.core.running import stop_if_cancelled
from circumflex.learners.compiled import kernel, kernel_with
from circumflex.learners.matrices import (
    DesignMatrix,
    Matrix,
    after_intercept,
    shifted_columns,
    with_ones,
)

_PRODUCTS_PER_CALL = 1_000_000_000
# Unsigned indexes spare the kernels numba's test for a negative one.
_ONE, _TWO = np.uint64(1), np.uint64(2)


class SparseDesign(DesignMatrix):
    """`(x - shift) / scale`, after a column of ones."""

    def __init__(self, x: Matrix, shift: Floats, scale: Floats, intercept: bool) -> None:
        self.n_rows, self.n_columns = x.shape[0], int(intercept) + len(shift)
        if isinstance(x, np.ndarray):
            self.cells = _compress(x, shift, 1 / scale, int(intercept))
        else:
            matrix: sparse.csr_array = with_ones(shifted_columns(x, shift), intercept)
            values = matrix.data / after_intercept(1.0, scale, intercept)[matrix.indices]
            self.cells = matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), values

    @property
    def n_cells(self) -> int:
        return len(self.cells[1])

    def as_csr(self) -> sparse.csr_array:
        starts, columns, values = self.cells
        arrays = (
            values[: starts[-1]],
            columns[: starts[-1]].astype(np.int64),
            starts.astype(np.int64),
        )
        return sparse.csr_array(arrays, shape=(self.n_rows, self.n_columns))

    def times(self, coefficients: Floats) -> Floats:
        return _times(*self.cells, coefficients)

    def sums(self, weights: Floats) -> Floats:
        return _sums(*self.cells, weights, self.n_columns)

    def gram(self, rows: Ints, weights: Floats) -> Floats:
        upper = np.zeros((self.n_columns, self.n_columns))
        products_each = self.n_cells * self.n_columns // self.n_rows
        for part in blocks(len(rows), products_each, _PRODUCTS_PER_CALL):
            stop_if_cancelled()
            _add_products(*self.cells, rows[part], weights[part], upper)
        gram = upper + upper.T
        np.fill_diagonal(gram, upper.diagonal())
        return gram


@kernel
def _compress(
    x: Floats, shift: Floats, factor: Floats, intercept: int
) -> tuple[Array, Array, Floats]:
    n_rows, n_columns = x.shape
    starts = np.zeros(n_rows + 1, np.uint64)
    for row in range(n_rows):
        filled = intercept
        for column in range(n_columns):
            filled += x[row, column] != shift[column]
        starts[row + 1] = starts[row] + np.uint64(filled)
    # Every cell is written, and a zero is overwritten by the next: hence one spare place.
    columns = np.empty(starts[n_rows] + _ONE, np.uint32)
    values = np.empty(starts[n_rows] + _ONE)
    for row in range(n_rows):
        at = starts[row]
        columns[at], values[at] = 0, 1.0
        at += np.uint64(intercept)
        for column in range(n_columns):
            value = x[row, column] - shift[column]
            columns[at], values[at] = column + intercept, value * factor[column]
            at += np.uint64(value != 0)
    return starts, columns, values


@kernel_with(fastmath={"contract"})
def _times(starts: Array, columns: Array, values: Floats, coefficients: Floats) -> Floats:
    products = np.empty(len(starts) - 1)
    for row in range(len(products)):
        total = 0.0
        for at in range(starts[row], starts[row + 1]):
            total += values[at] * coefficients[columns[at]]
        products[row] = total
    return products


@kernel_with(fastmath={"contract"})
def _sums(starts: Array, columns: Array, values: Floats, weights: Floats, width: int) -> Floats:
    sums = np.zeros(width)
    for row in range(len(weights)):
        weight = weights[row]
        for at in range(starts[row], starts[row + 1]):
            sums[columns[at]] += weight * values[at]
    return sums


@kernel_with(fastmath={"contract"})
def _add_products(
    starts: Array, columns: Array, values: Floats, rows: Ints, weights: Floats, upper: Floats
) -> None:
    """Add each row's weighted outer product to the upper triangle, two of its cells at a time."""
    for position in range(len(rows)):
        weight = weights[position]
        at, end = starts[rows[position]], starts[rows[position] + 1]
        while at + _ONE < end:
            first, second = columns[at], columns[at + _ONE]
            first_part, second_part = weight * values[at], weight * values[at + _ONE]
            upper[first, first] += first_part * values[at]
            for other in range(at + _ONE, end):
                column, value = columns[other], values[other]
                upper[first, column] += first_part * value
                upper[second, column] += second_part * value
            at += _TWO
        if at < end:
            upper[columns[at], columns[at]] += weight * values[at] * values[at]
