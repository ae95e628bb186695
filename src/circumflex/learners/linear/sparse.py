"""A design that is mostly zeros: its few full columns in lanes, and the other cells row by row.

scipy's sparse product takes over ten times as long to make a Gram matrix as the kernel here.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse

from circumflex.core.arrays import Array, Floats, Ints, blocks
from circumflex.core.running import stop_if_cancelled
from circumflex.learners.compiled import kernel_with, whole
from circumflex.learners.lanes import (
    N_LANES,
    aligned_zeros,
    in_lane,
    load,
    spread,
    store,
    whole_lanes,
)
from circumflex.learners.matrices import (
    DesignMatrix,
    Matrix,
    after_intercept,
    filled_shares,
    shifted_columns,
    with_ones,
)

_PRODUCTS_PER_CALL = 1_000_000_000
# A column that is filled further is worth a lane.
_FULL = 0.3
# Unsigned indexes spare the kernels numba's test for a negative one.
_ONE, _TWO = np.uint64(1), np.uint64(2)

_fused = kernel_with(allocates=False, fastmath={"contract"})


class _Cells(NamedTuple):
    """The `rows` in order of their number of entries, so that the processor foresees their ends.

    Columns go by their slots. The first slots are those of `full`, and the others have entries.
    """

    rows: Array
    full: Floats
    starts: Array
    slots: Array
    values: Floats


class SparseDesign(DesignMatrix):
    """`(x - shift) / scale`, after a column of ones."""

    def __init__(self, x: Matrix, shift: Floats, scale: Floats, intercept: bool) -> None:
        self.n_rows, self.n_columns = x.shape[0], int(intercept) + len(shift)
        filled = after_intercept(2.0, np.where(shift != 0, 1, filled_shares(x)), intercept)
        n_full = whole_lanes(np.count_nonzero(filled > _FULL))
        #: The column in each slot, and the slot of each column.
        self.columns = np.argsort(-filled, kind="stable")
        self.columns[n_full:].sort()
        self.slots, self.n_slots = np.argsort(self.columns), whole_lanes(self.n_columns)
        factors = 1 / scale
        if isinstance(x, np.ndarray):
            own = self.columns[int(intercept) :] - int(intercept)
            self.cells = _compress(x, own, shift[own], factors[own], int(intercept), n_full)
            return
        matrix = with_ones(shifted_columns(x, shift), intercept)
        matrix = matrix @ sparse.diags_array(after_intercept(1.0, factors, intercept))
        self.cells = _rearrange(sparse.csr_array(matrix)[:, self.columns], n_full)

    @functools.cached_property
    def places(self) -> Ints:
        """Where each row is among the `cells`."""
        places = np.empty(self.n_rows, np.int64)
        places[self.cells.rows] = np.arange(self.n_rows)
        return places

    @property
    def n_cells(self) -> int:
        return np.count_nonzero(self.cells.full) + len(self.cells.values)

    def as_csr(self) -> sparse.csr_array:
        _, full, starts, slots, values = self.cells
        shape, end = (self.n_rows, self.n_slots), starts[-1]
        matrix = sparse.csr_array(full)
        matrix.resize(shape)
        entries = values[:end], slots[:end].astype(np.int64), starts.astype(np.int64)
        return (matrix + sparse.csr_array(entries, shape=shape))[self.places][:, self.slots]

    def times(self, coefficients: Floats) -> Floats:
        by_slot, products = np.zeros(self.n_slots), np.empty(self.n_rows)
        by_slot[self.slots] = coefficients
        _times(*self.cells, by_slot, products)
        return products

    def sums(self, weights: Floats) -> Floats:
        by_slot = np.zeros(self.n_slots)
        _add_rows(*self.cells, weights, by_slot)
        return by_slot[self.slots]

    def gram(self, rows: Ints, weights: Floats) -> Floats:
        lower, of_each = aligned_zeros(self.n_slots, self.n_slots), np.zeros(self.n_rows)
        of_each[self.places[rows]] = weights
        chosen = np.flatnonzero(of_each != 0).view(np.uint64)
        n_cells = self.cells.full.size + len(self.cells.values)
        for part in blocks(len(chosen), n_cells * self.n_slots // self.n_rows, _PRODUCTS_PER_CALL):
            stop_if_cancelled()
            _add_full_products(self.cells.full, chosen[part], of_each, lower)
            _add_other_products(*self.cells[1:], chosen[part], of_each, lower)
        gram = np.empty((self.n_columns, self.n_columns))
        _mirror(lower, self.columns, gram)
        return gram


def _compress(
    x: Floats, columns: Ints, shift: Floats, factors: Floats, n_ones: int, n_full: int
) -> _Cells:
    """A dense matrix, whose `columns` fill the slots after any for ones. Only full ones shift."""
    x, columns, lengths = (
        np.require(x, np.float64, ["C", "W"]),
        columns.astype(np.uint32),
        np.empty(len(x), np.uint32),
    )
    _count_entries(x, columns[: n_full - n_ones], lengths)
    rows = np.argsort(lengths.astype(np.min_scalar_type(len(columns))), kind="stable")
    starts = np.zeros(len(x) + 1, np.uint64)
    lengths[rows].cumsum(out=starts[1:])
    # Every cell is written, and a zero is overwritten by the next: hence one spare place.
    room = int(starts[-1]) + 1
    full, slots, values = aligned_zeros(len(x), n_full), np.empty(room, np.uint32), np.empty(room)
    cells = _Cells(rows.astype(np.uint32), full, starts, slots, values)
    _fill(x, columns, shift, factors, n_ones, *cells)
    return cells


def _rearrange(matrix: sparse.csr_array, n_full: int) -> _Cells:
    """A sparse matrix whose columns are in their slots."""
    others = matrix[:, n_full:]
    rows = np.argsort(np.diff(others.indptr), kind="stable")
    full, others = aligned_zeros(len(rows), n_full), others[rows]
    full[:, : matrix.shape[1]] = matrix[:, :n_full][rows].toarray()
    others.sort_indices()
    starts, slots = others.indptr.astype(np.uint64), (others.indices + n_full).astype(np.uint32)
    return _Cells(rows.astype(np.uint32), full, starts, slots, others.data)


@_fused
def _count_entries(x: Floats, full_columns: Array, lengths: Array) -> None:
    for row in range(len(x)):
        cells, length = x[row], 0
        for at in range(len(cells)):
            length += cells[at] != 0
        for at in full_columns:
            length -= cells[at] != 0
        lengths[row] = length


@_fused
def _fill(
    x: Floats,
    columns: Array,
    shift: Floats,
    factors: Floats,
    n_ones: int,
    rows: Array,
    full: Floats,
    starts: Array,
    slots: Array,
    values: Floats,
) -> None:
    n_full = full.shape[1] - n_ones
    for i in range(len(rows)):
        cells, own, at = x[rows[i]], full[i, n_ones:], starts[i]
        if n_ones:
            full[i, 0] = 1.0
        for k in range(n_full if n_full < len(columns) else len(columns)):
            own[k] = (cells[columns[k]] - shift[k]) * factors[k]
        for k in range(np.uint64(n_full), np.uint64(len(columns))):
            value = cells[columns[k]]
            slots[at], values[at] = k + np.uint64(n_ones), value * factors[k]
            at += np.uint64(value != 0)


@_fused
def _times(
    rows: Array,
    full: Floats,
    starts: Array,
    slots: Array,
    values: Floats,
    coefficients: Floats,
    products: Floats,
) -> None:
    n_full = full.shape[1]
    for i in range(len(rows)):
        lanes, total = spread(0.0), 0.0
        for first in range(0, n_full, N_LANES):
            lanes = lanes + load(full, i * n_full + first) * load(coefficients, first)
        for at in range(starts[i], starts[i + 1]):
            total += values[at] * coefficients[slots[at]]
        for lane in range(N_LANES):
            total += in_lane(lanes, lane)
        products[rows[i]] = total


@_fused
def _add_rows(
    rows: Array,
    full: Floats,
    starts: Array,
    slots: Array,
    values: Floats,
    weights: Floats,
    sums: Floats,
) -> None:
    n_full = full.shape[1]
    for first in range(0, n_full, N_LANES):
        lanes = spread(0.0)
        for i in range(len(rows)):
            lanes = lanes + load(full, i * n_full + first) * weights[rows[i]]
        store(sums, first, lanes)
    for i in range(len(rows)):
        weight = weights[rows[i]]
        for at in range(starts[i], starts[i + 1]):
            sums[slots[at]] += weight * values[at]


@_fused
def _add_full_products(full: Floats, chosen: Array, weights: Floats, lower: Floats) -> None:
    """Add the weighted products of the full columns to the lower triangle, and a little past it."""
    n_full, width = np.uint64(full.shape[1]), len(lower)
    for first in range(0, full.shape[1], N_LANES):
        for slot in range(first, full.shape[1], 4):
            a = b = c = d = spread(0.0)
            cells = full[:, slot:]
            for i in chosen:
                lanes = load(full, i * n_full + np.uint64(first)) * weights[i]
                a, b = a + lanes * cells[i, 0], b + lanes * cells[i, 1]
                c, d = c + lanes * cells[i, 2], d + lanes * cells[i, 3]
            for step, total in enumerate((a, b, c, d)):
                place = (slot + step) * width + first
                store(lower, place, load(lower, place) + total)


@_fused
def _add_other_products(
    full: Floats,
    starts: Array,
    slots: Array,
    values: Floats,
    chosen: Array,
    weights: Floats,
    lower: Floats,
) -> None:
    """Add those of the entries, with the full columns and with each other."""
    n_full, width = full.shape[1], len(lower)
    for i in chosen:
        weight, start, end = weights[i], starts[i], starts[i + _ONE]
        for first in range(0, n_full, N_LANES):
            lanes = load(full, whole(i) * n_full + first) * weight
            for at in range(start, end):
                place = slots[at] * width + first
                store(lower, place, load(lower, place) + lanes * values[at])
        # Two cells at a time, from the last.
        while start + _ONE < end:
            last, before = slots[end - _ONE], slots[end - _TWO]
            last_part, before_part = weight * values[end - _ONE], weight * values[end - _TWO]
            lower[last, last] += last_part * values[end - _ONE]
            for at in range(start, end - _ONE):
                lower[last, slots[at]] += last_part * values[at]
                lower[before, slots[at]] += before_part * values[at]
            end -= _TWO
        if start < end:
            lower[slots[start], slots[start]] += weight * values[start] * values[start]


@_fused
def _mirror(lower: Floats, columns: Ints, gram: Floats) -> None:
    for slot in range(len(columns)):
        for other in range(slot + 1):
            gram[columns[slot], columns[other]] = gram[columns[other], columns[slot]] = lower[
                slot, other
            ]
