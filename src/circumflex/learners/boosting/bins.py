"""Training rows with each column cut into bins, laid out both by column and by row."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints, blocks
from circumflex.core.running import stop_if_cancelled
from circumflex.learners.compiled import kernel_with
from circumflex.learners.trees.stored import offsets

#: With one more for missing values, a bin's number within its column fits a byte.
MOST_BINS = 255
_CELLS_PER_SORT = 1 << 22
_ROUNDS_OF_CAPPING = 4


class Bins(NamedTuple):
    """Column `j` has the bins from `first[j]` up to `first[j + 1]`.

    A bin holds the values up to its cut. Missing values have a last bin, whose cut is NaN.
    """

    first: Ints
    cuts: Floats
    #: Each column's fullest bin, or that of a sparse matrix's zeros.
    usual: Ints
    #: The bin of each column's median.
    middle: Ints


class ByColumn(NamedTuple):
    """Each cell's bin, counted from its column's first. A dense matrix needs no `rows`."""

    starts: Ints
    codes: Array
    rows: Array


class ByRow(NamedTuple):
    """Each row's bins, less the usual ones, whose totals follow from those of the others."""

    starts: Ints
    bins: Array


class BinnedRows(NamedTuple):
    """Row `i` of the matrix is row `places[i]` here."""

    bins: Bins
    by_column: ByColumn
    by_row: ByRow
    places: Ints


def binned(x: Any) -> BinnedRows:
    """Bin a dense or a sparse matrix. Both give the same cuts.

    >>> binned(np.array([[3.0], [1.0], [np.nan], [1.0]])).bins.cuts.tolist()
    [2.0, inf, nan]
    """
    n_rows, n_columns = x.shape
    if isinstance(x, np.ndarray):
        starts, rows = np.arange(n_columns + 1) * n_rows, np.empty(0, np.int64)
    else:
        x = x.tocsc()
        starts, rows = x.indptr.astype(np.int64), x.indices
    room = int(np.minimum(np.diff(starts) + 1, MOST_BINS + 1).sum())
    first, usual, middle = np.zeros((3, n_columns + 1), np.int64)
    bins, codes = Bins(first, np.empty(room), usual, middle), np.empty(starts[-1], np.uint8)
    distinct, counts = np.empty((2, n_rows + 1))
    for some, cells, ordered in _columns(x):
        stop_if_cancelled()
        _cut_columns(cells, ordered, starts, some.start, some.stop, distinct, counts, bins, codes)
    bins = bins._replace(cuts=bins.cuts[: first[-1]].copy())

    # Rows with as many entries lie together, so that the processor foresees where each ends.
    if isinstance(x, np.ndarray):
        table = codes.reshape(n_columns, n_rows)
        lengths = (table != (usual - first)[:-1, None].astype(np.uint8)).sum(axis=0)
    else:
        is_unusual = codes != (usual - first)[:-1].repeat(np.diff(starts))
        lengths = np.bincount(rows[is_unusual], minlength=n_rows)
    order, places = np.argsort(lengths, kind="stable"), np.empty(n_rows, np.int64)
    places[order] = np.arange(n_rows)
    if isinstance(x, np.ndarray):
        codes = table.take(order, axis=1).ravel()
    by_column = ByColumn(starts, codes, places[rows].astype(np.uint32))
    by_row = ByRow(offsets(lengths[order]), np.empty(lengths.sum(), np.uint32))
    _list_by_row(bins, by_column, by_row.starts.copy(), by_row.bins)
    return BinnedRows(bins, by_column, by_row, places)


def _columns(x: Any) -> Iterator[tuple[slice, Floats, Floats]]:
    """Some columns at a time: their stored cells end to end, and the same with each one sorted."""
    if not isinstance(x, np.ndarray):
        owners = np.arange(x.shape[1]).repeat(np.diff(x.indptr))
        yield slice(0, x.shape[1]), x.data.copy(), x.data[np.lexsort((x.data, owners))]
        return
    for some in blocks(x.shape[1], len(x), _CELLS_PER_SORT):
        cells = x[:, some].T.copy()
        yield some, cells.ravel(), np.sort(cells).ravel()


