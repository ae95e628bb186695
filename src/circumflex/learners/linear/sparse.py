"""A design that is mostly zeros: its few full columns in lanes, and the other cells row by row.

scipy's sparse product takes over ten times as long to make a Gram matrix as the kernel here.
"""

from __future__ import annotations

import copy
import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse

from circumflex.core.arrays import Array, Floats, Ints, blocks, narrowed
from circumflex.core.running import stop_if_cancelled
from circumflex.learners.compiled import kernel_with, whole
from circumflex.learners.lanes import N_LANES, in_lane, load, spread, store, whole_lanes
from circumflex.learners.matrices import (
    DesignMatrix,
    Matrix,
    after_intercept,
    filled_shares,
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
        n_full = whole_lanes(int((filled > _FULL).sum()))
        #: The column in each slot, and the slot of each column.
        self.columns = np.argsort(-filled, kind="stable")
        self.columns[n_full:].sort()
        self.slots, self.n_slots = np.argsort(self.columns), whole_lanes(self.n_columns)
        n_ones = int(intercept)
        if isinstance(x, np.ndarray):
            own = self.columns[n_ones:] - n_ones
            self.cells = _compress(x, own, shift[own], 1 / scale[own], n_ones, n_full)
        else:
            self.cells = _rearrange(x, self.slots[n_ones:], shift, 1 / scale, n_ones, n_full)

    @functools.cached_property
    def places(self) -> Ints:
        """Where each row is among the `cells`."""
        places = np.empty(self.n_rows, np.int64)
        places[self.cells.rows] = np.arange(self.n_rows)
        return places

    @property
    def n_cells(self) -> int:
        return int(np.count_nonzero(self.cells.full)) + len(self.cells.values)

    def as_csr(self) -> sparse.csr_array:
        """The same matrix, in the rows' and the columns' own order."""
        _, full, starts, slots, values = self.cells
        shape, entries = (self.n_rows, self.n_slots), slice(int(starts[-1]))
        in_lanes = sparse.csr_array(full)
        in_lanes.resize(shape)
        others = values[entries], slots[entries].astype(np.int64), starts.astype(np.int64)
        return (in_lanes + sparse.csr_array(others, shape))[self.places][:, self.slots]

    def take(self, rows: Ints) -> SparseDesign:
        """The design of some of the rows, several times sooner than from their cells."""
        order = np.argsort(narrowed(places := self.places[rows]), kind="stable")
        part, cells, places = copy.copy(self), self.cells, places[order]
        part.n_rows, lengths = len(rows), cells.starts[places + 1] - cells.starts[places]
        part.cells = _blank_cells(order, lengths, cells.full.shape[1])
        del part.places
        _copy_rows(places, *cells[1:], *part.cells[1:])
        return part

    def times(self, coefficients: Floats) -> Floats:
        by_slot, products = np.zeros(self.n_slots), np.empty(self.n_rows)
        by_slot[self.slots] = coefficients
        _times(*self.cells, by_slot, products)
        return products

    def sums(self, weights: Floats) -> Floats:
        by_slot = np.zeros(self.n_slots)
        _add_rows(*self.cells, weights, by_slot)
        return by_slot[self.slots]

    def gram(self, weights: Floats) -> Floats:
        lower, of_each = np.zeros((self.n_slots, self.n_slots)), np.empty(self.n_rows)
        chosen = np.empty(self.n_rows, np.uint64)
        chosen = chosen[: _find_weighted(self.cells.rows, weights, of_each, chosen)]
        n_cells = self.cells.full.size + len(self.cells.values)
        for part in blocks(len(chosen), n_cells * self.n_slots // self.n_rows, _PRODUCTS_PER_CALL):
            stop_if_cancelled()
            _add_full_products(self.cells.full, chosen[part], of_each, lower)
            _add_other_products(*self.cells[1:], chosen[part], of_each, lower)
        gram = np.empty((self.n_columns, self.n_columns))
        _mirror(lower, self.columns, gram)
        return gram


def _blank_cells(rows: Ints, lengths: Array, n_full: int) -> _Cells:
    """Room for these rows, which have so many entries."""
    starts = np.zeros(len(rows) + 1, np.uint64)
    lengths.cumsum(out=starts[1:])
    # Every cell is written, and a zero is overwritten by the next: hence one spare place.
    room, full = int(starts[-1]) + 1, np.zeros((len(rows), n_full))
    return _Cells(rows.astype(np.uint32), full, starts, np.empty(room, np.uint32), np.empty(room))


def _cells_by_length(lengths: Array, n_ones: int, n_full: int) -> _Cells:
    """Room for rows with so many entries, with the intercept's ones written."""
    rows = np.argsort(narrowed(lengths), kind="stable")
    cells = _blank_cells(rows, lengths[rows], n_full)
    cells.full[:, :n_ones] = 1
    return cells


def _compress(
    x: Floats, columns: Ints, shift: Floats, factors: Floats, n_ones: int, n_full: int
) -> _Cells:
    """A dense matrix, whose `columns` fill the slots after any for ones. Only full ones shift."""
    x, order = np.require(x, np.float64, ["C", "W"]), columns.astype(np.uint32)
    lengths = np.empty(len(x), np.uint32)
    _count_entries(x, order[: n_full - n_ones], lengths)
    cells = _cells_by_length(lengths, n_ones, n_full)
    _fill(x, order, shift, factors, n_ones, *cells)
    return cells


def _rearrange(
    x: sparse.csr_array, slots: Ints, shift: Floats, factors: Floats, n_ones: int, n_full: int
) -> _Cells:
    """As `_compress`, for a sparse matrix whose columns go to these `slots`."""
    x = x if x.has_sorted_indices else x.sorted_indices()
    is_full = slots < n_full
    lengths = np.diff(np.append(0, np.cumsum(~is_full[x.indices]))[x.indptr]).astype(np.uint32)
    cells = _cells_by_length(lengths, n_ones, n_full)
    given = x.indptr.astype(np.uint64), x.indices.astype(np.uint32), np.require(x.data, float, "W")
    _move(*given, slots, shift, factors, np.flatnonzero(is_full), *cells)
    return cells


@_fused
def _move(
    edges: Array, columns: Array, given: Floats,
    slot_of: Ints, shift: Floats, factors: Floats, full_columns: Ints,
    rows: Array, full: Floats, starts: Array, slots: Array, values: Floats,
) -> None:  # fmt: skip
    for i in range(len(rows)):
        at = starts[i]
        for own in full_columns:
            full[i, slot_of[own]] = -shift[own] * factors[own]
        for entry in range(edges[rows[i]], edges[rows[i] + _ONE]):
            column = columns[entry]
            value = (given[entry] - shift[column]) * factors[column]
            if slot_of[column] < full.shape[1]:
                full[i, slot_of[column]] = value
            else:
                slots[at], values[at] = slot_of[column], value
                at += _ONE


@_fused
def _copy_rows(
    places: Ints, full: Floats, starts: Array, slots: Array, values: Floats,
    new_full: Floats, new_starts: Array, new_slots: Array, new_values: Floats,
) -> None:  # fmt: skip
    n_full = full.shape[1]
    for i in range(len(places)):
        for first in range(0, n_full, N_LANES):
            store(new_full, i * n_full + first, load(full, places[i] * n_full + first))
        at = new_starts[i]
        for entry in range(starts[places[i]], starts[places[i] + 1]):
            new_slots[at], new_values[at] = slots[entry], values[entry]
            at += _ONE


@_fused
def _find_weighted(rows: Array, weights: Floats, in_order: Floats, chosen: Array) -> int:
    """Put the `weights` `in_order` of the `rows`. List and count the places of those not zero."""
    n_chosen = np.uint64(0)
    for i in range(len(rows)):
        in_order[i], chosen[n_chosen] = weights[rows[i]], i
        n_chosen += np.uint64(in_order[i] != 0)
    return whole(n_chosen)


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
    for i in range(len(rows)):
        weight = weights[rows[i]]
        for first in range(0, n_full, N_LANES):
            store(sums, first, load(sums, first) + load(full, i * n_full + first) * weight)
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
