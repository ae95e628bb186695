"""Which columns of a matrix say too little, or nothing new."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints, qr_triangle
from circumflex.core.running import stop_if_cancelled
from circumflex.preprocess.base import divisors, means

#: From this many columns on, caret compares mean correlations once only.
MANY_COLUMNS = 100
_BLOCK_CELLS = 4_000_000
# R's qr() calls a column redundant when so little of its length is left.
_RANK_TOLERANCE = 1e-7


@dataclass(frozen=True)
class Frequencies:
    """For each column: its commonest value's count over the next one's, and its distinct values."""

    ratios: Floats
    n_distinct: Ints
    percent_unique: Floats

    def nearly_constant(self, freq_cut: float, unique_cut: float) -> Bools:
        lopsided = (self.ratios > freq_cut) & (self.percent_unique <= unique_cut)
        return lopsided | (self.n_distinct <= 1)


def frequencies(x: Floats) -> Frequencies:
    """Counts of the known cells, for all columns at once."""
    ordered = np.array(x.T, order="C")
    ordered.sort(axis=1)
    starts = np.ones(ordered.shape, dtype=bool)
    starts[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    at = np.flatnonzero(starts)
    # Each run's length, at its start. A gap is a run of its own, and does not count.
    runs = np.zeros(ordered.shape, dtype=np.int64)
    runs.flat[at] = np.diff(at, append=runs.size)
    runs[np.isnan(ordered)] = 0
    n_distinct = np.count_nonzero(runs, axis=1)
    commonest = runs.max(axis=1)
    runs[np.arange(len(runs)), runs.argmax(axis=1)] = 0
    ratios = np.where(n_distinct > 1, commonest / np.maximum(runs.max(axis=1), 1), 0.0)
    return Frequencies(ratios, n_distinct, 100 * n_distinct / len(x))


class Correlations:
    """Absolute correlations, a block at a time, over the rows that know both columns.

    A column has none with itself, and a constant one none with any.
    """

    def __init__(self, x: Floats) -> None:
        self.size = x.shape[1]
        standard = np.ascontiguousarray(((x - means(x)) / divisors(x)).T)
        gaps = np.isnan(standard)
        standard[gaps] = 0.0
        standard[np.ptp(standard, axis=1) == 0] = 0.0
        self._standard = standard
        self._known = (~gaps).astype(np.float64) if gaps.any() else None
        if self._known is None:
            self._standard /= np.sqrt(max(len(x) - 1, 1))

    def between(self, rows: Ints, columns: Ints | slice) -> Floats:
        """The correlations of the columns at `rows` with those at `columns`."""
        left, right = self._standard[rows], self._standard[columns].T
        products = left @ right
        if self._known is not None:
            in_left, in_right = self._known[rows], self._known[columns].T
            n = np.maximum(in_left @ in_right, 1)
            left_sums, right_sums = left @ in_right, in_left @ right
            spreads = (left**2 @ in_right - left_sums**2 / n) * (
                in_left @ right**2 - right_sums**2 / n
            )
            products -= left_sums * right_sums / n
            # Two points always lie on a line.
            products /= np.sqrt(np.where((spreads > 1e-12) & (n > 2), spreads, np.inf))
        return np.abs(products, out=products)


class GivenCorrelations(Correlations):
    """The same, from a correlation matrix."""

    def __init__(self, matrix: Floats) -> None:
        self.size = len(matrix)
        self._matrix = np.abs(np.nan_to_num(matrix))

    def between(self, rows: Ints, columns: Ints | slice) -> Floats:
        return self._matrix[rows][:, columns]


def correlated(correlations: Correlations, cutoff: float, exact: bool) -> dict[int, int]:
    """The columns to drop so that no pair is above `cutoff`, each with one that it is too like."""
    if not exact:
        return _drop_by_first_means(correlations, cutoff)
    matrix = correlations.between(np.arange(correlations.size), slice(None))
    return _drop_one_by_one(np.minimum(matrix, 1.0), cutoff)


def _drop_one_by_one(matrix: Floats, cutoff: float) -> dict[int, int]:
    """Go through the pairs from the most correlated column down, and keep the means current."""
    np.fill_diagonal(matrix, 0.0)
    totals = matrix.sum(axis=1)
    order = np.argsort(-totals.round(10), kind="stable")
    dropped: dict[int, int] = {}
    pairs = np.argwhere(np.triu(matrix[np.ix_(order, order)] > cutoff))
    for first, second in order[pairs].tolist():
        if first in dropped or second in dropped:
            continue
        # caret's answers weigh the first against all columns but the second, not against it.
        others = (totals.sum() - totals[second]) / (len(matrix) - len(dropped) - 1)
        gone, like = (first, second) if totals[first] > others + 1e-10 else (second, first)
        dropped[gone] = like
        totals -= matrix[gone]
        totals[list(dropped)] = 0.0
    return {position: dropped[position] for position in order.tolist() if position in dropped}


def _drop_by_first_means(correlations: Correlations, cutoff: float) -> dict[int, int]:
    """Of every pair, drop the column with the greater mean correlation."""
    totals = np.zeros(correlations.size)
    paired = np.zeros(correlations.size, dtype=bool)
    for rows in _blocks(np.arange(correlations.size)):
        later = slice(int(rows[0]), None)
        block = correlations.between(rows, later)
        block[np.tril_indices(len(rows))] = 0.0
        totals[rows] += block.sum(axis=1)
        totals[later] += block.sum(axis=0)
        paired[rows] |= block.max(axis=1) > cutoff
        paired[later] |= block.max(axis=0) > cutoff
    suspects = np.flatnonzero(paired & (cutoff < 1))
    rank = np.argsort(np.argsort(totals.round(10), kind="stable"))
    dropped: dict[int, int] = {}
    for rows in _blocks(suspects):
        block = correlations.between(rows, suspects) * (rank[suspects] < rank[rows, None])
        losers = block.max(axis=1) > cutoff
        likes = suspects[block.argmax(axis=1)]
        dropped.update(zip(rows[losers].tolist(), likes[losers].tolist(), strict=True))
    return dropped


def _blocks(positions: Ints) -> Iterator[Ints]:
    size = max(_BLOCK_CELLS // max(len(positions), 1), 1)
    for start in range(0, len(positions), size):
        stop_if_cancelled()
        yield positions[start : start + size]


def dependencies(x: Floats) -> dict[int, Ints]:
    """Each column that is a linear combination of earlier ones, and those that it takes."""
    lengths = np.linalg.norm(x, axis=0)
    unit = x / np.where(lengths > 0, lengths, 1.0)
    if len(unit) > unit.shape[1]:
        unit = qr_triangle(unit)
    basis = np.empty((len(unit), len(unit)))
    kept: list[int] = []
    for position, column in enumerate(unit.T):
        span = basis[: len(kept)]
        rest = column - (span @ column) @ span
        rest -= (span @ rest) @ span
        if (length := np.linalg.norm(rest)) > _RANK_TOLERANCE:
            basis[len(kept)] = rest / length
            kept.append(position)
        if len(kept) == len(unit):
            break
    independent = np.array(kept, dtype=np.int64)
    redundant = np.delete(np.arange(x.shape[1]), independent)
    span = basis[: len(kept)]
    shares = np.linalg.solve(span @ unit[:, independent], span @ unit[:, redundant])
    return {
        position: independent[(np.abs(share) > 10 * _RANK_TOLERANCE) & (independent < position)]
        for position, share in zip(redundant.tolist(), shares.T, strict=True)
    }