@kernel_with(allocates=False)
def _cut_columns(
    cells: Floats,
    ordered: Floats,
    starts: Ints,
    first_column: int,
    stop_column: int,
    distinct: Floats,
    counts: Floats,
    bins: Bins,
    codes: Array,
) -> None:
    """Fill in the `bins` and the `codes` of some columns. A cell that is not stored is zero."""
    n_rows, base = len(counts) - 1, starts[first_column]
    first, cuts, usual, middle = bins
    for column in range(first_column, stop_column):
        start, end = starts[column] - base, starts[column + 1] - base
        n_zeros, n_known, n_distinct, i = n_rows - (end - start), 0, 0, start
        while n_zeros or (i < end and not np.isnan(ordered[i])):
            if n_zeros and not (i < end and ordered[i] < 0):
                value, copies, n_zeros = 0.0, n_zeros, 0
            else:
                value, copies, i = ordered[i], 1, i + 1
            if not n_distinct or value != distinct[n_distinct - 1]:
                distinct[n_distinct], counts[n_distinct] = value, 0
                n_distinct += 1
            counts[n_distinct - 1] += copies
            n_known += copies

        # Bins hold equal numbers of rows, but a common value fills no more than its own.
        per_bin = n_known / MOST_BINS if n_distinct > MOST_BINS else 1.0
        for _ in range(_ROUNDS_OF_CAPPING if n_distinct > MOST_BINS else 0):
            capped = 0.0
            for k in range(n_distinct):
                capped += counts[k] if counts[k] < per_bin else per_bin
            per_bin = capped / MOST_BINS
        at = usual[column] = middle[column] = first[column]
        filled = n_here = n_below = most = 0.0
        for k in range(n_distinct):
            filled += counts[k] if counts[k] < per_bin else per_bin
            n_here += counts[k]
            n_cut = at - first[column] + 1
            is_last = k + 1 == n_distinct
            beside_common = (counts[k] >= per_bin) | (counts[k + 1] >= per_bin)
            if is_last | ((filled >= (n_cut - beside_common) * per_bin) & (n_cut < MOST_BINS)):
                cut = distinct[k] / 2 + distinct[k + 1] / 2
                cut = cut if distinct[k] <= cut < distinct[k + 1] else distinct[k]
                cuts[at] = np.inf if is_last else cut
                holds_zero = at == first[column] or cuts[at - 1] < 0
                if holds_zero if end - start < n_rows else n_here > most:
                    usual[column], most = at, n_here
                if 2 * n_below < n_known:
                    middle[column] = at
                at, n_below, n_here = at + 1, n_below + n_here, 0.0
        n_bins = at - first[column]
        if n_known < n_rows:
            cuts[at] = np.nan
        first[column + 1] = at + (n_known < n_rows)

        own, cell_codes = cuts[first[column] :], codes[base:]
        for i in range(np.uint64(start), np.uint64(end)):
            code, span = np.uint64(0), np.uint64(n_bins)
            while span > 1:
                half = span >> np.uint8(1)
                code += half * np.uint64(cells[i] > own[code + half - np.uint8(1)])
                span -= half
            cell_codes[i] = np.uint64(n_bins) if np.isnan(cells[i]) else code


@kernel_with(allocates=False)
def _list_by_row(bins: Bins, by_column: ByColumn, free: Ints, listed: Array) -> None:
    starts, codes, rows = by_column
    for column in range(len(starts) - 1):
        start, first, usual = starts[column], bins.first[column], bins.usual[column]
        for cell in range(start, starts[column + 1]):
            if first + codes[cell] != usual:
                row = np.int64(rows[cell]) if len(rows) else cell - start
                listed[free[row]] = first + codes[cell]
                free[row] += 1
